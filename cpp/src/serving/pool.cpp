#include "serving/pool.h"

namespace ngramops::detail {

void PoolAllocator::release(int64_t slot) {
  Block& block = blocks_[slot];
  if (block.bytes > 0) slot_at_.erase(block.offset);
  free_ += block.bytes;
  block = {};
}

int64_t PoolAllocator::allocate(int64_t slot, int64_t bytes, std::vector<PoolMove>& moves) {
  if (bytes == 0) return 0;
  int64_t offset = find_gap(cursor_, bytes);
  if (offset < 0) offset = find_gap(0, bytes);
  if (offset < 0) compact(moves), offset = bytes_ - free_;
  blocks_[slot] = {offset, bytes}, slot_at_[offset] = slot;
  free_ -= bytes, cursor_ = offset + bytes;
  return offset;
}

int64_t PoolAllocator::find_gap(int64_t from, int64_t bytes) const {
  for (auto next = slot_at_.lower_bound(from); next != slot_at_.end(); ++next) {
    if (next->first - from >= bytes) return from;
    from = next->first + blocks_[next->second].bytes;
  }
  return bytes_ - from >= bytes ? from : -1;
}

void PoolAllocator::compact(std::vector<PoolMove>& moves) {
  std::map<int64_t, int64_t> packed;
  int64_t end = 0;
  for (const auto& [offset, slot] : slot_at_) {
    Block& block = blocks_[slot];
    if (offset != end) moves.push_back({slot, offset, end, block.bytes});
    packed.emplace_hint(packed.end(), block.offset = end, slot);
    end += block.bytes;
  }
  slot_at_.swap(packed);
}

}  // namespace ngramops::detail
