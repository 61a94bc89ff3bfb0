// Strings in a history's text: an Aho-Corasick automaton over bytes, fed a token at a time.
#pragma once

#include "core/arena.h"
#include "masking/row_rules.h"
#include "masking/trie_rules.h"

namespace ngramops::detail {

struct VocabularyView {
  const int32_t* offsets = nullptr;  ///< Of each token's bytes, and one more.
  const int32_t* sorted = nullptr;   ///< The tokens in order of their bytes.
  const uint8_t* bytes = nullptr;
  int32_t size = 0;

  NGRAMOPS_HOST_DEVICE IndexRange piece(int32_t token) const {
    if (token < 0 || token >= size) return {0, 0};
    return {offsets[token], offsets[token + 1]};
  }
};

struct StringView {
  VocabularyView vocabulary;
  TrieView trie;           ///< Its tokens are bytes, and it has links.
  const int32_t* lengths;  ///< Of each string.
  /// For each node, and one more, the first of its entries. A root's are in `containing`: the
  /// tokens that hold a whole string. Another node's are in `completing`: runs of the vocabulary's
  /// `sorted` tokens that start with the rest of a string.
  const int32_t* first_entries;
  const int32_t* containing;
  const IndexRange* completing;
  int32_t containing_count;

  NGRAMOPS_HOST_DEVICE IndexRange entries(int32_t node) const {
    const int32_t before = node < trie.root_count ? 0 : containing_count;
    return {first_entries[node] - before, first_entries[node + 1] - before};
  }

  /// The node of the longest end of the text before `column` that can start a string.
  NGRAMOPS_HOST_DEVICE int32_t state_before(int32_t root, const RowHistory& history,
                                            int32_t column) const {
    int32_t first = column, spare = 1 - trie.depth;  // Bytes beyond those that can matter.
    while (first > 0 && spare < 0) spare += vocabulary.piece(history[--first]).size();
    int32_t node = root;
    for (spare = max_of(spare, 0); first < column; ++first, spare = 0) {
      const IndexRange piece = vocabulary.piece(history[first]);
      for (int32_t at = piece.begin + spare; at < piece.end; ++at)
        node = trie.advance(node, vocabulary.bytes[at]);
    }
    return node;
  }

  struct Match {
    int32_t string = -1, excess = 0;
  };

  /// Takes `node` through the token's bytes, or to the end of the first match among them.
  NGRAMOPS_HOST_DEVICE Match feed(int32_t& node, int32_t token) const {
    const IndexRange piece = vocabulary.piece(token);
    for (int32_t at = piece.begin; at < piece.end; ++at) {
      node = trie.advance(node, vocabulary.bytes[at]);
      const int32_t string = trie.links[node].phrase;
      if (string >= 0) return {string, lengths[string] + piece.end - 1 - at};
    }
    return {};
  }

  /// Calls `ban(token)`, at least once, for each token that would complete a string after `node`.
  template <class Team, class Ban>
  NGRAMOPS_TEAM void for_each_completion(int32_t node, const Ban& ban) const {
    // Most runs are of a token or two, and a few are of thousands. So groups of members take one.
    const int width = min_of(Team::size(), 32), groups = Team::size() / width;
    for (; node >= trie.root_count; node = trie.links[node].suffix) {
      const IndexRange runs = entries(node);
      for (int32_t r = runs.begin + Team::rank() / width; r < runs.end; r += groups) {
        const IndexRange run = completing[r];
        for (int32_t i = run.begin + Team::rank() % width; i < run.end; i += width)
          ban(vocabulary.sorted[i]);
      }
    }
    const IndexRange whole = entries(node);
    for (int32_t i = whole.begin + Team::rank(); i < whole.end; i += Team::size())
      ban(containing[i]);
  }
};

struct BanStrings {
  StringView strings;
  Ints groups;

  LaunchHints launch_hints(int64_t, int64_t) const {
    return {256, kMaxTile, 0, strings.containing_count / max_of(strings.trie.root_count, 1)};
  }

  template <class Team>
  static void reserve_scratch(Arena&, int, int32_t, int64_t) {}

  template <class Team>
  NGRAMOPS_TEAM void edit(int64_t b, const RowHistory& history, const LogitTile& tile,
                          Arena) const {
    tile.copy_through<Team>();
    const int32_t root = strings.trie.root(groups[b]);
    if (root < 0) return;
    const uint32_t bits = tile.encode(-kInfinity);
    strings.for_each_completion<Team>(strings.state_before(root, history, history.length),
                                      [&](int32_t token) {
                                        if (tile.contains(token)) tile.store(token, bits);
                                      });
  }
};

struct FindStrings {
  StringView strings;
  Ints groups, since, ends, found, excess;

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    fault.require_not_negative("since", b, since[b]);
  }

  /// Each member takes a share of the columns, and must start a whole string before it.
  template <class Team>
  NGRAMOPS_TEAM void query(int64_t b, const RowHistory& history) const {
    constexpr uint64_t kNone = ~uint64_t{0};
    const int32_t root = history.live ? strings.trie.root(groups[b]) : -1;
    const int32_t length = root < 0 ? 0 : history.length;
    const int64_t seen =
        clamp_to<int64_t>(since[b], history.start, history.start + length) - history.start;
    const int64_t share =
        max_of<int64_t>(ceil_div<int64_t>(length - seen, Team::size()), strings.trie.depth / 16);
    auto column = static_cast<int32_t>(min_of<int64_t>(seen + share * Team::rank(), length));
    const int64_t end = min_of<int64_t>(column + share, length);
    int32_t node = column < end ? strings.state_before(root, history, column) : -1;
    StringView::Match match;
    while (column < end && match.string < 0) match = strings.feed(node, history[column++]);

    const uint64_t own = match.string < 0 ? kNone : column, first = Team::min(own);
    if (first == kNone ? Team::rank() != 0 : own != first) return;
    ends.set(b, first == kNone ? -1 : history.start + column);
    found.set(b, match.string), excess.set(b, match.excess);
  }
};

}  // namespace ngramops::detail
