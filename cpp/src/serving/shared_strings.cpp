#include "serving/shared_strings.h"

#include <algorithm>

namespace ngramops::detail {

std::vector<std::string_view> views_of(const std::vector<std::string>& strings) {
  return {strings.begin(), strings.end()};
}

StringSet StringSetCache::find_or_prepare(const Vocabulary& vocabulary,
                                          const std::vector<std::string>& strings) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(latest_, strings, &Entry::strings);
  if (found != latest_.end()) {
    latest_.splice(latest_.begin(), latest_, found);
    return found->set;
  }
  int idle = 0;
  latest_.remove_if([&](const Entry& entry) {
    return StringTables::has_one_owner(entry.set) && ++idle > kMostIdle;
  });
  latest_.push_front({strings, StringSet(vocabulary, views_of(strings))});
  return latest_.front().set;
}

int32_t SharedBlocks::find(const StringSet& set) const {
  const auto found = by_tables_.find(&StringTables::of(set));
  return found == by_tables_.end() ? -1 : found->second;
}

int32_t SharedBlocks::insert(const StringSet& set) {
  if (free_.empty()) free_.push_back(static_cast<int32_t>(blocks_.size())), blocks_.emplace_back();
  const int32_t block = by_tables_[&StringTables::of(set)] = free_.back();
  free_.pop_back();
  blocks_[block] = {set, 1};
  return block;
}

bool SharedBlocks::drop_user(int32_t block) {
  if (--blocks_[block].users > 0) return false;
  by_tables_.erase(&StringTables::of(*blocks_[block].set));
  blocks_[block] = {}, free_.push_back(block);
  return true;
}

}  // namespace ngramops::detail
