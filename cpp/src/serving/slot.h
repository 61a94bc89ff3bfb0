// A sampler's memory: what each slot holds, and where.
//
// A slot has a record, a list of the distinct tokens of its history, and two planes with a bit for
// each token. `banned` has the tokens that the next step must not draw. `hidden` has those, and the
// tokens that are listed, which a step leaves out of its pass over the logits and evaluates apart.
// What the request brought is in one block of the pool, but for its banned strings. Their block is
// shared by all the requests that have the same ones.
#pragma once

#include "core/arena.h"
#include "sampling/params.h"

namespace ngramops::detail {

inline constexpr int64_t kSlotAlignment = 16;

/// A listed token.
struct alignas(8) TokenCount {
  static constexpr uint32_t kSeen = 1;       ///< It is in the history.
  static constexpr uint32_t kRepeats = 2;    ///< DRY has a penalty for it.
  static constexpr uint32_t kOneOutput = 4;  ///< For each time in the output.

  int32_t token;
  uint32_t tally;
};

struct alignas(8) TokenBias {
  float bias;
  uint32_t ends;  ///< `min_tokens` holds it back.
};

/// A phrase of two or more tokens. Its context is all but the last.
struct alignas(16) BadWord {
  int32_t token, last_of_context;
  int32_t context_begin, context_length;
};

struct alignas(8) EndToken {
  int32_t token;
  uint32_t flags;  ///< Of Finished.
};

struct ListSizes {
  int32_t biased, bad_words, context_tokens, bans, end_tokens, forbidden_words;
  int32_t control_bytes, biased_penalties;
};

/// A request's block of the pool. Over a null base it only measures.
struct RequestLists {
  RequestLists() = default;
  NGRAMOPS_HOST_DEVICE RequestLists(const void* base, const ListSizes& sizes) {
    Arena arena(base, kSlotAlignment);
    biased = arena.take<TokenCount>(sizes.biased);
    biases = arena.take<TokenBias>(sizes.biased);
    end_tokens = arena.take<EndToken>(sizes.end_tokens);
    controls = arena.take<char>(sizes.control_bytes);
    bad_words = arena.take<BadWord>(sizes.bad_words);
    context_tokens = arena.take<int32_t>(sizes.context_tokens);
    bans = arena.take<int32_t>(sizes.bans);
    forbidden = arena.take<uint32_t>(sizes.forbidden_words);
    biased_penalties = arena.take<uint32_t>(sizes.biased_penalties);
    bytes = arena.used();
  }

  TokenCount* biased;  ///< By token. They are counted here, and not in the slot's own list.
  TokenBias* biases;
  EndToken* end_tokens;  ///< By token.
  char* controls;        ///< See controls.h. Most requests have none.
  BadWord* bad_words;
  int32_t* context_tokens;
  int32_t* bans;
  uint32_t* forbidden;         ///< A plane of what `allowed_token_ids` leaves out, or nothing.
  uint32_t* biased_penalties;  ///< As SamplerView::repeat_penalties, for `biased`.
  int64_t bytes;
};

/// What `add` fixes.
struct Request {
  RowParams params;  ///< Without its draw. It is `live` if the slot has a request.
  uint64_t seed;
  int64_t pool_offset;
  ListSizes sizes;
  float repetition, presence, frequency;
  int32_t prompt_length, min_tokens, max_tokens;
  int32_t ngram_size;
  int32_t logprobs;    ///< Negative for none.
  bool lists_history;  ///< It has a penalty, or DRY.
  bool has_lasting_bans;
  bool has_dry, has_budget;
  bool bad_words_span_prompt;
  bool reshapes;      ///< It has top-n-sigma, XTC or another order of filters.
  bool follows_text;  ///< It has strings, DRY or a thinking budget.

  NGRAMOPS_HOST_DEVICE bool penalties_only_lower() const {
    return repetition >= 1 && presence >= 0 && frequency >= 0;
  }
};

struct Progress {
  int32_t length;
  int32_t counted;  ///< The size of the slot's list.
  uint8_t finished;
  bool has_passing_bans;  ///< Some bans follow from the last tokens, and hold for one step.
};

/// Of a request that `follows_text`.
struct TextProgress {
  int32_t stop_node, ban_node;  ///< Of the two automata, after the output.
  int32_t stop_number;          ///< Of the string that it stopped at, from 1; or 0.
  int32_t excess;
  int32_t unbroken;        ///< How many of the last tokens are no DRY breakers.
  int32_t thinking_since;  ///< The column past a start sequence that no end follows, or 0.
  int32_t forced_token;
  bool is_forced;  ///< The thinking budget is spent.
};

/// What recording a token takes. Each includes those before. A GPU has code for each, because the
/// longer code spills registers.
enum class Upkeep {
  kCounts,   ///< It is counted, and tested against the bad words.
  kStrings,  ///< The automata follow it, and the last step's bans are lifted.
  kAll,      ///< DRY, n-gram bans and the thinking budget look at the history.
};

/// All zeros for a slot with no request.
struct alignas(kSlotAlignment) SlotRecord {
  Request request;
  Progress progress;
  TextProgress text;
  uint32_t guesses;  ///< How many gpu/guesses.cuh has been handed. It is 0 between launches.

