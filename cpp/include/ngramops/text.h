// Bans and stops that go by a history's text, however it was tokenised.
#pragma once

#include <string>
#include <string_view>

#include "ngramops/masking.h"

namespace ngramops {

namespace detail {
struct VocabularyTables;
struct StringTables;
}  // namespace detail

/// The bytes of each token. Immutable; copies share their tables.
class Vocabulary {
 public:
  static constexpr int64_t kMaxTokens = 1 << 22, kMaxBytes = 1 << 28;

  /// An empty piece is a token that has no text.
  explicit Vocabulary(std::span<const std::string_view> pieces);

  int64_t size() const;
  std::string_view operator[](int64_t token) const;

  /// Uploads the tables now rather than at first use.
  void prepare(Device device) const;

 private:
  friend struct detail::VocabularyTables;
  std::shared_ptr<const detail::VocabularyTables> tables_;
};

/// Strings to find in text of that vocabulary, as bytes. Immutable; copies share their tables.
class StringSet {
 public:
  static constexpr int64_t kMaxStringBytes = 1 << 14, kMaxBytes = 1 << 24;

  /// No string may be empty. Duplicates in a group count once, with the first one's index.
  StringSet(const Vocabulary& vocabulary, std::span<const std::string_view> strings,
            const std::optional<std::vector<int32_t>>& groups = {});

  int64_t nbytes() const;

  /// Uploads the tables, and the vocabulary's, now rather than at first use.
  void prepare(Device device) const;

 private:
  friend struct detail::StringTables;
  std::shared_ptr<const detail::StringTables> tables_;
};

/// Each is `[batch]`. Without a match they hold -1, -1 and 0.
struct StringMatches {
  TensorView ends{};     ///< The column past the token in which the match ends.
  TensorView strings{};  ///< The index of its string.
  TensorView excess{};   ///< The bytes from its start to the end of that token.
};

// A history's text is its tokens' bytes, joined. A token outside the vocabulary has none.

/// Of the matches that end in a token at column `since` or later, finds the first to end, and of
/// those the longest.
void find_strings(const StringSet& strings, const History& history, const PerRow<int64_t>& groups,
                  const PerRow<int64_t>& since, const StringMatches& out,
                  const Context& context = {});

/// Bans the tokens whose bytes would complete a string.
void ban_strings(const ConstTensorView& logits, const StringSet& strings, const History& history,
                 const PerRow<int64_t>& groups, const TensorView& out, const Context& context = {});

}  // namespace ngramops
