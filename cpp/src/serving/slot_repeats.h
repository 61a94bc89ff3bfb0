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
        lists_(view.lists_of(request)),
        controls_(controls_of(view, request)),
        biased_(request.sizes.biased),
        counted_(writer.progress().counted),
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

  // Entries count as in RowEdits.
  NGRAMOPS_TEAM TokenCount& entry(int32_t i) const {
    return *(i < biased_ ? lists_.biased + i : view_.list(slot_) + (i - biased_));
  }
  NGRAMOPS_TEAM uint32_t& penalty(int32_t i) const {
    return *(i < biased_ ? lists_.biased_penalties + i : view_.penalties_of(slot_) + (i - biased_));
  }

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
    const TokenCount* const list = view_.list(slot_);
    for (int32_t i = Team::rank(); i < biased_ + counted_; i += Team::size()) penalty(i) = 0;
    for (int32_t column = Team::rank(); column < length_; column += Team::size()) {
      const TokenCount* const biased = find_entry(lists_.biased, biased_, history()[column]);
      const TokenCount* const counted = find_entry(list, counted_, history()[column]);
      view_.entries_of(slot_)[column] = static_cast<int32_t>(biased    ? biased - lists_.biased
                                                             : counted ? biased_ + (counted - list)
                                                                       : -1);
    }
  }

  /// Of a few tokens that are in the vocabulary.
  NGRAMOPS_TEAM void index_new(int32_t from) const {
    for (int32_t column = from; column < length_; ++column) {
      const int32_t token = history()[column];
      for (int32_t i = Team::rank(); i < biased_ + counted_; i += Team::size()) {
        const TokenCount listed = entry(i);
        if ((listed.token != token) & !(listed.tally & TokenCount::kRepeats)) continue;
        if (listed.token == token) view_.entries_of(slot_)[column] = i;
        entry(i).tally = listed.tally & ~TokenCount::kRepeats, penalty(i) = 0;
      }
    }
  }

  NGRAMOPS_TEAM void penalize(int32_t unbroken) const {
    const int32_t allowed = controls_.dry_allowed_length, window = controls_.dry_window;
    const int32_t oldest = window > 0 ? max_of(length_ - window, 0) : 0;
    const HistoryScan<Team, int32_t> scan{history() + oldest, length_ - oldest};
    if (unbroken < allowed || scan.length <= allowed) return;
    const auto visit = [&](int32_t end, int32_t matched) {
      if (matched < allowed) return;
      // It is not trusted, because it follows from the caller's array.
      const uint32_t i = view_.entries_of(slot_)[oldest + end];
      if (i >= static_cast<uint32_t>(biased_ + counted_)) return;
      const auto bits = bit_cast<uint32_t>(
          repeat_penalty(controls_.dry_multiplier, controls_.dry_base, matched - allowed));
      if (bits <= penalty(i) || is_breaker(scan[end])) return;
      Team::raise(&penalty(i), bits), Team::set_bits(&entry(i).tally, TokenCount::kRepeats);
    };
    scan.for_each_long_match(1, min_of(unbroken, scan.length), visit);
  }

  const SamplerView& view_;
  const int64_t slot_;
  const RequestLists lists_;
  const Controls& controls_;
  const int32_t biased_, counted_, length_;
  const bool is_sorted_;
};

}  // namespace ngramops::detail
