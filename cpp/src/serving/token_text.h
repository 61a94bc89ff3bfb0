// A request's automata, and what one more token of output does to them.
//
// Each has a chain of dependent reads that needs no other, so a GPU gives each part a warp.
#pragma once

#include "serving/controls.h"

namespace ngramops::detail {

/// Of a request that `follows_text`. The automata that it lacks have only a vocabulary, or nothing.
struct TextRules {
  enum Part { kStops, kBans, kBreakers, kParts };

  NGRAMOPS_HOST_DEVICE void open(int part, const SamplerView& view, const Request& request) {
    const Controls& given = controls_of(view, request);
    VocabularyView vocabulary{.size = given.vocabulary_size};
    Arena arena(view.pool + view.vocabulary_offset, kTrieAlignment);
    vocabulary.lay_out(arena, 0);
    if (part == kStops) {
      stops = given.stop_bytes > 0
                  ? StringView::in_block(ControlLists(&given, given).stops, vocabulary)
                  : StringView{vocabulary};
    } else if (part == kBans && given.banned_block >= 0) {
      banned =
          StringView::in_block(view.pool + view.string_offsets[given.banned_block], vocabulary);
      prefetch(banned.trie.nodes), prefetch(banned.trie.links);
      prefetch(banned.first_entries), prefetch(banned.completing);
    } else if (part == kBreakers) {
      controls = given, in_pool = &given;
    }
  }

  NGRAMOPS_HOST_DEVICE void open(const SamplerView& view, const Request& request) {
    for (int part = 0; part < kParts; ++part) open(part, view, request);
  }

  NGRAMOPS_HOST_DEVICE ControlLists lists() const { return {in_pool, controls}; }

  /// For DRY, of a token in the sampler's vocabulary.
  NGRAMOPS_HOST_DEVICE bool is_breaker(int32_t token) const {
    const VocabularyView& vocabulary = stops.vocabulary;
    if (vocabulary.piece(token).size() == 0) return true;
    int32_t node = 0;
    return controls.breaker_bytes > 0 &&
           StringView::in_block(lists().breakers, vocabulary).feed(node, token).string >= 0;
  }

  Controls controls;
  const Controls* in_pool;
  StringView stops, banned;
};

struct TokenText {
  /// The record is as it was before the token. Fields of rules that its request lacks stay unset.
  NGRAMOPS_HOST_DEVICE void read(int part, const TextRules& rules, const SlotRecord& record,
                                 int32_t token) {
    if (part == TextRules::kStops && rules.controls.stop_bytes > 0) {
      int32_t node = record.text.stop_node;
      StringView::Match match = rules.stops.feed(node, token);
      if (record.progress.length - record.request.prompt_length < record.request.min_tokens)
        match = {};
      if (match.string < 0) match.excess = rules.stops.open_bytes(node);
      stop_node = node, stop_string = match.string, excess = match.excess;
    } else if (part == TextRules::kBans && rules.controls.banned_block >= 0) {
      int32_t node = record.text.ban_node;
      rules.banned.feed(node, token);
      ban_node = node;
    } else if (part == TextRules::kBreakers && record.request.has_dry) {
      breaks = rules.is_breaker(token);
    }
  }

  int32_t stop_node, ban_node;
  int32_t stop_string, excess;  ///< As in a StringView::Match, or -1 and the open bytes.
  bool breaks;                  ///< It is a DRY breaker.
};

}  // namespace ngramops::detail
