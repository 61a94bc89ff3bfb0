// A built trie, and how to step through it.
#pragma once

#include "core/arena.h"
#include "core/views.h"

namespace ngramops::detail {

/// Nodes are stored breadth first, siblings by token, so a node's children end where the next
/// node's begin. The first nodes are the roots, whose `token` is their group.
struct TrieNode {
  int32_t token;
  int32_t first_child;
  int32_t first_ending;
};

/// The last token of a phrase, listed under the node of the rest of it. Bans read these short
/// lists, not all the children.
struct TrieEnding {
  int32_t token;
  int32_t phrase;
};

/// A walk from each place of a history takes quadratic time on long phrases that repeat themselves.
/// So a trie with a phrase longer than this is also an Aho-Corasick automaton.
inline constexpr int32_t kLongestDirectWalk = 64;

/// Of the tokens that lead to a node.
struct TrieLink {
  int32_t length;
  int32_t suffix;  ///< The node of their longest proper suffix that has one. A root's is itself.
  int32_t jump;    ///< Further along those links, so that a search takes logarithmic time.
  int32_t phrase;  ///< The longest that they end with, or -1.
};

struct IndexRange {
  int32_t begin, end;

  NGRAMOPS_HOST_DEVICE int32_t size() const { return end - begin; }
};

/// The first entry of `range` whose token is at least `token`. A GPU thread probes several entries
/// at once, because it waits for memory, not for arithmetic.
template <class Entry>
NGRAMOPS_HOST_DEVICE int32_t lower_bound(const Entry* entries, IndexRange range, int64_t token) {
#ifdef NGRAMOPS_ON_DEVICE
  constexpr uint32_t kWays = 8;
#else
  constexpr uint32_t kWays = 2;
#endif
  uint32_t begin = range.begin, size = range.size();
  while (size > 0) {
    const uint32_t step = size / kWays + 1;
    uint32_t skipped = 0;
    NGRAMOPS_UNROLL
    for (uint32_t way = 1; way < kWays; ++way) {
      const uint32_t reach = min_of(way * step, size);
      if (entries[begin + reach - 1].token < token) skipped = reach;
    }
    begin += skipped;
    size = min_of(step - 1, size - skipped);
  }
  return static_cast<int32_t>(begin);
}

template <class Entry>
NGRAMOPS_HOST_DEVICE int32_t find_token(const Entry* entries, IndexRange range, int64_t token) {
  const int32_t at = lower_bound(entries, range, token);
  return at < range.end && entries[at].token == token ? at : -1;
}

inline constexpr int64_t kTrieAlignment = 4;

struct TrieView {
  const TrieNode* nodes = nullptr;  ///< With one more to close the last ranges.
  const TrieEnding* endings = nullptr;
  const float* values = nullptr;    ///< One an ending, if the trie has values.
  const TrieLink* links = nullptr;  ///< One a node, if `has_links`.
  int32_t node_count = 0;
  int32_t ending_count = 0;
  int32_t root_count = 0;
  int32_t depth = 0;            ///< The longest phrase.
  int32_t fan_out = 0;          ///< The most children of one node.
  int32_t endings_at_once = 0;  ///< No history's suffixes lead to more endings.
  bool has_values = false, has_links = false;
  bool dense_groups = true;  ///< The groups are 0..root_count-1.

  /// Points the tables, whose sizes are set, into the arena.
  NGRAMOPS_HOST_DEVICE void lay_out(Arena& arena) {
    nodes = arena.take<TrieNode>(int64_t{node_count} + 1);
    endings = arena.take<TrieEnding>(ending_count);
    values = arena.take<float>(has_values ? ending_count : 0);
    links = arena.take<TrieLink>(has_links ? node_count : 0);
  }

  // Node -1 is off the trie, and has neither children nor endings.

  NGRAMOPS_HOST_DEVICE int32_t root(int64_t group) const {
    if (dense_groups) return group >= 0 && group < root_count ? static_cast<int32_t>(group) : -1;
    return find_token(nodes, {0, root_count}, group);
  }

  NGRAMOPS_HOST_DEVICE IndexRange children(int32_t node) const {
    if (node < 0) return {0, 0};
    return {nodes[node].first_child, nodes[node + 1].first_child};
  }

  NGRAMOPS_HOST_DEVICE IndexRange endings_after(int32_t node) const {
    if (node < 0) return {0, 0};
    return {nodes[node].first_ending, nodes[node + 1].first_ending};
  }

  NGRAMOPS_HOST_DEVICE int32_t child(int32_t node, int32_t token) const {
    return find_token(nodes, children(node), token);
  }

  /// The index of the phrase that `token` completes after `node`, or -1.
  NGRAMOPS_HOST_DEVICE int32_t phrase_ended(int32_t node, int32_t token) const {
    const int32_t ending = find_token(endings, endings_after(node), token);
    return ending < 0 ? -1 : endings[ending].phrase;
  }

  NGRAMOPS_HOST_DEVICE int32_t walk(int32_t node, IdSpan tokens, int32_t length) const {
    for (int32_t i = 0; i < length && node >= 0; ++i) node = child(node, tokens.token(i));
    return node;
  }

  /// The first place from `from` on where kLongestDirectWalk tokens stay on the trie, or -1.
  template <class Team>
  NGRAMOPS_TEAM int32_t first_long_walk(int32_t root, IdSpan tokens, int32_t from,
                                        int32_t length) const {
    int32_t at = from + Team::rank();
    const int32_t last = length - kLongestDirectWalk;
    while (at <= last && walk(root, tokens.from(at), kLongestDirectWalk) < 0) at += Team::size();
    return static_cast<int32_t>(Team::min(at <= last ? at : ~uint64_t{0}));
  }

  // The rest needs links, and a node on the trie.

  /// The node of the longest suffix of the node's tokens and then `token`.
  NGRAMOPS_HOST_DEVICE int32_t advance(int32_t node, int32_t token) const {
    for (;; node = links[node].suffix) {
      const int32_t next = child(node, token);
      if (next >= 0) return next;
      if (node < root_count) return node;
    }
  }

  /// The node of the last `length` of the node's tokens, or -1.
  NGRAMOPS_HOST_DEVICE int32_t suffix_of(int32_t node, int32_t length) const {
    while (links[node].length > length) {
      const TrieLink& link = links[node];
      node = links[link.jump].length >= length ? link.jump : link.suffix;
    }
    return links[node].length == length ? node : -1;
  }
};

}  // namespace ngramops::detail
