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

  /// Points the tables of `size` tokens into the arena.
  NGRAMOPS_HOST_DEVICE void lay_out(Arena& arena, int64_t byte_count) {
    offsets = arena.take<int32_t>(size + 1), sorted = arena.take<int32_t>(size);
    bytes = arena.take<uint8_t>(byte_count);
  }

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
  uint64_t first_bytes;  ///< Bit `byte % 64` of each string's first. Most bytes start none.
  int32_t string_count, containing_count, completing_count;

  /// Points the tables, whose sizes are set, into the arena. The vocabulary's lie apart.
  NGRAMOPS_HOST_DEVICE void lay_out(Arena& arena) {
    trie.lay_out(arena);
    lengths = arena.take<int32_t>(string_count);
    first_entries = arena.take<int32_t>(trie.node_count + 1);
    containing = arena.take<int32_t>(containing_count);
    completing = arena.take<IndexRange>(completing_count);
  }

  /// Of a block that `StringTables::write_block` has filled.
  NGRAMOPS_HOST_DEVICE static StringView in_block(const char* block, VocabularyView vocabulary) {
    StringView view = *reinterpret_cast<const StringView*>(block);
    Arena arena(block + sizeof view, kTrieAlignment);
    view.vocabulary = vocabulary, view.lay_out(arena);
    return view;
  }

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

  /// Takes `node` through all the token's bytes, and returns the first match among them.
  NGRAMOPS_HOST_DEVICE Match feed(int32_t& node, int32_t token) const {
    const IndexRange piece = vocabulary.piece(token);
    Match match;
    for (int32_t at = piece.begin; at < piece.end; ++at) {
      const uint8_t byte = vocabulary.bytes[at];
      if ((node < trie.root_count) & !(first_bytes >> byte % 64 & 1)) continue;
      node = trie.advance(node, byte);
      const int32_t string = trie.links[node].phrase;
      if (string >= 0 && match.string < 0) match = {string, lengths[string] + piece.end - 1 - at};
    }
    return match;
  }

  /// The bytes at the end of the node's text that more text could make into a string.
  NGRAMOPS_HOST_DEVICE int32_t open_bytes(int32_t node) const {
    while (node >= trie.root_count && trie.children(node).size() == 0)
      node = trie.links[node].suffix;
    return node < trie.root_count ? 0 : trie.links[node].length;
  }

  /// The column past the token, from `since` on, in which the first match ends; or -1.
  template <class Team>
  NGRAMOPS_TEAM int32_t first_match_end(int32_t root, const RowHistory& history,
                                        int32_t since) const {
    // Each member takes a share of the columns, and must start a whole string before it.
    const int64_t share =
        max_of<int64_t>(ceil_div<int64_t>(history.length - since, Team::size()), trie.depth / 16);
    auto column =
        static_cast<int32_t>(min_of<int64_t>(since + share * Team::rank(), history.length));
    const int64_t end = min_of<int64_t>(column + share, history.length);
    int32_t node = column < end ? state_before(root, history, column) : -1;
    bool found = false;
    while (column < end && !found) found = feed(node, history[column++]).string >= 0;
    return static_cast<int32_t>(Team::min(found ? column : ~uint64_t{0}));
  }

  /// The first match in the token before that column.
  NGRAMOPS_HOST_DEVICE Match match_before(int32_t root, const RowHistory& history,
                                          int32_t column) const {
    int32_t node = state_before(root, history, column - 1);
    return feed(node, history[column - 1]);
  }

  /// Calls `ban(token)`, at least once, for each token that starts with the rest of a string after
  /// `node`. Returns whether there is any.
  template <class Team, class Ban>
  NGRAMOPS_TEAM bool for_each_completing(int32_t node, const Ban& ban) const {
    bool any = false;
    for (; node >= trie.root_count; node = trie.links[node].suffix) {
      const IndexRange runs = entries(node);
      if (runs.size() == 0) continue;
      any = true;
      // Most runs are of a token or two, and a few are of thousands. So groups of members take one.
      const int width =
          max_of(Team::size() >> bit_width(runs.size() - 1), min_of(Team::size(), 32));
      const int groups = Team::size() / width;
      for (int32_t r = runs.begin + Team::rank() / width; r < runs.end; r += groups) {
        const IndexRange run = completing[r];
        for (int32_t i = run.begin + Team::rank() % width; i < run.end; i += width)
          ban(vocabulary.sorted[i]);
      }
    }
    return any;
  }

  /// Calls `ban(token)` for each token that holds a whole string.
  template <class Team, class Ban>
  NGRAMOPS_TEAM void for_each_containing(int32_t root, const Ban& ban) const {
    const IndexRange whole = entries(root);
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
    const auto ban = [&](int32_t token) {
      if (tile.contains(token)) tile.store(token, bits);
    };
    strings.for_each_completing<Team>(strings.state_before(root, history, history.length), ban);
    strings.for_each_containing<Team>(root, ban);
  }
};

struct FindStrings {
  StringView strings;
  Ints groups, since, ends, found, excess;

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    fault.require_not_negative("since", b, since[b]);
  }

  template <class Team>
  NGRAMOPS_TEAM void query(int64_t b, const RowHistory& history) const {
    const int32_t root = history.live ? strings.trie.root(groups[b]) : -1;
    const auto seen = static_cast<int32_t>(
        clamp_to<int64_t>(since[b], history.start, history.start + history.length) - history.start);
    const int32_t end = root < 0 ? -1 : strings.first_match_end<Team>(root, history, seen);
    if (Team::rank() != 0) return;
    const auto match = end < 0 ? StringView::Match{} : strings.match_before(root, history, end);
    ends.set(b, end < 0 ? -1 : history.start + end);
    found.set(b, match.string), excess.set(b, match.excess);
  }
};

}  // namespace ngramops::detail
