// The ops that follow a trie: one walk over the history's suffixes, with different sinks.
#pragma once

#include "masking/token_accumulator.h"
#include "masking/token_set.h"
#include "masking/trie_rules.h"

namespace ngramops::detail {

/// Which tokens a matched suffix leads to.
enum class Successors { kChildren, kEndings };

struct PhraseRows {
  TrieView trie;
  Ints groups;

  NGRAMOPS_HOST_DEVICE int32_t token_of(Successors kind, int32_t entry) const {
    return kind == Successors::kChildren ? trie.nodes[entry].token : trie.endings[entry].token;
  }

  /// The node's successors; if they are many, only those in the tile.
  NGRAMOPS_HOST_DEVICE IndexRange successors(Successors kind, int32_t node,
                                             const LogitTile& tile) const {
    const auto narrow = [&](const auto* entries, IndexRange range) {
      if (range.size() <= 256) return range;
      return IndexRange{lower_bound(entries, range, tile.begin),
                        lower_bound(entries, range, tile.end)};
    };
    return kind == Successors::kChildren ? narrow(trie.nodes, trie.children(node))
                                         : narrow(trie.endings, trie.endings_after(node));
  }

  /// The suffixes of a history that can be phrase prefixes.
  struct Suffixes {
    int32_t root, longest;
    int32_t linked;  ///< The node of the longest, if a walk from each place could be slow; or -1.
  };

  template <class Team>
  NGRAMOPS_TEAM Suffixes suffixes_of(int64_t group, const RowHistory& history) const {
    const int32_t root = trie.root(group), longest = min_of(history.length, trie.depth - 1);
    if (longest <= kLongestDirectWalk) [[likely]]
      return {root, longest, -1};
    int32_t at =
        trie.first_long_walk<Team>(root, history.tokens, history.length - longest, history.length);
    if (at < 0) return {root, longest, -1};
    int32_t node = root;
    for (; at < history.length; ++at) node = trie.advance(node, history[at]);
    return {root, longest, node};
  }

  /// Calls `sink(token, entry)` for the tile's successors of each suffix that is a phrase prefix:
  /// children of the non-empty ones, or endings of all. Each member walks one suffix, and then the
  /// team shares long lists. `InOrder` finishes each suffix before the next longer one starts.
  /// It needs no walk if `shared` `has_lists` from such a call, with fewer suffixes than members.
  template <class Team, bool InOrder = false, class Sink>
  NGRAMOPS_TEAM void for_each_successor(Successors kind, Suffixes of_history,
                                        const RowHistory& history, const LogitTile& tile,
                                        IndexRange* shared, const Sink& sink,
                                        bool has_lists = false) const {
    const auto feed = [&](IndexRange range, int first, int step) {
      for (uint32_t entry = range.begin + first; entry < uint32_t(range.end); entry += step) {
        const int32_t token = token_of(kind, entry);
        if (tile.contains(token)) sink(token, entry);
      }
    };
    const auto [root, longest, linked] = of_history;
    for (int64_t base = kind == Successors::kChildren; base <= longest; base += Team::size()) {
      const auto suffixes = static_cast<int>(min_of<int64_t>(Team::size(), longest - base + 1));
      if (!has_lists && Team::rank() < suffixes) {
        const auto length = static_cast<int32_t>(base + Team::rank());
        const int32_t node =
            linked < 0 ? trie.walk(root, history.tokens.from(history.length - length), length)
                       : trie.suffix_of(linked, length);
        IndexRange range = successors(kind, node, tile);
        if (!InOrder && range.size() <= 2) {
          feed(range, 0, 1);
          range = {};
        }
        shared[Team::rank()] = range;
      }
      Team::sync();
      for (int i = 0; i < suffixes; ++i) {
        feed(shared[i], Team::rank(), Team::size());
        if (InOrder && shared[i].size() > 0) Team::sync();
      }
      Team::sync();
    }
  }
};

/// `ban_phrases`, and `mask_continuations` forwards.
struct FillSuccessors {
  PhraseRows phrases;
  Successors kind;
  float fill;

