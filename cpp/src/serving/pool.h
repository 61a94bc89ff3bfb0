// Which bytes of a sampler's pool each block holds. It lives on the host.
#pragma once

#include <map>
#include <vector>

#include "serving/updates.h"

namespace ngramops::detail {

class PoolAllocator {
 public:
  /// It hands out that many bytes from offset `begin` on. Blocks are numbered as in PoolMove.
  PoolAllocator(int64_t blocks, int64_t begin, int64_t bytes)
      : blocks_(blocks), begin_(begin), end_(begin + bytes), free_(bytes), cursor_(begin) {}

  int64_t bytes() const { return end_ - begin_; }
  int64_t free_bytes() const { return free_; }
  int64_t held_by(int64_t block) const { return blocks_[block].bytes; }

  void release(int64_t block);

  /// Gives an empty block that many of the free bytes, and returns their offset. If no gap has
  /// room, the other blocks close up, and the caller must make `moves` first.
  int64_t allocate(int64_t block, int64_t bytes, std::vector<PoolMove>& moves);

  /// Gives the last `bytes` of a block, but not all, to an empty one.
  void split(int64_t block, int64_t bytes, int64_t other);

 private:
  struct Block {
    int64_t offset = 0, bytes = 0;
  };

  /// The offset of the first room for that many bytes from `from` on, which is in no block; or -1.
  int64_t find_gap(int64_t from, int64_t bytes) const;
  void compact(std::vector<PoolMove>& moves);

  std::vector<Block> blocks_;
  std::map<int64_t, int64_t> block_at_;  ///< By offset, of those that are not empty.
  int64_t begin_, end_, free_;
  int64_t cursor_;  ///< A search starts where the last ended, so that it seldom goes far.
};

}  // namespace ngramops::detail
