// Records tokens in a slot, and keeps its list and its planes ready for the next step.
#pragma once

#include "masking/history_scan.h"
#include "ngramops/state.h"
#include "serving/slot_view.h"
#include "serving/token_text.h"

namespace ngramops::detail {

/// In a list that is in order of token. Null if it has no such entry.
template <class Entry>
NGRAMOPS_HOST_DEVICE Entry* find_entry(Entry* entries, int32_t size, int32_t token) {
  for (int32_t low = 0; low < size;) {
    const int32_t middle = low + (size - low) / 2, there = entries[middle].token;
    if (there == token) return entries + middle;
    there < token ? low = middle + 1 : size = middle;
  }
  return nullptr;
}

/// Every member of the team makes each call. They hold equal copies of the slot's progress. With
/// less than all upkeep it can only `push`, to a record that needs no more.
template <class Team, Upkeep kUpkeep = Upkeep::kAll>
class SlotWriter {
 public:
  /// `record` is a copy of the slot's. Both must outlast this.
  NGRAMOPS_TEAM SlotWriter(const SlotView& slot, const SlotRecord& record)
      : slot_(slot), request_(record.request), progress_(record.progress) {}

  NGRAMOPS_TEAM const Progress& progress() const { return progress_; }

  /// For a step. A negative token is an error.
  NGRAMOPS_TEAM void push(int32_t token) {
    if (token < 0) return fail();
    const BadWord word = first_bad_word();  // A GPU then waits for it and the list at once.
    if (Team::rank() == 0) history()[progress_.length] = token;
    progress_.finished = flags_after(token, ++progress_.length);
    if (progress_.finished) return;
    if (request_.lists_history) count(token, progress_.length - 1);
    update_bans(token, word);
  }

  /// Takes those that are in the vocabulary, up to the first that finishes the request.
  NGRAMOPS_TEAM void append(const Ints& tokens, int64_t size) {
    const int32_t from = progress_.length;
    write_history(tokens, size);
    if (progress_.finished || progress_.length == from) return;
    if (request_.lists_history && progress_.length - from > kMostCountedSingly) return rebuild();
    for (int32_t i = from; request_.lists_history && i < progress_.length; ++i) {
      if (slot_.has_token(history()[i])) count(history()[i], i);
    }
    update_bans(history()[progress_.length - 1], first_bad_word());
  }

  /// As `append`, but it leaves the list and the planes for `rebuild`.
  NGRAMOPS_TEAM void write_history(const Ints& tokens, int64_t size) {
    constexpr uint64_t kGoesOn = ~uint64_t{0};
    for (int64_t first = 0; first < size && !progress_.finished; first += Team::size()) {
      const int64_t i = first + Team::rank(), given = i < size ? tokens[i] : -1;
      const bool taken = slot_.has_token(given);
      uint64_t total;
      const uint64_t column = progress_.length + Team::exclusive_sum(taken, total);
      const uint32_t flags = taken ? flags_after(static_cast<int32_t>(given), column + 1) : 0;
      const uint64_t end = Team::min(flags ? column << 8 | flags : kGoesOn);
      if (taken && column <= end >> 8) history()[column] = static_cast<int32_t>(given);
      progress_.length =
          static_cast<int32_t>(end == kGoesOn ? progress_.length + total : (end >> 8) + 1);
      progress_.finished = end == kGoesOn ? 0 : end & 0xff;
    }
    Team::sync();
  }

  /// Makes the list and the planes anew, from the history.
  NGRAMOPS_TEAM void rebuild() {
    if (request_.lists_history) count_history();
    reset_planes();
    update_bans(progress_.length > 0 ? history()[progress_.length - 1] : -1, first_bad_word());
  }

  /// Finishes the request at a stop string, and takes back the tokens from that column on.
  NGRAMOPS_TEAM void stop_at(int32_t column, int32_t last_token) {
    for (int32_t i = column + Team::rank(); i < progress_.length; i += Team::size())
      history()[i] = -1;
    progress_.length = column;
    progress_.finished = flags_after(last_token, column) | Finished::kStop;
  }

  NGRAMOPS_TEAM void note_passing_bans() { progress_.has_passing_bans = true; }

