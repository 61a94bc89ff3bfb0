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
    /// For a token that no source has. A path that has held for long is likelier to go on.
    float votes_for_others;

    NGRAMOPS_HOST_DEVICE int32_t end() const { return match % kWindow; }
  };

  // The numbers in these are fitted to the replies of benchmarks/acceptance.py, with seeds 1
  // and 2.

  NGRAMOPS_HOST_DEVICE static uint32_t votes_of(uint32_t match) {
    const uint32_t length = match / kWindow;
    return length == 0 ? match > 0 : 8u << min_of(length, 20u);
  }

  static constexpr float kVotesForOthers = 64, kTheirShareAfterAStep = 0.7f;
  static constexpr int32_t kDeepestChange = 8;

  NGRAMOPS_HOST_DEVICE int32_t token_at(const RowHistory& history, int32_t column) const {
    const int32_t token = column < history.length ? history[column] : -1;
    return token == end_token ? -1 : max_of(token, -1);
  }

  template <class Team>
  NGRAMOPS_TEAM void find_sources(const RowHistory& history, Source* sources) const {
    for (int i = Team::rank(); i < kSources; i += Team::size()) {
      const int32_t last = history.length - 1 - ((history.length - 1 - i) & (kSources - 1));
      sources[i] = {.match = static_cast<uint32_t>(fill ? max_of(last, 0) : 0),
                    .odds = 1,
                    .votes_for_others = kVotesForOthers};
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
    constexpr int kEach = kSources / Team::size();
    const IdSpan tokens = drafts.ids(b), rows = parents.ids(b);
    const auto own = [&](int i) -> Source& { return sources[i * Team::size() + Team::rank()]; };
    uint64_t orders[kEach];
    NGRAMOPS_UNROLL_8
    for (int i = 0; i < kEach; ++i) {
      Votes votes;
      NGRAMOPS_UNROLL_8
      for (int j = 0; j < kSources; ++j) votes.add(sources[j], own(i).token);
      orders[i] = weigh(own(i), votes);
    }
    int32_t count = 0;
    for (; count < drafts.width; ++count) {
      uint64_t best = kNone, moved = 0;
      NGRAMOPS_UNROLL_8
      for (const uint64_t order : orders) best = min_of(best, order);
      if ((best = Team::min(best)) == kNone) break;
      const int32_t node = sources[~best % kSources].node, token = sources[~best % kSources].token;
      uint64_t follows = 0;  // A bit for each of this member's.
      NGRAMOPS_UNROLL_8
      for (int i = 0; i < kEach; ++i)
        follows |= uint64_t{((own(i).node == node) & (own(i).token == token)) ? 1u : 0} << i;
      Team::sync();
      for_each_bit(follows, [&](int i) {
        Source& source = own(i);
        source.node = count + 1, source.token = token_at(history, source.end() + ++source.depth);
        if (source.depth <= kDeepestChange) source.votes_for_others *= kTheirShareAfterAStep;
        moved |= uint64_t{1} << (&source - sources);
      });
      if (Team::rank() == 0) tokens.set(count, token), rows.set(count, node);
      moved = uint64_t{Team::sum(moved >> 32)} << 32 | Team::sum(static_cast<uint32_t>(moved));
      Team::sync();
      for_each_bit(follows, [&](int i) {
        Votes votes;
        for_each_bit(moved, [&](int j) { votes.add(sources[j], own(i).token); });
        const uint64_t order = weigh(own(i), votes);
        NGRAMOPS_UNROLL_8
        for (int j = 0; j < kEach; ++j) orders[j] = j == i ? order : orders[j];
      });
    }
    for (int32_t i = count + Team::rank(); i < drafts.width; i += Team::size())
      tokens.set(i, -1), rows.set(i, -1);
  }

  template <class Body>
  NGRAMOPS_TEAM static void for_each_bit(uint64_t bits, const Body& body) {
    for (; bits != 0; bits &= bits - 1) body(bit_width(bits & -bits) - 1);
  }

  /// Of the sources at one node: in all, and for one token.
  struct Votes {
    uint32_t all = 0, same = 0;

    NGRAMOPS_HOST_DEVICE void add(const Source& source, int32_t token) {
      all += source.votes, same += source.token == token ? source.votes : 0;
    }
  };

  /// Sets the odds of its token. The least result is of the best odds, and then the latest.
  NGRAMOPS_HOST_DEVICE static uint64_t weigh(Source& source, Votes votes) {
    if (source.token < 0) return kNone;
    source.odds *=
        static_cast<float>(votes.same) / (static_cast<float>(votes.all) + source.votes_for_others);
    return ~(uint64_t{bit_cast<uint32_t>(source.odds)} << 32 | source.end());
  }
};

}  // namespace ngramops::detail
