// DRY in a slot. A token that it lowers is in the history, and so is listed: the penalty goes
// beside its entry.
#pragma once

#include "masking/penalty.h"
#include "serving/controls.h"
#include "serving/slot_writer.h"

namespace ngramops::detail {

/// Every member of the team makes each call.
template <class Team>
class SlotRepeats {
 public:
  NGRAMOPS_TEAM SlotRepeats(const SamplerView& view, int64_t slot, const Request& request,
                            const SlotWriter<Team>& writer)
      : view_(view),
        slot_(slot),
        listed_(view.listed(slot, request, writer.progress())),
        controls_(controls_of(view, request)),
        length_(writer.progress().length),
        is_sorted_(writer.has_sorted_list()) {}

  /// The tokens from column `from` on are new.
  NGRAMOPS_TEAM void follow(int32_t from, TextProgress& text) const {
    is_sorted_ ? index_all() : index_new(from);
    const int32_t fresh = length_ - from;
    int32_t back = Team::rank();
    while (back < fresh && !is_breaker(history()[length_ - 1 - back])) back += Team::size();
    text.unbroken = static_cast<int32_t>(Team::min(back < fresh ? back : text.unbroken + fresh));
    penalize(text.unbroken);
  }

 private:
  NGRAMOPS_TEAM const int32_t* history() const { return view_.history(slot_); }

  NGRAMOPS_TEAM bool is_breaker(int32_t token) const {
    const VocabularyView vocabulary = vocabulary_of(view_, controls_);
    if (!view_.has_token(token) || vocabulary.piece(token).size() == 0) return true;
    if (controls_.breaker_bytes == 0) return false;
    const char* const block = ControlLists(&controls_, controls_).breakers;
    int32_t node = 0;
    return StringView::in_block(block, vocabulary).feed(node, token).string >= 0;
  }

  // These two find the entries of columns, and leave no entry with a penalty.

  NGRAMOPS_TEAM void index_all() const {
    const int32_t biased = listed_.biased_count;
    for (int32_t i = Team::rank(); i < listed_.count; i += Team::size()) listed_.penalty(i) = 0;
    for (int32_t column = Team::rank(); column < length_; column += Team::size()) {
      const int32_t token = history()[column];
      const TokenCount* const with_bias = find_entry(listed_.biased, biased, token);
      const TokenCount* const counted = find_entry(listed_.counted, listed_.count - biased, token);
      view_.entries_of(slot_)[column] =
          static_cast<int32_t>(with_bias ? with_bias - listed_.biased
                               : counted ? biased + (counted - listed_.counted)
                                         : -1);
    }
  }

  /// Of a few tokens that are in the vocabulary.
  NGRAMOPS_TEAM void index_new(int32_t from) const {
    for (int32_t column = from; column < length_; ++column) {
      const int32_t token = history()[column];
      listed_.template for_each<Team>([&](int32_t i, TokenCount entry) {
        if ((entry.token != token) & !(entry.tally & TokenCount::kRepeats)) return;
        if (entry.token == token) view_.entries_of(slot_)[column] = i;
        listed_[i].tally = entry.tally & ~TokenCount::kRepeats, listed_.penalty(i) = 0;
      });
    }
  }

  NGRAMOPS_TEAM void penalize(int32_t unbroken) const {
    const int32_t allowed = controls_.dry_allowed_length, window = controls_.dry_window;
    const int32_t oldest = window > 0 ? max_of(length_ - window, 0) : 0;
    const HistoryScan<Team, int32_t> scan{history() + oldest, length_ - oldest};
    if (unbroken < allowed || scan.length <= allowed) return;
    const auto visit = [&](int32_t end, int32_t matched) {
      // It is not trusted, because it follows from the caller's array.
      const uint32_t i = view_.entries_of(slot_)[oldest + end];
      if (i >= static_cast<uint32_t>(listed_.count)) return;
      const auto bits = bit_cast<uint32_t>(
          repeat_penalty(controls_.dry_multiplier, controls_.dry_base, matched - allowed));
      if (bits <= listed_.penalty(i) || is_breaker(scan[end])) return;
      Team::raise(&listed_.penalty(i), bits),
          Team::set_bits(&listed_[i].tally, TokenCount::kRepeats);
    };
    scan.for_each_match(allowed, min_of(unbroken, scan.length), visit);
  }

  const SamplerView& view_;
  const int64_t slot_;
  const ListedTokens listed_;
  const Controls& controls_;
  const int32_t length_;
  const bool is_sorted_;
};

}  // namespace ngramops::detail