  // What this writer has done so far.
  NGRAMOPS_TEAM bool has_sorted_list() const { return has_sorted_list_; }
  NGRAMOPS_TEAM bool has_reset_planes() const { return has_reset_planes_; }

  NGRAMOPS_TEAM void fail() { progress_.finished = Finished::kError; }

  NGRAMOPS_TEAM void store(const TextProgress& text, int member = 0) const {
    if (Team::rank() != member) return;
    slot_.record->progress = progress_, slot_.record->text = text;
    *slot_.length = progress_.length, *slot_.finished = progress_.finished;
  }

 private:
  static constexpr bool kAll = kUpkeep == Upkeep::kAll;
  /// Counting one token reads the list. More are quicker to count with the whole history.
  static constexpr int kMostCountedSingly = 16;

  NGRAMOPS_TEAM int32_t* history() const { return slot_.history; }
  NGRAMOPS_TEAM const RequestLists& lists() const { return slot_.lists; }

  NGRAMOPS_TEAM uint8_t flags_after(int32_t token, int64_t length) const {
    const EndToken* end = find_entry(lists().end_tokens, request_.sizes.end_tokens, token);
    const bool full =
        (length >= slot_.max_len) | (length - request_.prompt_length >= request_.max_tokens);
    return (end ? end->flags : 0) | (full ? Finished::kLength : 0);
  }

  NGRAMOPS_TEAM void ban(int32_t token) const { slot_.ban<Team>(token); }

  NGRAMOPS_TEAM ListedTokens listed() const { return slot_.listed(request_, progress_); }

  /// Of one more token of the output. For DRY it also notes the column's entry, and lifts the last
  /// step's penalties.
  NGRAMOPS_TEAM void count(int32_t token, int32_t column) {
    constexpr uint32_t kRepeats = kAll ? TokenCount::kRepeats : 0;
    const ListedTokens list = listed();
    // The last warps of a block are feeding the token to the automata.
    constexpr int kFeeding = kUpkeep == Upkeep::kCounts ? 0 : 32 * TextRules::kParts;
    const int members = Team::size() - (Team::size() > kFeeding + 32 ? kFeeding : 0);
    int32_t own = -1;
    uint32_t tally = 0;
    list.template for_each<Team>(
        [&](int32_t i, TokenCount entry) {
          if (entry.token == token) own = i, tally = entry.tally & ~kRepeats;
          if (entry.tally & kRepeats) [[unlikely]]
            list[i].tally = entry.tally & ~kRepeats, list.penalty(i) = 0;
        },
        members);
    tally = (tally + TokenCount::kOneOutput) | TokenCount::kSeen;
    const auto note = [&](int32_t i) {
      if (kAll && request_.has_dry) slot_.entries_by_column[column] = i, list.penalty(i) = 0;
    };
    if (own >= 0) list[own].tally = tally, note(own);
    if (Team::any(own >= 0)) return;
    // The member that will read the entry writes it, so no barrier need follow.
    if (Team::rank() == list.count % members) {
      list[list.count] = {token, tally}, note(list.count);
      set_token_bit<Team>(slot_.hidden, token);
    }
    ++progress_.counted;
  }

