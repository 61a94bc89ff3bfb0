// Passes over a row's history, spread over a team.
#pragma once

#include "masking/row_rules.h"

namespace ngramops::detail {

/// For a block that scans a history of up to `width` tokens.
constexpr int scan_threads(int64_t width) { return width > 16384 ? 1024 : 512; }

/// A history whose id type is known, so that several loads can be in flight with no branch between.
template <class Team, class Id>
struct HistoryScan {
  static constexpr int kAhead = Team::kLoadsAhead;
  const Id* ids;
  int32_t length;

  NGRAMOPS_TEAM int32_t operator[](int32_t i) const { return as_token(ids[i]); }

  /// Calls `visit(i, token)` for each token from `begin` on that passes `wanted(pointer to it)`, a
  /// quick test with no branch. Each member goes up, or down if `Backwards`.
  template <bool Backwards = false, class Wanted, class Visit>
  NGRAMOPS_TEAM void for_each(int32_t begin, const Wanted& wanted, const Visit& visit) const {
    constexpr int kStep = 32;  // Between the tokens that a member loads together.
    const int32_t count = length - begin;
    const auto place = [&](int32_t n) { return Backwards ? length - 1 - n : begin + n; };
    if constexpr (kAhead == 1) {
      for (int32_t n = Team::rank(); n < count; n += Team::size()) {
        if (wanted(ids + place(n))) visit(place(n), (*this)[place(n)]);
      }
      return;
    }
    int32_t first = Team::rank() / kStep * kStep * kAhead + Team::rank() % kStep;
    for (; first < count; first += kAhead * Team::size()) {
      uint32_t passing = 0;
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        if (wanted(ids + place(min_of(first + i * kStep, count - 1)))) passing |= 1u << i;
      }
      for (; passing != 0; passing &= passing - 1) {
        const int32_t n = first + lowest_bit(passing) * kStep;
        if (n >= count) break;
        visit(place(n), (*this)[place(n)]);
      }
    }
  }

  /// How many tokens before `end` equal the last ones of the history, up to `limit`.
  NGRAMOPS_TEAM int32_t suffix_match(int32_t end, int32_t limit) const {
    NGRAMOPS_NO_UNROLL
    for (int32_t first = 0; first < limit; first += kAhead) {
      const Id *earlier = ids + end - 1 - first, *latest = ids + length - 1 - first;
      int32_t matched = limit;
      NGRAMOPS_UNROLL
      for (int i = kAhead - 1; i >= 0; --i) {
        const bool inside = first + i < limit;
        const Id a = inside ? earlier[-i] : 0, b = inside ? latest[-i] : 0;
        if ((as_token(a) < 0) | (a != b)) matched = first + i;
      }
      if (matched < limit) return matched;
    }
    return limit;
  }
};

/// Calls `body` with the history as a HistoryScan.
template <class Team, class Body>
NGRAMOPS_TEAM auto with_scan(const RowHistory& history, const Body& body) {
  const void* ids = history.tokens.data;
  return history.tokens.wide
             ? body(HistoryScan<Team, int64_t>{static_cast<const int64_t*>(ids), history.length})
             : body(HistoryScan<Team, int32_t>{static_cast<const int32_t*>(ids), history.length});
}

}  // namespace ngramops::detail
