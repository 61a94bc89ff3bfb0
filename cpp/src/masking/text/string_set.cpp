#include <algorithm>
#include <cstring>
#include <numeric>

#include "masking/text/tables.h"

namespace ngramops {
namespace detail {
namespace {

constexpr const char* kStringSet = "StringSet";
constexpr int64_t kMaxContaining = 1 << 26;
/// Up to this many strings, a search of the vocabulary for each is quicker than the automaton.
constexpr size_t kMostSearchedSingly = 48;

TokenTrie::Phrases as_phrases(std::span<const std::string_view> strings,
                              const std::optional<std::vector<int32_t>>& groups) {
  if (groups && groups->size() != strings.size()) {
    fail(kStringSet, "groups must have one entry for each of the ", strings.size(),
         " strings, got ", groups->size());
  }
  check_strings(kStringSet, "strings", strings);
  TokenTrie::Phrases phrases{.groups = groups};
  for (size_t i = 0; i < strings.size(); ++i) {
    if (groups && (*groups)[i] < 0)
      fail(kStringSet, "groups[", i, "] must not be negative, got ", (*groups)[i]);
    for (const char byte : strings[i]) phrases.tokens.push_back(static_cast<uint8_t>(byte));
    phrases.offsets.push_back(std::ssize(phrases.tokens));
  }
  return phrases;
}

/// Appends the tokens that hold one of a root's strings, each once.
void list_containing(const VocabularyTables& vocabulary, const TrieView& trie, int32_t root,
                     std::span<const std::string_view> strings, std::vector<int32_t>& tokens) {
  if (strings.size() <= kMostSearchedSingly) {
    const auto first = std::ssize(tokens);
    for (const std::string_view string : strings) vocabulary.find_containing(string, tokens);
    if (strings.size() < 2) return;
    std::sort(tokens.begin() + first, tokens.end());
    tokens.erase(std::unique(tokens.begin() + first, tokens.end()), tokens.end());
    return;
  }
  for (int32_t token = 0; token < vocabulary.size; ++token) {
    int32_t node = root;
    const auto ends_one = [&](uint8_t byte) {
      return trie.links[node = trie.advance(node, byte)].phrase >= 0;
    };
    if (std::ranges::any_of(vocabulary.piece(token), ends_one)) tokens.push_back(token);
  }
}

struct Completion {
  int32_t node;
  IndexRange run;
};

void list_completions(const VocabularyTables& vocabulary, const TrieView& trie, int32_t node,
                      std::string_view rest, std::vector<Completion>& completions) {
  while (rest.size() > 1) {
    node = trie.child(node, static_cast<uint8_t>(rest[0]));
    rest.remove_prefix(1);
    if (std::ssize(rest) > vocabulary.longest) continue;
    const IndexRange run = vocabulary.starting_with(rest);
    if (run.size() > 0) completions.push_back({node, run});
  }
}

}  // namespace

void check_strings(const char* op, const char* name, std::span<const std::string_view> strings) {
  int64_t total = 0;
  for (size_t i = 0; i < strings.size(); ++i) {
    const int64_t size = std::ssize(strings[i]);
    if (size == 0 || size > StringSet::kMaxStringBytes)
      fail(op, name, "[", i, "] must have 1 to ", StringSet::kMaxStringBytes, " bytes, got ", size);
    if ((total += size) > StringSet::kMaxBytes)
      fail(op, name, " must have at most 2^24 bytes together");
  }
}

StringTables::StringTables(const Vocabulary& given, std::span<const std::string_view> strings,
                           const std::optional<std::vector<int32_t>>& groups, bool with_bans)
    : vocabulary(given) {
  const VocabularyTables& pieces = VocabularyTables::of(vocabulary);
  const TrieTables built(as_phrases(strings, groups), /*with_links=*/true);
  TrieView trie = sizes.trie = built.sizes;
  Arena source(built.copies.host().data(), kTrieAlignment);
  trie.lay_out(source);

  std::vector<std::vector<std::string_view>> by_root(trie.root_count);
  std::vector<Completion> completions;
  for (size_t i = 0; with_bans && i < strings.size(); ++i) {
    const int32_t root = trie.root(groups ? (*groups)[i] : 0);
    by_root[root].push_back(strings[i]);
    list_completions(pieces, trie, root, strings[i], completions);
  }
  // Two runs are apart, or one holds the other.
  std::ranges::sort(completions, {},
                    [](Completion c) { return std::tuple(c.node, c.run.begin, -c.run.end); });
  std::vector<int32_t> first_entries(trie.node_count + 1), containing;
  std::vector<IndexRange> completing;
  for (const auto& [node, run] : completions) {
    if (first_entries[node + 1] > 0 && run.end <= completing.back().end) continue;
    completing.push_back(run), ++first_entries[node + 1];
  }
  for (int32_t root = 0; root < trie.root_count; ++root) {
    list_containing(pieces, trie, root, by_root[root], containing);
    if (std::ssize(containing) > kMaxContaining)
      fail(kStringSet, "over all groups, at most 2^26 tokens may hold a whole string");
    first_entries[root + 1] = static_cast<int32_t>(containing.size()) - sizes.containing_count;
    sizes.containing_count = static_cast<int32_t>(containing.size());
  }
  for (const std::string_view string : strings)
    sizes.first_bytes |= uint64_t{1} << static_cast<uint8_t>(string[0]) % 64;
  sizes.string_count = static_cast<int32_t>(strings.size());
  sizes.completing_count = static_cast<int32_t>(completing.size());

  StringView host;
  copies.host().resize(lay_out(nullptr, host));
  lay_out(copies.host().data(), host);
  std::ranges::copy(built.copies.host(), copies.host().begin());
  std::ranges::transform(strings, const_cast<int32_t*>(host.lengths), &std::string_view::size);
  std::partial_sum(first_entries.begin(), first_entries.end(),
                   const_cast<int32_t*>(host.first_entries));
  std::ranges::copy(containing, const_cast<int32_t*>(host.containing));
  std::ranges::copy(completing, const_cast<IndexRange*>(host.completing));
}

int64_t StringTables::lay_out(const std::byte* base, StringView& view) const {
  Arena arena(base, kTrieAlignment);
  (view = sizes).lay_out(arena);
  return arena.used();
}

StringView StringTables::view(Checker& check) const {
  const VocabularyTables& pieces = VocabularyTables::of(vocabulary);
  StringView view;
  lay_out(copies.find(check), view);
  pieces.lay_out(pieces.copies.find(check), view.vocabulary);
  return view;
}

void StringTables::write_block(void* block) const {
  std::memset(block, 0, block_bytes());
  std::memcpy(block, &sizes, sizeof sizes);
  std::ranges::copy(copies.host(), static_cast<std::byte*>(block) + sizeof sizes);
}

}  // namespace detail

StringSet::StringSet(const Vocabulary& vocabulary, std::span<const std::string_view> strings,
                     const std::optional<std::vector<int32_t>>& groups)
    : tables_(std::make_shared<detail::StringTables>(vocabulary, strings, groups)) {}

int64_t StringSet::nbytes() const { return std::ssize(tables_->copies.host()); }

void StringSet::prepare(Device device) const {
  tables_->vocabulary.prepare(device);
  tables_->copies.prepare("StringSet.prepare", device);
}

}  // namespace ngramops
