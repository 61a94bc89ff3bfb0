// DRY in a slot. A token that it lowers is in the history, and so is listed: the penalty goes
// beside its entry.
#pragma once

#include "masking/penalty.h"
#include "serving/slot_writer.h"
#include "serving/token_text.h"

namespace ngramops::detail {

/// Every member of the team makes each call.
template <class Team>
class SlotRepeats {
 public:
  NGRAMOPS_TEAM SlotRepeats(const SlotView& slot, const TextRules& rules, const Request& request,
                            const SlotWriter<Team>& writer)
      : slot_(slot),
        rules_(rules),
        listed_(slot.listed(request, writer.progress())),
        length_(writer.progress().length) {}

  /// The last token is new.
  NGRAMOPS_TEAM void follow_one(bool breaks, TextProgress& text) const {
    if (breaks && Team::rank() == 0) entries()[length_ - 1] = -1;
    penalize(text.unbroken = breaks ? 0 : text.unbroken + 1);
  }

  /// The tokens from column `from` on are new. A list that `is_sorted` was just made anew.
  NGRAMOPS_TEAM void follow(int32_t from, bool is_sorted, TextProgress& text) const {
    for (int32_t i = Team::rank(); is_sorted && i < listed_.count; i += Team::size())
      listed_.penalty(i) = 0;
    int32_t unbroken = is_sorted ? length_ : text.unbroken + length_ - from;
    for (int32_t column = (is_sorted ? 0 : from) + Team::rank(); column < length_;
         column += Team::size()) {
      if (!slot_.has_token(history()[column]) || rules_.is_breaker(history()[column]))
        entries()[column] = -1, unbroken = length_ - 1 - column;
      else if (is_sorted)
        entries()[column] = find_sorted(history()[column]);
    }
    penalize(text.unbroken = static_cast<int32_t>(Team::min(unbroken)));
  }

 private:
  NGRAMOPS_TEAM const int32_t* history() const { return slot_.history; }
  NGRAMOPS_TEAM int32_t* entries() const { return slot_.entries_by_column; }

  NGRAMOPS_TEAM int32_t find_sorted(int32_t token) const {
    const int32_t biased = listed_.biased_count;
    const TokenCount* const with_bias = find_entry(listed_.biased, biased, token);
    const TokenCount* const counted = find_entry(listed_.counted, listed_.count - biased, token);
    return static_cast<int32_t>(with_bias ? with_bias - listed_.biased
                                : counted ? biased + (counted - listed_.counted)
                                          : -1);
  }

  NGRAMOPS_TEAM void penalize(int32_t unbroken) const {
    const Controls& controls = rules_.controls;
    const int32_t allowed = controls.dry_allowed_length, window = controls.dry_window;
    const int32_t oldest = window > 0 ? max_of(length_ - window, 0) : 0;
    const HistoryScan<Team, int32_t> scan{history() + oldest, length_ - oldest};
    if (unbroken < allowed || scan.length <= allowed) return;
    const auto visit = [&](int32_t end, int32_t matched) {
      // It is not trusted, because it follows from the caller's array.
      const uint32_t i = entries()[oldest + end];
      if (i >= static_cast<uint32_t>(listed_.count)) return;
      const auto bits = bit_cast<uint32_t>(
          repeat_penalty(controls.dry_multiplier, controls.dry_base, matched - allowed));
      if (bits <= listed_.penalty(i)) return;
      Team::raise(&listed_.penalty(i), bits),
          Team::set_bits(&listed_[i].tally, TokenCount::kRepeats);
    };
    scan.for_each_match(allowed, min_of(unbroken, scan.length), visit);
  }

  const SlotView& slot_;
  const TextRules& rules_;
  const ListedTokens listed_;
  const int32_t length_;
};

}  // namespace ngramops::detail
