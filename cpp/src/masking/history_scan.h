// Passes over a row's history, spread over a team.
#pragma once

#include "masking/row_rules.h"

namespace ngramops::detail {

/// A history whose id type is known, so that several loads can be in flight with no branch between.
template <class Team, class Id>
struct HistoryScan {
  static constexpr int kAhead = Team::kLoadsAhead;

  const Id* ids;
  int32_t length;

  NGRAMOPS_TEAM int32_t operator[](int32_t i) const { return as_token(ids[i]); }

  /// Calls `visit(i, token)` for each token.
  template <class Visit>
  NGRAMOPS_TEAM void for_each(const Visit& visit) const {
    for (int32_t first = Team::rank(); first < length; first += kAhead * Team::size()) {
      const auto place = [&](int i) { return first + i * Team::size(); };
      int32_t tokens[kAhead];
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) tokens[i] = (*this)[min_of(place(i), length - 1)];
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        if (place(i) < length) visit(place(i), tokens[i]);
      }
    }
  }

  /// Calls `visit(i, token)` for each token from `begin` on that follows one like the last. Each
  /// member goes up, or down if `backwards`. `wanted(i, token)` is a quick test that comes first.
  template <class Wanted, class Visit>
  NGRAMOPS_TEAM void for_each_follower(int32_t begin, bool backwards, const Wanted& wanted,
                                       const Visit& visit) const {
    const int32_t last = (*this)[length - 1], count = length - begin;
    const int32_t origin = backwards ? length - 1 : begin, direction = backwards ? -1 : 1;
    for (int32_t first = Team::rank(); first < count; first += kAhead * Team::size()) {
      const auto place = [&](int i) {
        return origin + direction * min_of(first + i * Team::size(), count - 1);
      };
      uint32_t matches = 0;
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const bool follows = (*this)[place(i) - 1] == last;
        matches |= uint32_t{follows && first + i * Team::size() < count} << i;
      }
      if (matches == 0) continue;
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i)
        matches &= ~(uint32_t{!wanted(place(i), (*this)[place(i)])} << i);
      for (; matches != 0; matches &= matches - 1) {
        const int32_t i = place(bit_width(matches & (0 - matches)) - 1);
        if (wanted(i, (*this)[i])) visit(i, (*this)[i]);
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
