// A tree of drafts from the history itself.
//
// A source is an earlier place, whose continuation may come again. Sources vote for their next
// token, and the tree grows by the likeliest token that any of its nodes lacks.
#pragma once

#include "masking/history_scan.h"

namespace ngramops::detail {

struct ProposeTree {
  int32_t max_n, min_n;
  bool fill;
  int32_t end_token;  ///< -1: none.
  Matrix drafts, parents;

  template <class Team>
  NGRAMOPS_TEAM void query(int64_t b, RowHistory history) const {
    NGRAMOPS_TEAM_SHARED Source sources[kSources];
    if (history.length > kWindow)
      history.tokens = history.tokens.from(history.length - kWindow), history.length = kWindow;
    find_sources<Team>(history, sources);
    if (Team::rank() < Team::Core::size()) grow<typename Team::Core>(b, history, sources);
  }

 private:
  /// Of the places that are equal modulo this, only the best is a source. That needs no sort.
  static constexpr int kSources = 64;
  static constexpr int32_t kWindow = 1 << 24;
  static constexpr uint64_t kNone = ~uint64_t{0};

  struct Source {
    uint32_t match;  ///< Its length times kWindow, plus its end; or 0.
    int32_t node, token, depth;
    uint32_t votes;
    float odds;  ///< That the path to its token is accepted.

    NGRAMOPS_HOST_DEVICE int32_t end() const { return match % kWindow; }
  };

  // The numbers in these two are fitted to the replies of benchmarks/acceptance.py, with seeds 1
  // and 2.

  NGRAMOPS_HOST_DEVICE static uint32_t votes_of(uint32_t match) {
    const uint32_t length = match / kWindow;
    return length == 0 ? match > 0 : 8u << min_of(length, 20u);
  }

  /// For a token that no source has. A path that has held for long is likelier to go on.
  NGRAMOPS_HOST_DEVICE static float votes_for_others(int32_t depth) {
    float votes = 64;
    for (int32_t i = 0; i < min_of(depth, 8); ++i) votes *= 0.7f;
    return votes;
  }

  NGRAMOPS_HOST_DEVICE int32_t token_at(const RowHistory& history, int32_t column) const {
    const int32_t token = column < history.length ? history[column] : -1;
    return token == end_token ? -1 : max_of(token, -1);
  }

  template <class Team>
  NGRAMOPS_TEAM void find_sources(const RowHistory& history, Source* sources) const {
    for (int i = Team::rank(); i < kSources; i += Team::size()) {
      const int32_t last = history.length - 1 - ((history.length - 1 - i) & (kSources - 1));
      sources[i] = {.match = static_cast<uint32_t>(fill ? max_of(last, 0) : 0), .odds = 1};
    }
    Team::sync();
    if (history.length >= 2) {
      with_scan<Team>(history, [&](auto scan) {
        const auto last = scan.ids[scan.length - 1];
        const auto consider = [&](int32_t end, int32_t) {
          const int32_t matched = scan.suffix_match(end, min_of(max_n, end));
          if (matched >= min_n)
            Team::raise(&sources[end % kSources].match, matched * kWindow + end);
        };
        scan.for_each(1, [&](const auto* id) { return id[-1] == last; }, consider);
      });
    }
    Team::sync();
    for (int i = Team::rank(); i < kSources; i += Team::size()) {
      Source& own = sources[i];
      own.votes = votes_of(own.match), own.token = own.match ? token_at(history, own.end()) : -1;
    }
    Team::sync();
  }

  template <class Team>
  NGRAMOPS_TEAM void grow(int64_t b, const RowHistory& history, Source* sources) const {
    uint64_t newest = ~uint64_t{0};  // A bit for each source at the newest node.
    int32_t count = 0;
    for (; count < drafts.width; ++count) {
      const uint64_t best = Team::min(best_of_own<Team>(sources, newest));
      if (best == kNone) break;
      const Source chosen = sources[~best % kSources];
      Team::sync();
      if (Team::rank() == 0)
        drafts.ids(b).set(count, chosen.token), parents.ids(b).set(count, chosen.node);
      uint64_t moved = 0;
      for (int i = Team::rank(); i < kSources; i += Team::size()) {
        Source& own = sources[i];
        if (own.node != chosen.node || own.token != chosen.token) continue;
        own.node = count + 1, own.token = token_at(history, own.end() + ++own.depth);
        moved |= uint64_t{1} << i;
      }
      newest = uint64_t{Team::sum(moved >> 32)} << 32 | Team::sum(static_cast<uint32_t>(moved));
      Team::sync();
    }
    for (int32_t i = count + Team::rank(); i < drafts.width; i += Team::size())
      drafts.ids(b).set(i, -1), parents.ids(b).set(i, -1);
  }

  /// Counts the votes at the newest node. The least result is of the best odds, and then the
  /// latest.
  template <class Team>
  NGRAMOPS_TEAM static uint64_t best_of_own(Source* sources, uint64_t newest) {
    uint64_t best = kNone;
    for (int i = Team::rank(); i < kSources; i += Team::size()) {
      Source& own = sources[i];
      if (own.token < 0) continue;
      if (newest >> i & 1) {
        uint32_t all = 0, same = 0;
        const auto count = [&](const Source& other) {
          all += other.votes, same += other.token == own.token ? other.votes : 0;
        };
        if (~newest == 0) {
          NGRAMOPS_UNROLL_8
          for (int j = 0; j < kSources; ++j) count(sources[j]);
        } else {
          for (uint64_t left = newest; left != 0; left &= left - 1)
            count(sources[bit_width(left & -left) - 1]);
        }
        own.odds *=
            static_cast<float>(same) / (static_cast<float>(all) + votes_for_others(own.depth));
      }
      best = min_of(best, ~(uint64_t{bit_cast<uint32_t>(own.odds)} << 32 | own.end()));
    }
    return best;
  }
};

}  // namespace ngramops::detail
