// The private side of TokenTrie.
#pragma once

#include "core/checks/checker.h"
#include "core/device_copies.h"
#include "masking/trie_rules.h"
#include "ngramops/masking.h"

namespace ngramops::detail {

struct TrieTables {
  /// Without `with_links`, only a trie with long phrases gets them.
  explicit TrieTables(const TokenTrie::Phrases& phrases, bool with_links = false);

  static const TrieTables& of(const TokenTrie& trie) { return *trie.tables_; }

  /// The trie as the device of a call reads it.
  TrieView view(Checker& check) const;

  /// Points `view` into a copy of the tables at `base`, and returns how long that copy is.
  int64_t lay_out(const std::byte* base, TrieView& view) const;

  int64_t given_phrases = 0;
  TrieView sizes;
  DeviceCopies copies;
};

}  // namespace ngramops::detail
