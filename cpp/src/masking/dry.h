// DRY: a penalty that grows with the length of the repeat that a token would extend.
#pragma once

#include "masking/history_scan.h"
#include "masking/penalty.h"
#include "masking/token_accumulator.h"
#include "masking/token_set.h"

namespace ngramops::detail {

struct PenalizeRepeats {
  Floats multiplier, base;
  Ints allowed_length, window, breakers;
  int64_t breaker_count;
  int32_t vocab;

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    const float scale = multiplier[b], growth = base[b];
    const int64_t allowed = allowed_length[b], recent = window[b];
    fault.require_real("multiplier", b, scale, 0, kLargestPenalty);
    fault.require_real("base", b, growth, 1, kLargestPenalty);
    fault.require_index("allowed_length", b, allowed, 1, INT64_MAX, Fault::Kind::kInteger);
    fault.require_not_negative("window", b, recent);
  }

  LaunchHints launch_hints(int64_t, int64_t width) const {
    return {scan_threads(width), breaker_count ? kPartSize : kMaxTile, 0, 4 * width};
  }

  template <class Team>
  void reserve_scratch(Arena& scratch, int, int32_t tile_size, int64_t width) const {
    scratch.take<uint32_t>(set_words<Team>());
    static_cast<void>(TokenAccumulator<Team>(scratch, width, tile_size));
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, RowHistory history, const LogitTile& tile,
                          Arena scratch) const {
    tile.copy_through<Team>();
    const float scale = clamp_to(multiplier[b], 0.0f, kLargestPenalty);
    const float growth = clamp_to(base[b], 1.0f, kLargestPenalty);
    const int64_t allowed = max_of<int64_t>(allowed_length[b], 1), recent = window[b];
    if (recent > 0 && recent < history.length)
      history.tokens = history.tokens.from(history.length - recent), history.length = recent;
    if (scale == 0 || allowed >= history.length) return;
    uint32_t* const words = scratch.take<uint32_t>(set_words<Team>());
    const int32_t limit = unbroken_length<Team>(history, words);
    if (limit < allowed) return;

    // Where the scan skips an end, a later end has the same match and the same next token.
    const TokenSet<Team> exempt = breakers_in<Team>(tile, words);
    const auto for_each_repeat = [&](const LogitTile& part, const auto& visit) {
      with_scan<Team>(history, [&](auto scan) {
        scan.for_each_long_match(1, limit, [&](int32_t end, int32_t matched) {
          if (matched >= allowed && part.contains(scan[end]) && !is_breaker(exempt, scan[end]))
            visit(scan[end], static_cast<uint32_t>(matched - allowed));
        });
      });
    };
    uint32_t repeats = 0;
    for_each_repeat(tile, [&](int32_t, uint32_t) { ++repeats; });
    if ((repeats = Team::sum(repeats)) == 0) return;
    const TokenAccumulator<Team> longest(scratch, repeats, tile.size());
    const float lowest = tile.decode(tile.encode(-kInfinity) - 1);
    longest.apply(
        tile,
        [&](const LogitTile& part) {
          for_each_repeat(part, [&](int32_t token, uint32_t exponent) {
            Team::raise(longest.word_of(token), exponent);
          });
        },
        [&](float logit, uint32_t exponent) {
          return lower_by(repeat_penalty(scale, growth, exponent), logit, lowest);
        });
  }

 private:
  /// The tokens that a set of breakers covers. With the accumulator, it fits every GPU's block.
  static constexpr int64_t kPartSize = 5 << 15;

  template <class Team>
  NGRAMOPS_HOST_DEVICE int32_t set_words() const {
    return TokenSet<Team>::words_for(breaker_count ? kPartSize : 0);
  }

  template <class Team>
  NGRAMOPS_TEAM bool is_breaker(const TokenSet<Team>& set, int32_t token) const {
    return breaker_count > 0 && set.has(token);
  }

  template <class Team>
  NGRAMOPS_TEAM TokenSet<Team> breakers_in(LogitTile part, uint32_t* words) const {
    if (breaker_count == 0) part.end = part.begin;
    Team::sync();
    const TokenSet<Team> set(part, words);
    Team::sync();
    for (int64_t i = Team::rank(); i < breaker_count; i += Team::size())
      set.insert(as_token(breakers[i]));
    Team::sync();
    return set;
  }

  /// Of the longest suffix with no breaker, and no token outside the vocabulary.
  template <class Team>
  NGRAMOPS_TEAM int32_t unbroken_length(const RowHistory& history, uint32_t* words) const {
    int32_t length = history.length;
    for (LogitTile part{}; part.begin < vocab; part.begin = part.end) {
      part.end = breaker_count ? min_of<int32_t>(part.begin + kPartSize, vocab) : vocab;
      const TokenSet<Team> set = breakers_in<Team>(part, words);
      for (int32_t back = Team::rank(); back < length; back += Team::size()) {
        const int32_t token = history[history.length - 1 - back];
        if (token < 0 || token >= vocab || (part.contains(token) && is_breaker(set, token)))
          length = back;
      }
    }
    return static_cast<int32_t>(Team::min(length));
  }
};

}  // namespace ngramops::detail