  LaunchHints launch_hints(int64_t, int64_t) const {
    const TrieView& trie = phrases.trie;
    const int32_t most = kind == Successors::kChildren ? trie.fan_out : trie.endings_at_once;
    return {128, kMaxTile, most / 4, trie.depth};
  }

  template <class Team>
  static void reserve_scratch(Arena& scratch, int threads, int32_t, int64_t) {
    scratch.take<IndexRange>(threads);
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    tile.copy_through<Team>();
    const uint32_t bits = tile.encode(fill);
    phrases.for_each_successor<Team>(kind, phrases.suffixes_of<Team>(phrases.groups[b], history),
                                     history, tile, scratch.take<IndexRange>(Team::size()),
                                     [&](int32_t token, int32_t) { tile.store(token, bits); });
  }
};

/// `allow_phrases`, and `mask_continuations` reversed.
struct KeepSuccessors {
  PhraseRows phrases;
  float fill;
  bool anchored;  ///< The whole history must match, and `end_token` closes a phrase.
  int32_t end_token;

  LaunchHints launch_hints(int64_t vocab, int64_t) const {
    // Small tiles keep the blocks in flight near each other in memory.
    return {256, 1 << 14, vocab, phrases.trie.depth};
  }

  template <class Team>
  static void reserve_scratch(Arena& scratch, int threads, int32_t tile_size, int64_t) {
    scratch.take<uint32_t>(TokenSet<Team>::words_for(tile_size));
    scratch.take<IndexRange>(threads);
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    const int64_t group = phrases.groups[b];
    if (group < 0) return tile.copy_through<Team>();
    const TokenSet<Team> kept(tile, scratch.take<uint32_t>(TokenSet<Team>::words_for(tile.size())));
    Team::sync();
    if (anchored) {
      keep_anchored(phrases.trie.root(group), history, tile, kept);
    } else {
      phrases.for_each_successor<Team>(Successors::kChildren,
                                       phrases.suffixes_of<Team>(group, history), history, tile,
                                       scratch.take<IndexRange>(Team::size()),
                                       [&](int32_t token, int32_t) { kept.insert(token); });
    }
    Team::sync();
    kept.fill_others(tile.encode(fill));
  }

  template <class Team>
  NGRAMOPS_TEAM void keep_anchored(int32_t node, const RowHistory& history, const LogitTile& tile,
                                   const TokenSet<Team>& kept) const {
    const TrieView& trie = phrases.trie;
    bool whole = false;
    if (history.length > trie.depth) {
      node = -1;
    } else if (history.length > 0) {
      const int32_t parent = trie.walk(node, history.tokens, history.length - 1);
      whole = trie.phrase_ended(parent, history[history.length - 1]) >= 0;
      node = trie.child(parent, history[history.length - 1]);
    }
    if (Team::rank() == 0 && (whole || node < 0)) kept.insert(end_token);
    const IndexRange next = phrases.successors(Successors::kChildren, node, tile);
    for (int64_t child = next.begin + Team::rank(); child < next.end; child += Team::size()) {
      kept.insert(trie.nodes[child].token);
    }
  }
};

struct BiasEndings {
  PhraseRows phrases;

  LaunchHints launch_hints(int64_t, int64_t) const {
    return {256, kMaxTile, phrases.trie.endings_at_once, phrases.trie.depth};
  }

  template <class Team>
  void reserve_scratch(Arena& scratch, int threads, int32_t tile_size, int64_t) const {
    scratch.take<IndexRange>(threads);
    static_cast<void>(TokenAccumulator<Team>(scratch, phrases.trie.endings_at_once, tile_size));
  }

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena scratch) const {
    tile.copy_through<Team>();
    const auto suffixes = phrases.suffixes_of<Team>(phrases.groups[b], history);
    IndexRange* shared = scratch.take<IndexRange>(Team::size());
    uint32_t matches = 0;
    const auto count = [&](int32_t token, int32_t ending) {
      ++matches;
      prefetch(phrases.trie.values + ending), prefetch(tile.in + token * tile.item_bytes());
    };
    phrases.for_each_successor<Team, true>(Successors::kEndings, suffixes, history, tile, shared,
                                           count);
    matches = Team::sum(matches);
    if (matches == 0) return;
    const TokenAccumulator<Team> sums(scratch, matches, tile.size());
    const auto add = [&](int32_t token, int32_t ending) {
      uint32_t* sum = sums.word_of(token);
      *sum = bit_cast<uint32_t>(bit_cast<float>(*sum) + phrases.trie.values[ending]);
    };
    sums.apply(
        tile,
        [&](const LogitTile& part) {
          phrases.for_each_successor<Team, true>(
              Successors::kEndings, suffixes, history, part, shared, add,
              suffixes.longest < Team::size() && part.size() == tile.size());
        },
        [](float logit, uint32_t sum) { return logit + bit_cast<float>(sum); });
  }
};

