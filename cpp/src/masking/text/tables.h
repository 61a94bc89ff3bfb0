// The private side of Vocabulary and StringSet.
#pragma once

#include "masking/text/rules.h"
#include "masking/trie_tables.h"
#include "ngramops/text.h"

namespace ngramops::detail {

struct VocabularyTables {
  explicit VocabularyTables(std::span<const std::string_view> pieces);

  static const VocabularyTables& of(const Vocabulary& vocabulary) { return *vocabulary.tables_; }

  /// Points `view` into a copy of the tables at `base`, and returns how long that copy is.
  int64_t lay_out(const std::byte* base, VocabularyView& view) const;

  std::string_view piece(int32_t token) const;

  /// The run of the sorted tokens that start with those bytes.
  IndexRange starting_with(std::string_view prefix) const;

  /// Appends the tokens that hold those bytes.
  void find_containing(std::string_view part, std::vector<int32_t>& tokens) const;

  int32_t size = 0, byte_count = 0, longest = 0;
  VocabularyView host;
  DeviceCopies copies;
};

struct StringTables {
  StringTables(const Vocabulary& given, std::span<const std::string_view> strings,
               const std::optional<std::vector<int32_t>>& groups);

  static const StringTables& of(const StringSet& strings) { return *strings.tables_; }

  /// The strings as the device of a call reads them.
  StringView view(Checker& check) const;

  /// As VocabularyTables::lay_out. It leaves the view's vocabulary alone.
  int64_t lay_out(const std::byte* base, StringView& view) const;

  Vocabulary vocabulary;
  TrieView trie_sizes;
  int32_t string_count = 0, containing_count = 0, completing_count = 0;
  DeviceCopies copies;
};

}  // namespace ngramops::detail
