// The banned strings of a sampler's requests: prepared once for each list, and in the pool once.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "masking/text/tables.h"

namespace ngramops::detail {

std::vector<std::string_view> views_of(const std::vector<std::string>& strings);

/// The sets of the latest lists, by their text. Thread-safe.
class StringSetCache {
 public:
  StringSet find_or_prepare(const Vocabulary& vocabulary, const std::vector<std::string>& strings);

 private:
  struct Entry {
    std::vector<std::string> strings;
    StringSet set;
  };
  /// Besides those that a request holds.
  static constexpr int kMostIdle = 16;

  std::mutex mutex_;
  std::list<Entry> latest_;
};

/// Which sets have a shared block, and how many slots use each. There are as many blocks as slots.
class SharedBlocks {
 public:
  /// The set's block, or -1.
  int32_t find(const StringSet& set) const;
  int64_t users(int32_t block) const { return blocks_[block].users; }

  /// Gives a set that has none a block, with one user.
  int32_t insert(const StringSet& set);
  void add_user(int32_t block) { ++blocks_[block].users; }
  /// Returns whether that was its last.
  bool drop_user(int32_t block);

 private:
  struct Block {
    std::optional<StringSet> set;
    int64_t users = 0;
  };

  std::vector<Block> blocks_;
  std::vector<int32_t> free_;
  std::map<const StringTables*, int32_t> by_tables_;
};

}  // namespace ngramops::detail
