#include "serving/pool.h"

namespace ngramops::detail {

void PoolAllocator::release(int64_t block) {
  Block& held = blocks_[block];
  if (held.bytes > 0) block_at_.erase(held.offset);
  free_ += held.bytes;
  held = {};
}

int64_t PoolAllocator::allocate(int64_t block, int64_t bytes, std::vector<PoolMove>& moves) {
  if (bytes == 0) return 0;
  int64_t offset = find_gap(cursor_, bytes);
  if (offset < 0) offset = find_gap(begin_, bytes);
  if (offset < 0) compact(moves), offset = end_ - free_;
  blocks_[block] = {offset, bytes}, block_at_[offset] = block;
  free_ -= bytes, cursor_ = offset + bytes;
  return offset;
}

void PoolAllocator::split(int64_t block, int64_t bytes, int64_t other) {
  const int64_t offset = blocks_[block].offset + (blocks_[block].bytes -= bytes);
  blocks_[other] = {offset, bytes}, block_at_[offset] = other;
}

int64_t PoolAllocator::find_gap(int64_t from, int64_t bytes) const {
  for (auto next = block_at_.lower_bound(from); next != block_at_.end(); ++next) {
    if (next->first - from >= bytes) return from;
    from = next->first + blocks_[next->second].bytes;
  }
  return end_ - from >= bytes ? from : -1;
}

void PoolAllocator::compact(std::vector<PoolMove>& moves) {
  std::map<int64_t, int64_t> packed;
  int64_t end = begin_;
  for (const auto& [offset, block] : block_at_) {
    Block& held = blocks_[block];
    if (offset != end) moves.push_back({block, offset, end, held.bytes});
    packed.emplace_hint(packed.end(), held.offset = end, block);
    end += held.bytes;
  }
  block_at_.swap(packed);
}

}  // namespace ngramops::detail
