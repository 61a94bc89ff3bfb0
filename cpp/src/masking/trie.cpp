#include <algorithm>
#include <deque>
#include <utility>

#include "core/arena.h"
#include "masking/trie_tables.h"

namespace ngramops {
namespace detail {
namespace {

constexpr const char* kTrie = "TokenTrie";
constexpr int64_t kMostItems = std::numeric_limits<int32_t>::max() - 1;

void check_phrases(const TokenTrie::Phrases& given) {
  const int64_t count = std::ssize(given.offsets) - 1;
  if (count < 0 || given.offsets.front() < 0 || !std::ranges::is_sorted(given.offsets) ||
      given.offsets.back() > std::ssize(given.tokens)) {
    fail(kTrie, "offsets must ascend from 0 or more to at most the ", given.tokens.size(),
         " tokens");
  }
  if (count > kMostItems) fail(kTrie, "there must be fewer than 2^31 phrases, got ", count);
  if (given.values && std::ssize(*given.values) != count) {
    fail(kTrie, "values must have one entry for each of the ", count, " phrases, got ",
         given.values->size());
  }
  if (given.groups && std::ssize(*given.groups) != count) {
    fail(kTrie, "groups must have one entry for each of the ", count, " phrases, got ",
         given.groups->size());
  }
  for (int64_t i = 0; i < count; ++i) {
    if (given.groups && (*given.groups)[i] < 0) {
      fail(kTrie, "groups[", i, "] must not be negative, got ", (*given.groups)[i]);
    }
    for (int64_t at = given.offsets[i]; at < given.offsets[i + 1] && given.tokens[at] != -1; ++at) {
      if (given.tokens[at] >= 0) continue;
      fail(kTrie, "phrases[", i, "][", at - given.offsets[i],
           "] must be a token id, or -1 to end the phrase, got ", given.tokens[at]);
    }
  }
}

/// Builds one level at a time, so that nothing recurses. Each node of the open level owns a run of
/// the phrases that go on below it; sorting that run by their next token gives its children.
class TrieBuilder {
 public:
  explicit TrieBuilder(const TokenTrie::Phrases& given) : given_(given) {
    for (uint32_t phrase = 0; phrase + 1 < given.offsets.size(); ++phrase) {
      if (token_at(phrase, 0) < 0) continue;
      open_.push_back({given.groups ? (*given.groups)[phrase] : 0, 0, phrase});
    }
    for (Cursor& cursor : open_) cursor.following = token_at(cursor.phrase, 0);
    split({0, static_cast<int32_t>(open_.size())});
    root_count = static_cast<int32_t>(nodes.size());
    for (size_t parent = 0; parent < nodes.size(); ++depth) {
      open_level();
      int32_t most_endings = 0;
      for (const int32_t size : std::exchange(run_sizes_, {})) {
        nodes[parent].first_child = static_cast<int32_t>(nodes.size());
        nodes[parent].first_ending = static_cast<int32_t>(endings.size());
        split({read_, read_ + size});
        most_endings = std::max(most_endings,
                                static_cast<int32_t>(endings.size()) - nodes[parent].first_ending);
        fan_out =
            std::max(fan_out, static_cast<int32_t>(nodes.size()) - nodes[parent++].first_child);
      }
      endings_at_once += most_endings;
    }
    depth = std::max(depth - 1, 0);
    nodes.push_back({-1, static_cast<int32_t>(nodes.size()), static_cast<int32_t>(endings.size())});
  }

  std::deque<TrieNode> nodes;  // Grows without copying.
  std::vector<TrieEnding> endings;
  std::vector<float> values;
  int32_t root_count = 0, depth = 0, fan_out = 0, endings_at_once = 0;

 private:
  struct Cursor {
    int32_t token, following;
    uint32_t phrase;
  };

  int32_t token_at(uint32_t phrase, int64_t index) const {
    const int64_t at = given_.offsets[phrase] + index;
    return at < given_.offsets[phrase + 1] ? given_.tokens[at] : -1;
  }

  /// One tight loop over the scattered reads lets the processor overlap their cache misses.
  void open_level() {
    open_.resize(kept_);
    for (Cursor& cursor : open_) {
      cursor = {cursor.following, token_at(cursor.phrase, depth + 1), cursor.phrase};
    }
    read_ = kept_ = 0;
  }

  /// Makes a node for each distinct token of the run, and keeps the phrases that go on.
  void split(IndexRange run) {
    std::sort(open_.begin() + run.begin, open_.begin() + run.end, [](Cursor a, Cursor b) {
      return a.token != b.token ? a.token < b.token : a.phrase < b.phrase;
    });
    for (read_ = run.begin; read_ < run.end;) {
      const int32_t token = open_[read_].token, first_kept = kept_;
      const size_t earlier_endings = endings.size();
      for (; read_ < run.end && open_[read_].token == token; ++read_) {
        const Cursor cursor = open_[read_];
        if (cursor.following >= 0) {
          open_[kept_++] = cursor;
          continue;
        }
        if (endings.size() == earlier_endings) {
          endings.push_back({token, static_cast<int32_t>(cursor.phrase)});
        }
        if (given_.values) {
          values.resize(endings.size());
          values.back() = (*given_.values)[cursor.phrase];
        }
      }
      if (std::ssize(nodes) == kMostItems) fail(kTrie, "the phrases need 2^31 nodes or more");
      nodes.push_back({token, 0, 0});
      run_sizes_.push_back(kept_ - first_kept);
    }
  }

