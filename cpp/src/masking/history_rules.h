// The ops that scan the history itself.
#pragma once

#include "masking/tally.h"
#include "masking/token_set.h"

namespace ngramops::detail {

/// Calls `visit(i, history[i])` for i in [begin, end), spread over the team. Each member goes up,
/// or down if `backwards`.
template <class Team, class Visit>
NGRAMOPS_TEAM void for_each_token(const RowHistory& history, int32_t begin, int32_t end,
                                  const Visit& visit, bool backwards = false) {
  constexpr int kAhead = Team::kLoadsAhead;
  const auto place = [&](int32_t i) { return backwards ? begin + end - 1 - i : i; };
  for (int32_t first = begin + Team::rank(); first < end; first += kAhead * Team::size()) {
    int32_t tokens[kAhead];
    const auto load = [&](const auto* ids) {
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        tokens[i] = as_token(ids[place(min_of(first + i * Team::size(), end - 1))]);
      }
    };
    history.tokens.wide ? load(static_cast<const int64_t*>(history.tokens.data))
                        : load(static_cast<const int32_t*>(history.tokens.data));
    NGRAMOPS_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (first + i * Team::size() < end) visit(place(first + i * Team::size()), tokens[i]);
    }
  }
}

/// How many tokens before `end` equal the last ones of the history, up to `limit`.
template <class Team>
NGRAMOPS_TEAM int32_t suffix_match(const RowHistory& history, int32_t end, int32_t limit) {
  NGRAMOPS_NO_UNROLL
  for (int32_t first = 0, step = 1; first < limit; first += step) {
    if (first > 1) step = Team::kLoadsAhead;
    // Most matches end at once. Those that go on are compared several tokens at a time.
    int32_t matched = limit;
    const auto compare = [&](int32_t back) {
      const int32_t token = history[end - 1 - back];
      if ((token < 0) | (token != history[history.length - 1 - back])) matched = back;
    };
    if (step == 1) {
      compare(first);
    } else {
      NGRAMOPS_UNROLL
      for (int i = Team::kLoadsAhead - 1; i >= 0; --i) compare(min_of(first + i, limit - 1));
    }
    if (matched < limit) return matched;
  }
  return limit;
}

struct BanRepeats {
  Ints n, window, exempt;
  int64_t exempt_count;

  Appetite appetite(int64_t, int64_t width) const {
    return {width > 16384 ? 1024 : 512, exempt_count ? kLargestBitmapTile : kMaxTile, 0, width};
  }

  template <class Team>
  void measure(Arena& scratch, int, int32_t tile_size, int64_t) const {
    scratch.take<uint32_t>(TokenSet<Team>::words_for(exempt_count ? tile_size : 0));
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    tile.carry_over<Team>();
    const int64_t order = n[b], recent = window[b];
    const int32_t span = recent > 0 && recent < history.length ? int32_t(recent) : history.length;
    if (order <= 0 || order > span) return;

    LogitTile covered = tile;
    if (exempt_count == 0) covered.end = covered.begin;
    const TokenSet<Team> spared(covered, scratch.take<uint32_t>(0));
    if (exempt_count > 0) {
      Team::sync();
      for (int64_t i = Team::rank(); i < exempt_count; i += Team::size()) {
        spared.insert(as_token(exempt[i]));
      }
      Team::sync();
    }

    const int32_t context = static_cast<int32_t>(order) - 1, shift = context > 0;
    const int32_t last = history[history.length - 1];
    const uint32_t bits = tile.encode(-kInfinity);
    int32_t banned = -1;  // A loop repeats its tokens, and each needs matching only once.
    const int32_t first = history.length - span + context;
    for_each_token<Team>(
        history, first - shift, history.length - shift, [&](int32_t i, int32_t seen) {
          if (shift && seen != last) return;
          const int32_t token = shift ? history[i + 1] : seen;
          if (token == banned || !tile.holds(token) || (exempt_count > 0 && spared.has(token)))
            return;
          if (suffix_match<Team>(history, i + shift, context) < context) return;
          tile.store(token, bits);
          banned = token;
        });
  }
};

struct ApplyPenalties {
  static constexpr float kLeastRepetition = 0x1p-126f;
  static constexpr float kLargestPenalty = 0x1.fffffep127f;

  Floats repetition, presence, frequency;
  Ints output_starts;