  NGRAMOPS_HOST_DEVICE bool is_live() const { return request.params.live & !progress.finished; }
  NGRAMOPS_HOST_DEVICE int32_t listed() const { return request.sizes.biased + progress.counted; }
  NGRAMOPS_HOST_DEVICE Upkeep upkeep() const {
    if (request.has_dry | request.has_budget | (request.ngram_size > 0)) return Upkeep::kAll;
    return (request.follows_text | progress.has_passing_bans) ? Upkeep::kStrings : Upkeep::kCounts;
  }
  NGRAMOPS_HOST_DEVICE bool has_bans() const {
    return progress.has_passing_bans | request.has_lasting_bans;
  }
};

/// A slot's listed tokens: those with a bias, and then those of its own list.
struct ListedTokens {
  TokenCount *biased, *counted;
  uint32_t *biased_penalties, *counted_penalties;  ///< Of DRY.
  int32_t biased_count, count;

  NGRAMOPS_HOST_DEVICE TokenCount& operator[](int32_t i) const {
    return *(i < biased_count ? biased + i : counted + (i - biased_count));
  }
  NGRAMOPS_HOST_DEVICE uint32_t& penalty(int32_t i) const {
    return *(i < biased_count ? biased_penalties + i : counted_penalties + (i - biased_count));
  }

  /// Calls `body(i, a copy of its entry)` for this member's share, if it is among the first
  /// `members`.
  template <class Team, class Body>
  NGRAMOPS_TEAM void for_each(const Body& body, int members = Team::size()) const {
    constexpr int kAhead = Team::kLoadsAhead;
    if constexpr (kAhead == 1) {
      for (int32_t i = 0; i < biased_count; ++i) body(i, biased[i]);
      for (int32_t i = biased_count; i < count; ++i) body(i, counted[i - biased_count]);
      return;
    }
    if (Team::rank() >= members) return;
    NGRAMOPS_NO_UNROLL
    for (int32_t first = Team::rank(); first < count; first += kAhead * members) {
      TokenCount held[kAhead];
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) held[i] = (*this)[min_of(first + i * members, count - 1)];
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * members < count) body(first + i * members, held[i]);
      }
    }
  }
};

/// Where everything is. Over null `memory` it only measures.
struct SamplerView {
  SamplerView(int64_t slot_count, int64_t vocab_size, int64_t max_tokens, void* memory)
      : slots(slot_count),
        vocab(static_cast<int32_t>(vocab_size)),
        max_len(static_cast<int32_t>(max_tokens)),
        plane_words(round_up(ceil_div(vocab, 32), 4)),
        list_size(round_up(min_of(vocab, max_len), 2)) {
    Arena arena(memory, kSlotAlignment);
    records = arena.take<SlotRecord>(slots);
    planes = arena.take<uint32_t>(slots * 2 * plane_words);
    lists = arena.take<TokenCount>(slots * list_size);
    bytes_before_pool = arena.used();
    pool = arena.take<char>(0);
    string_offsets = arena.take<int64_t>(slots);
    entries_by_column = arena.take<int32_t>(slots * max_len);
    repeat_penalties = arena.take<uint32_t>(slots * list_size);
    vocabulary_offset = arena.used() - bytes_before_pool;
  }

  NGRAMOPS_HOST_DEVICE bool has(int64_t slot) const { return slot >= 0 && slot < slots; }

  NGRAMOPS_HOST_DEVICE int32_t* history(int64_t slot) const { return tokens + slot * max_len; }
  NGRAMOPS_HOST_DEVICE uint32_t* hidden(int64_t slot) const {
    return planes + slot * 2 * plane_words;
  }
  NGRAMOPS_HOST_DEVICE uint32_t* banned(int64_t slot) const { return hidden(slot) + plane_words; }
  NGRAMOPS_HOST_DEVICE TokenCount* list(int64_t slot) const { return lists + slot * list_size; }
  NGRAMOPS_HOST_DEVICE int32_t* entries_of(int64_t slot) const {
    return entries_by_column + slot * max_len;
  }
  NGRAMOPS_HOST_DEVICE uint32_t* penalties_of(int64_t slot) const {
    return repeat_penalties + slot * list_size;
  }
  NGRAMOPS_HOST_DEVICE RequestLists lists_of(const Request& request) const {
    return {pool + request.pool_offset, request.sizes};
  }

  int64_t slots;
  int32_t vocab, max_len, plane_words, list_size;
  SlotRecord* records;
  uint32_t* planes;
  TokenCount* lists;
  char* pool;
  int64_t bytes_before_pool;

  // Only a sampler with a vocabulary has these. They take the start of its pool.
  int64_t* string_offsets;     ///< Of each shared block.
  int32_t* entries_by_column;  ///< For DRY: where each token is listed, or -1 for a breaker.
  uint32_t* repeat_penalties;  ///< For DRY: the bits of a float, for each entry of a slot's list.
  int64_t vocabulary_offset;

  // The caller's arrays. Only `tokens` is read back, and never trusted as an index.
  int32_t *tokens = nullptr, *lengths = nullptr, *prompt_lengths = nullptr;
  uint8_t* finished = nullptr;
};

}  // namespace ngramops::detail
