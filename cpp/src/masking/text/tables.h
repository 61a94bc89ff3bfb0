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

/// Checks the strings' sizes.
void check_strings(const char* op, const char* name, std::span<const std::string_view> strings);

struct StringTables {
  /// Without `with_bans` the strings can only be found, and the vocabulary is not searched.
  StringTables(const Vocabulary& given, std::span<const std::string_view> strings,
               const std::optional<std::vector<int32_t>>& groups, bool with_bans = true);

  static const StringTables& of(const StringSet& strings) { return *strings.tables_; }
  static bool has_one_owner(const StringSet& strings) { return strings.tables_.use_count() == 1; }

  /// The strings as the device of a call reads them.
  StringView view(Checker& check) const;

  /// Of a copy that holds its own sizes, and may move: see StringView::in_block.
  int64_t block_bytes() const {
    return round_up<int64_t>(sizeof sizes + copies.host().size(), sizeof(Pack<uint32_t>));
  }
  void write_block(void* block) const;

  Vocabulary vocabulary;
  StringView sizes{};
  DeviceCopies copies;

 private:
  /// As VocabularyTables::lay_out. It leaves the view without a vocabulary.
  int64_t lay_out(const std::byte* base, StringView& view) const;
};

}  // namespace ngramops::detail