  Appetite appetite(int64_t, int64_t width) const {
    return {width > 1024 ? 1024 : 256, kMaxTile, 64 * width, 8 * width};
  }

  template <class Team>
  static void measure(Arena& scratch, int, int32_t tile_size, int64_t width) {
    static_cast<void>(Tally<Team>(scratch, width, tile_size));
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    tile.carry_over<Team>();
    const float divisor = clamp_to(repetition[b], kLeastRepetition, kLargestPenalty);
    const float flat = clamp_to(presence[b], -kLargestPenalty, kLargestPenalty);
    const float each = clamp_to(frequency[b], -kLargestPenalty, kLargestPenalty);
    const int64_t counted_from = output_starts[b];
    if (divisor == 1 && flat == 0 && each == 0) return;
    if (tile.size() <=
        history.length) {  // Then fetching all of it costs less than waiting for some.
      for (int32_t token = tile.begin + 8 * Team::rank(); token < tile.end;
           token += 8 * Team::size()) {
        prefetch(tile.in + int64_t{token} * tile.item_bytes());
      }
    }
    const Tally<Team> counts(scratch, history.length, tile.size());
    counts.apply(
        tile,
        [&](const LogitTile& part) {
          // A member counts a run of one token by itself.
          int32_t current = -1;
          uint32_t run = 0;
          const auto flush = [&] {
            if (current >= 0) Team::fetch_add(counts.word_of(current), run);
          };
          for_each_token<Team>(history, 0, history.length, [&](int32_t i, int32_t token) {
            if (!part.holds(token)) return;
            if (token != current) {
              flush();
              current = token, run = 0;
            }
            run += history.start + i >= counted_from;
          });
          flush();
        },
        [&](float logit, uint32_t count) {
          // The sign is a coin toss, so it selects by bits: a branch would be mispredicted.
          const uint32_t positive = 0u - (logit > 0);
          logit = bit_cast<float>((bit_cast<uint32_t>(logit / divisor) & positive) |
                                  (bit_cast<uint32_t>(logit * divisor) & ~positive));
          return count > 0 ? logit - (each * static_cast<float>(count) + flat) : logit;
        });
  }
};

struct ProposeDraft {
  int32_t max_n, min_n;
  bool latest;
  int32_t end_token;  ///< -1: none.
  Matrix out;

  template <class Team>
  NGRAMOPS_TEAM void answer(int64_t b, const RowHistory& history) const {
    const int32_t from = find_source<Team>(history);
    const auto available = static_cast<int32_t>(min_of<int64_t>(history.length - from, out.width));
    uint64_t stop = available;
    for (int32_t i = Team::rank(); i < available; i += Team::size()) {
      const int32_t token = history[from + i];
      if (token < 0 || token == end_token) stop = min_of<uint64_t>(stop, i);
    }
    const auto drafted = static_cast<int32_t>(Team::min(stop));
    for (int32_t i = Team::rank(); i < out.width; i += Team::size()) {
      out.ids(b).set(i, i < drafted ? history[from + i] : -1);
    }
  }

  /// Where the best earlier occurrence ends; the history's length if there is none.
  template <class Team>
  NGRAMOPS_TEAM int32_t find_source(const RowHistory& history) const {
    if (history.length < 2) return history.length;
    const int32_t last = history[history.length - 1], earlier = history.length - 1;
    // Each member goes from the preferred end, so only a longer match replaces the one it holds.
    int32_t best = min_n - 1, best_end = -1;
    const auto consider = [&](int32_t i, int32_t token) {
      const int32_t end = i + 1, limit = min_of(max_n, end);
      if (token != last || best >= limit) return;
      if (history[i - best] != history[earlier - best]) return;
      const int32_t matched = suffix_match<Team>(history, end, limit);
      if (matched > best) best = matched, best_end = end;
    };
    for_each_token<Team>(history, 0, earlier, consider, latest);
    const uint32_t preference = latest ? ~best_end : best_end;
    const uint64_t winner = Team::min(
        best_end < 0 ? ~uint64_t{0} : uint64_t{uint32_t(max_n - best)} << 32 | preference);
    if (winner == ~uint64_t{0}) return history.length;
    return static_cast<int32_t>(latest ? ~winner : winner);
  }
};

}  // namespace ngramops::detail
