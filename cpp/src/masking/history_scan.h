// Passes over a row's history, spread over a team.
#pragma once

#include "masking/row_rules.h"

namespace ngramops::detail {

/// For a block that scans a history of up to `width` tokens.
constexpr int scan_threads(int64_t width) { return width > 16384 ? 1024 : 512; }

/// Up to this many tokens, comparing each place with the suffix on its own is fastest. Past it,
/// that would take quadratic time on a history that repeats itself.
inline constexpr int32_t kLongestDirectMatch = 64;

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

  /// Calls `visit(end, suffix_match(end, limit))` for the ends from `first_end` on, in linear time
  /// and with no memory. It skips only ends that match less than one that it visits.
  ///
  /// This is Crochemore's matching on ordered alphabets (1992), run backwards: the greatest suffix
  /// of what has matched gives its period, and so how far the next match must be.
  template <class Visit>
  NGRAMOPS_TEAM void for_each_long_match(int32_t first_end, int32_t limit,
                                         const Visit& visit) const {
    const auto back = [&](int32_t n) { return (*this)[length - 1 - n]; };
    // Each member may have to compare `limit` tokens before it can skip any.
    const int32_t shifts = length - first_end;
    const int64_t share =
        max_of(ceil_div<int32_t>(shifts, Team::size()), min_of(limit, shifts) / 64);
    auto shift = static_cast<int32_t>(min_of<int64_t>(share * Team::rank(), shifts)) + 1;
    const auto last_shift = static_cast<int32_t>(min_of<int64_t>(shift + share - 1, shifts));
    int32_t matched = 0;
    int32_t start = 0, period = 1, phase = 0;  // Of its greatest suffix.
    while (shift <= last_shift) {
      const int32_t most = min_of(limit, length - shift);
      for (; matched < most && back(matched) >= 0 && back(matched) == back(shift + matched);
           ++matched) {
        for (int32_t i = max_of(matched, 1); i <= matched; ++i) {
          const int32_t expected = back(start + phase), token = back(i);
          if (token > expected) {
            start = i -= phase, period = 1, phase = 0;
          } else if (token < expected) {
            period = i - start + 1, phase = 0;
          } else if (++phase == period) {
            phase = 0;
          }
        }
      }
      visit(length - shift, matched);
      bool periodic = period <= matched / 3;
      for (int32_t i = 0; periodic && i < start; ++i) periodic = back(i) == back(period + i);
      if (periodic) {
        shift += period, matched -= period;
      } else {
        shift += matched / 3 + 1, matched = start = phase = 0, period = 1;
      }
    }
  }

  /// As `for_each_long_match`, for matches of `least` tokens or more; `least` is at least 1. It may
  /// also visit an end with less than its match. Every member calls it.
  template <class Visit>
  NGRAMOPS_TEAM void for_each_match(int32_t least, int32_t limit, const Visit& visit) const {
    constexpr int32_t kLongestTried = 16;
    const int back = min_of(least, 2);
    const Id last = ids[length - 1], earlier = ids[length - back];
    bool has_long = false;
    for_each(
        least, [&](const Id* id) { return (id[-1] == last) & (id[-back] == earlier); },
        [&](int32_t end, int32_t) {
          if (has_long) return;
          const int32_t matched = suffix_match(end, min_of(min_of(limit, end), +kLongestTried));
          has_long = matched == kLongestTried;
          if (matched >= least) visit(end, matched);
        });
    if (!Team::any(has_long)) return;
    for_each_long_match(1, limit, [&](int32_t end, int32_t matched) {
      if (matched >= least) visit(end, matched);
    });
  }

  /// Calls `ban(token)` for each token that passes `may_ban`, and that has followed the last
  /// `context` tokens before, from column `oldest` on.
  template <class MayBan, class Ban>
  NGRAMOPS_TEAM void for_each_repeat(int32_t oldest, int32_t context, const MayBan& may_ban,
                                     const Ban& ban) const {
    if (context > kLongestDirectMatch) [[unlikely]] {
      return for_each_long_match(oldest + context, context, [&](int32_t i, int32_t matched) {
        if (matched == context && may_ban((*this)[i])) ban((*this)[i]);
      });
    }
    int32_t banned = -1;  // A loop repeats its tokens, and each needs matching only once.
    const auto last = ids[length - 1];
    const int back = context > 0;
    const auto may_repeat = [&](const Id* id) {
      return ((id[-back] == last) | !back) & (*id != banned);
    };
    const auto visit = [&](int32_t i, int32_t token) {
      if (token == banned || !may_ban(token) || suffix_match(i, context) < context) return;
      ban(token);
      banned = token;
    };
    int32_t first = oldest + context;
    if constexpr (kAhead == 1) {  // Few tokens pass, so a CPU tests a run of them in vectors.
      for (constexpr int32_t kRun = 32; first + kRun <= length; first += kRun) {
        Id any = 0;
        for (int32_t i = 0; i < kRun; ++i) any |= may_repeat(ids + first + i);
        for (int32_t i = first; any && i < first + kRun; ++i) {
          if (may_repeat(ids + i)) visit(i, (*this)[i]);
        }
      }
    }
    for_each(first, may_repeat, visit);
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