struct FindPhrases {
  PhraseRows phrases;
  Ints since, ends, found;

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    fault.require_not_negative("since", b, since[b]);
  }

  template <class Team>
  NGRAMOPS_TEAM void query(int64_t b, const RowHistory& history) const {
    const TrieView& trie = phrases.trie;
    const int32_t root = history.live ? trie.root(phrases.groups[b]) : -1;
    const auto seen = static_cast<int32_t>(
        clamp_to<int64_t>(since[b], history.start, history.start + history.length) - history.start);
    const int32_t from = max_of(seen + 1 - trie.depth, 0), length = root < 0 ? 0 : history.length;
    const bool by_links =
        trie.has_links && trie.first_long_walk<Team>(root, history.tokens, from, length) >= 0;
    Match mine;
    const uint64_t best = by_links
                              ? follow_links<Team>(root, history, seen, mine)
                              : walk_each<Team>(root, history.tokens, from, seen, length, mine);
    if (best == kNone ? Team::rank() == 0 : mine.order == best) {
      ends.set(b, best == kNone ? -1 : history.start + static_cast<int64_t>(best >> 32));
      found.set(b, mine.phrase);
    }
  }

 private:
  static constexpr uint64_t kNone = ~uint64_t{0};

  struct Match {
    /// Its end, then its start: the least is the first to end, and of those the longest.
    uint64_t order = kNone;
    int32_t phrase = -1;
  };

  // Each of these sets a member's best match that ends after `seen`, and returns the least order.

  template <class Team>
  NGRAMOPS_TEAM uint64_t walk_each(int32_t root, IdSpan tokens, int32_t from, int32_t seen,
                                   int32_t length, Match& mine) const {
    const TrieView& trie = phrases.trie;
    uint64_t best = kNone;
    for (int64_t base = from; base < min_of<int64_t>(length, best >> 32); base += Team::size()) {
      const int64_t start = base + Team::rank(), limit = min_of<int64_t>(length, best >> 32);
      int32_t node = root;
      for (int64_t at = start; at < limit && node >= 0; ++at) {
        const int32_t token = tokens.token(at);
        const int32_t ended = at >= seen ? trie.phrase_ended(node, token) : -1;
        if (ended < 0) {
          node = trie.child(node, token);
          continue;
        }
        const uint64_t order = static_cast<uint64_t>(at + 1) << 32 | start;
        if (order < mine.order) mine = {order, ended};
        break;
      }
      best = Team::min(mine.order);
    }
    return best;
  }

  /// Each member takes a share of the ends, and must start a whole phrase before it.
  template <class Team>
  NGRAMOPS_TEAM uint64_t follow_links(int32_t root, const RowHistory& history, int32_t seen,
                                      Match& mine) const {
    const TrieView& trie = phrases.trie;
    const int64_t share =
        max_of(ceil_div<int32_t>(history.length - seen, Team::size()), trie.depth / 4);
    const int64_t begin = seen + share * Team::rank();
    const int64_t end = begin < history.length ? min_of<int64_t>(begin + share, history.length) : 0;
    int32_t node = root;
    for (int64_t at = max_of<int64_t>(begin + 1 - trie.depth, 0); at < end; ++at) {
      node = trie.advance(node, history.tokens.token(at));
      if (at < begin || trie.links[node].phrase < 0) continue;
      mine = {static_cast<uint64_t>(at + 1) << 32, trie.links[node].phrase};
      break;
    }
    return Team::min(mine.order);
  }
};

}  // namespace ngramops::detail