  const TokenTrie::Phrases& given_;
  std::vector<Cursor> open_;
  std::vector<int32_t> run_sizes_;
  int32_t read_ = 0, kept_ = 0;
};

/// Nodes go breadth first, so a node's suffixes are linked before it is. The jumps are Myers's
/// skew-binary pointers (1983).
void link_suffixes(const TrieView& trie, TrieLink* links) {
  std::vector<int32_t> hops(trie.node_count);  // Along the suffix links to a root.
  for (int32_t root = 0; root < trie.root_count; ++root) links[root] = {0, root, root, -1};
  for (int32_t parent = 0; parent < trie.node_count; ++parent) {
    const IndexRange children = trie.children(parent);
    for (int32_t node = children.begin; node < children.end; ++node) {
      const int32_t token = trie.nodes[node].token, own = trie.phrase_ended(parent, token);
      const int32_t suffix =
          parent < trie.root_count ? parent : trie.advance(links[parent].suffix, token);
      const int32_t near = links[suffix].jump, far = links[near].jump;
      const bool equal_jumps = hops[suffix] - hops[near] == hops[near] - hops[far];
      hops[node] = hops[suffix] + 1;
      links[node] = {links[parent].length + 1, suffix, equal_jumps ? far : suffix,
                     own >= 0 ? own : links[suffix].phrase};
    }
  }
}

}  // namespace

TrieTables::TrieTables(const TokenTrie::Phrases& phrases, bool with_links)
    : given_phrases(std::ssize(phrases.offsets) - 1) {
  check_phrases(phrases);
  const TrieBuilder built(phrases);
  const int32_t roots = built.root_count;
  sizes = {.node_count = static_cast<int32_t>(built.nodes.size() - 1),
           .ending_count = static_cast<int32_t>(built.endings.size()),
           .root_count = roots,
           .depth = built.depth,
           .fan_out = built.fan_out,
           .endings_at_once = built.endings_at_once,
           .has_values = phrases.values.has_value(),
           .has_links = with_links || built.depth > kLongestDirectWalk,
           .dense_groups = roots == 0 || built.nodes[roots - 1].token == roots - 1};
  TrieView host;
  copies.host().resize(lay_out(nullptr, host));
  lay_out(copies.host().data(), host);
  std::ranges::copy(built.nodes, const_cast<TrieNode*>(host.nodes));
  std::ranges::copy(built.endings, const_cast<TrieEnding*>(host.endings));
  std::ranges::copy(built.values, const_cast<float*>(host.values));
  if (host.has_links) link_suffixes(host, const_cast<TrieLink*>(host.links));
}

int64_t TrieTables::lay_out(const std::byte* base, TrieView& view) const {
  Arena arena(base, kTrieAlignment);
  (view = sizes).lay_out(arena);
  return arena.used();
}

TrieView TrieTables::view(Checker& check) const {
  TrieView view;
  lay_out(copies.find(check), view);
  return view;
}

}  // namespace detail

TokenTrie::TokenTrie(const Phrases& phrases)
    : tables_(std::make_shared<detail::TrieTables>(phrases)) {}

TokenTrie::Phrases TokenTrie::phrases() const {
  detail::TrieView trie;
  tables_->lay_out(tables_->copies.host().data(), trie);
  std::vector<int32_t> parents(trie.node_count, -1);
  std::vector<std::pair<int32_t, int32_t>> node_and_ending(tables_->given_phrases, {-1, -1});
  for (int32_t node = 0; node < trie.node_count; ++node) {
    const auto children = trie.children(node), endings = trie.endings_after(node);
    std::fill_n(parents.begin() + children.begin, children.size(), node);
    for (int32_t e = endings.begin; e < endings.end; ++e) {
      node_and_ending[trie.endings[e].phrase] = {node, e};
    }
  }
  Phrases result{.groups = std::vector<int32_t>()};
  if (trie.has_values) result.values.emplace();
  std::vector<int32_t> phrase;
  for (auto [node, ending] : node_and_ending) {
    phrase.clear();
    if (ending >= 0) phrase.push_back(trie.endings[ending].token);
    for (; node >= trie.root_count; node = parents[node]) phrase.push_back(trie.nodes[node].token);
    std::ranges::reverse(phrase);
    result.add(phrase);
    result.groups->push_back(ending < 0 ? 0 : trie.nodes[node].token);
    if (trie.has_values) result.values->push_back(ending < 0 ? 0 : trie.values[ending]);
  }
  return result;
}

int64_t TokenTrie::num_phrases() const { return tables_->sizes.ending_count; }
int64_t TokenTrie::num_nodes() const { return tables_->sizes.node_count; }
int64_t TokenTrie::nbytes() const { return std::ssize(tables_->copies.host()); }

void TokenTrie::prepare(Device device) const {
  tables_->copies.prepare("TokenTrie.prepare", device);
}

}  // namespace ngramops
