// Which bytes of a sampler's pool each slot holds. It lives on the host.
#pragma once

#include <map>
#include <vector>

#include "serving/updates.h"

namespace ngramops::detail {

class PoolAllocator {
 public:
  PoolAllocator(int64_t slots, int64_t bytes) : blocks_(slots), bytes_(bytes), free_(bytes) {}

  int64_t bytes() const { return bytes_; }
  int64_t free_bytes() const { return free_; }
  int64_t held_by(int64_t slot) const { return blocks_[slot].bytes; }

  void release(int64_t slot);

  /// Gives a slot that holds nothing that many of the free bytes, and returns their offset. If no
  /// gap has room, the other blocks close up, and the caller must make `moves` first.
  int64_t allocate(int64_t slot, int64_t bytes, std::vector<PoolMove>& moves);

 private:
  struct Block {
    int64_t offset = 0, bytes = 0;
  };

  /// The offset of the first room for that many bytes from `from` on, which is in no block; or -1.
  int64_t find_gap(int64_t from, int64_t bytes) const;
  void compact(std::vector<PoolMove>& moves);

  std::vector<Block> blocks_;
  std::map<int64_t, int64_t> slot_at_;  ///< By offset, of the blocks that are not empty.
  int64_t bytes_, free_;
  int64_t cursor_ = 0;  ///< A search starts where the last ended, so that it seldom goes far.
};

}  // namespace ngramops::detail