  /// Lists the tokens in order. The planes serve as scratch: one marks the tokens, and the other
  /// has the number of marks before each word, which gives a token's place in the list.
  NGRAMOPS_TEAM void count_history() {
    uint32_t *const marks = slot_.hidden, *const marks_before = slot_.banned;
    TokenCount *const list = slot_.list, *const with_bias = lists().biased;
    const auto for_each_token = [&](const auto& body) {
      for (int32_t i = Team::rank(); i < progress_.length; i += Team::size()) {
        if (const int32_t token = history()[i]; slot_.has_token(token))
          body(i, token, find_entry(with_bias, request_.sizes.biased, token));
      }
      Team::sync();
    };
    Team::zero(marks, slot_.plane_words);
    for (int32_t i = Team::rank(); i < request_.sizes.biased; i += Team::size())
      with_bias[i].tally = 0;
    Team::sync();
    for_each_token([&](int32_t, int32_t token, const TokenCount* biased) {
      if (!biased) set_token_bit<Team>(marks, token);
    });

    const int32_t share = ceil_div<int32_t>(slot_.plane_words, Team::size());
    const int32_t begin = share * Team::rank(), end = min_of(begin + share, slot_.plane_words);
    uint64_t own = 0, total;
    for (int32_t w = begin; w < end; ++w) own += count_bits(marks[w]);
    auto place = static_cast<uint32_t>(Team::exclusive_sum(own, total));
    for (int32_t w = begin; w < end; ++w) {
      marks_before[w] = place;
      for (uint32_t bits = marks[w]; bits != 0; bits &= bits - 1)
        list[place++] = {32 * w + lowest_bit(bits), TokenCount::kSeen};
    }
    progress_.counted = static_cast<int32_t>(total), has_sorted_list_ = true;
    Team::sync();

    for_each_token([&](int32_t i, int32_t token, TokenCount* entry) {
      if (entry) Team::set_bits(&entry->tally, TokenCount::kSeen);
      if (i < request_.prompt_length) return;
      const uint32_t lower = (1u << token % 32) - 1;
      if (!entry) entry = list + marks_before[token / 32] + count_bits(marks[token / 32] & lower);
      Team::add(&entry->tally, TokenCount::kOneOutput);
    });
  }

  /// Leaves only the bans that always hold, less those of strings.
  NGRAMOPS_TEAM void reset_planes() {
    uint32_t *const hidden = slot_.hidden, *const banned = slot_.banned;
    Team::sync();
    if (request_.sizes.forbidden_words > 0) {
      Team::copy(hidden, lists().forbidden, 4 * slot_.plane_words);
      Team::copy(banned, lists().forbidden, 4 * slot_.plane_words);
    } else {
      Team::zero(hidden, slot_.plane_words), Team::zero(banned, slot_.plane_words);
    }
    Team::sync();
    const int32_t* const bans = lists().bans;
    for (int32_t i = Team::rank(); i < request_.sizes.bans; i += Team::size()) ban(bans[i]);
    listed().template for_each<Team>(
        [&](int32_t, TokenCount entry) { set_token_bit<Team>(hidden, entry.token); });
    progress_.has_passing_bans = false, has_reset_planes_ = true;
  }

  /// Of this member's share, if it has any.
  NGRAMOPS_TEAM BadWord first_bad_word() const {
    return Team::rank() < request_.sizes.bad_words ? lists().bad_words[Team::rank()] : BadWord{};
  }

  /// Bans what would complete a bad word or repeat an n-gram after `last`, the history's last
  /// token.
  NGRAMOPS_TEAM void update_bans(int32_t last, BadWord word) {
    if (kUpkeep != Upkeep::kCounts && progress_.has_passing_bans) reset_planes();
    if (request_.sizes.bad_words == 0 && request_.ngram_size == 0) return;
    const HistoryScan<Team, int32_t> scan{history(), progress_.length};
    const int32_t oldest = request_.bad_words_span_prompt ? 0 : request_.prompt_length;
    const RequestLists& own = lists();
    bool any = false;
    for (int32_t i = Team::rank(); i < request_.sizes.bad_words; i += Team::size()) {
      if (i != Team::rank()) word = own.bad_words[i];
      const int32_t start = scan.length - word.context_length;
      if (word.last_of_context != last || start < oldest) continue;
      int32_t unmatched = word.context_length - 1;
      const int32_t* const context = own.context_tokens + word.context_begin;
      while (unmatched > 0 && context[unmatched - 1] == scan[start + unmatched - 1]) --unmatched;
      if (unmatched == 0) ban(word.token), any = true;
    }
    if (kAll && request_.ngram_size > 0 && request_.ngram_size <= scan.length) {
      Team::sync();  // The last token is in the history.
      scan.for_each_repeat(
          0, request_.ngram_size - 1, [&](int32_t token) { return slot_.has_token(token); },
          [&](int32_t token) { ban(token), any = true; });
    }
    progress_.has_passing_bans = Team::any(any);
  }

  const SlotView& slot_;
  const Request& request_;
  Progress progress_;
  bool has_sorted_list_ = false, has_reset_planes_ = false;
};

}  // namespace ngramops::detail
