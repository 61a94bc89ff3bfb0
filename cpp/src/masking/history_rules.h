// The ops that scan the history itself.
#pragma once

#include "masking/history_scan.h"
#include "masking/penalty.h"
#include "masking/token_accumulator.h"
#include "masking/token_set.h"

namespace ngramops::detail {

struct BanRepeats {
  Ints n, window, exempt;
  int64_t exempt_count;

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    const int64_t order = n[b], recent = window[b];
    fault.require_not_negative("n", b, order);
    fault.require_not_negative("window", b, recent);
  }

  LaunchHints launch_hints(int64_t, int64_t width) const {
    return {scan_threads(width), exempt_count ? kLargestBitmapTile : kMaxTile, 0, width};
  }

  template <class Team>
  void reserve_scratch(Arena& scratch, int, int32_t tile_size, int64_t) const {
    scratch.take<uint32_t>(TokenSet<Team>::words_for(exempt_count ? tile_size : 0));
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    tile.copy_through<Team>();
    const int64_t order = n[b], recent = window[b];
    const int32_t span = recent > 0 && recent < history.length ? int32_t(recent) : history.length;
    if (order <= 0 || order > span) return;

    LogitTile covered = tile;
    if (exempt_count == 0) covered.end = covered.begin;
    const TokenSet<Team> exempted(covered, scratch.take<uint32_t>(0));
    if (exempt_count > 0) {
      Team::sync();
      for (int64_t i = Team::rank(); i < exempt_count; i += Team::size()) {
        exempted.insert(as_token(exempt[i]));
      }
      Team::sync();
    }

    const int32_t context = static_cast<int32_t>(order) - 1, oldest = history.length - span;
    const uint32_t bits = tile.encode(-kInfinity);
    const auto may_ban = [&](int32_t token) {
      return tile.contains(token) && !(exempt_count > 0 && exempted.has(token));
    };
    with_scan<Team>(history, [&](auto scan) {
      scan.for_each_repeat(oldest, context, may_ban,
                           [&](int32_t token) { tile.store(token, bits); });
    });
  }
};

struct ApplyPenalties {
  Floats repetition, presence, frequency;
  Ints output_starts;

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    const float divisor = repetition[b], flat = presence[b], each = frequency[b];
    const int64_t first = output_starts[b];
    fault.require_real("repetition", b, divisor, kLeastRepetition, kLargestPenalty);
    fault.require_real("presence", b, flat, -kLargestPenalty, kLargestPenalty);
    fault.require_real("frequency", b, each, -kLargestPenalty, kLargestPenalty);
    fault.require_not_negative("output_starts", b, first);
  }

  LaunchHints launch_hints(int64_t, int64_t width) const {
    return {width > 1024 ? 1024 : 256, kMaxTile, 64 * width, 8 * width};
  }

  template <class Team>
  static void reserve_scratch(Arena& scratch, int, int32_t tile_size, int64_t width) {
    static_cast<void>(TokenAccumulator<Team>(scratch, width, tile_size));
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    tile.copy_through<Team>();
    const float divisor = clamp_to(repetition[b], kLeastRepetition, kLargestPenalty);
    const float flat = clamp_to(presence[b], -kLargestPenalty, kLargestPenalty);
    const float each = clamp_to(frequency[b], -kLargestPenalty, kLargestPenalty);
    const bool counts = flat != 0 || each != 0;
    if (divisor == 1 && !counts) return;
    const int64_t first = counts ? output_starts[b] : kMaxTile;
    const auto uncounted =
        static_cast<int32_t>(clamp_to<int64_t>(first, 0, kMaxTile) - history.start);
    // Fetching all of a small tile costs less than waiting for some of it.
    if (tile.size() <= history.length) {
      for (int32_t token = tile.begin + 8 * Team::rank(); token < tile.end;
           token += 8 * Team::size()) {
        prefetch(tile.in + int64_t{token} * tile.item_bytes());
      }
    }
    const TokenAccumulator<Team> accumulator(scratch, history.length, tile.size(), counts);
    accumulator.apply(
        tile,
        [&](const LogitTile& part) {
          // A member counts a run of one token by itself.
          int32_t current = -1;
          uint32_t run = 0;
          const auto flush = [&] {
            if (current >= 0) Team::add(accumulator.word_of(current), run);
          };
          const auto count = [&](int32_t i, int32_t token) {
            if (token != current) {
              flush();
              current = token, run = 0;
            }
            run += i >= uncounted;
          };
          const auto in_part = [&](const auto* id) { return part.contains(as_token(*id)); };
          with_scan<Team>(history, [&](auto scan) { scan.for_each(0, in_part, count); });
          flush();
        },
        [&](float logit, uint32_t count) { return penalize(logit, count, divisor, flat, each); });
  }
};

struct ProposeDraft {
  int32_t max_n, min_n;
  bool latest;
  int32_t end_token;  ///< -1: none.
  Matrix out;

  template <class Team>
  NGRAMOPS_TEAM void query(int64_t b, const RowHistory& history) const {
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
    // Each member goes from the preferred end, so only a longer match replaces the one it holds.
    int32_t best = min_n - 1, best_end = -1;
    with_scan<Team>(history, [&](auto scan) {
      if (max_n > kLongestDirectMatch) [[unlikely]] {
        return scan.for_each_long_match(1, max_n, [&](int32_t end, int32_t matched) {
          if (matched > best || (matched == best && best_end >= 0 && !latest))
            best = matched, best_end = end;
        });
      }
      const auto last = scan.ids[scan.length - 1];
      const auto follows_last = [&](const auto* id) { return (id[-1] == last) & (best < max_n); };
      const auto consider = [&](int32_t end, int32_t) {
        const int32_t limit = min_of(max_n, end);
        if (best >= limit || scan[end - 1 - best] != scan[scan.length - 1 - best]) return;
        const int32_t matched = scan.suffix_match(end, limit);
        if (matched > best) best = matched, best_end = end;
      };
      latest ? scan.template for_each<true>(1, follows_last, consider)
             : scan.for_each(1, follows_last, consider);
    });
    const uint32_t preference = latest ? ~best_end : best_end;
    const uint64_t winner = Team::min(
        best_end < 0 ? ~uint64_t{0} : uint64_t{uint32_t(max_n - best)} << 32 | preference);
    if (winner == ~uint64_t{0}) return history.length;
    return static_cast<int32_t>(latest ? ~winner : winner);
  }
};

}  // namespace ngramops::detail
