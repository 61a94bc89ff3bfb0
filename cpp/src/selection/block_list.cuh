// The ranks in question, gathered into a list that every block of a cluster holds whole.
#pragma once

#include "selection/block_slice.cuh"

namespace ngramops::detail {

/// Lives in shared memory. Every thread of the cluster makes each call, with the same arguments.
class BlockList {
 public:
  static constexpr uint32_t kCapacity = 2048;

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x != 0) return;
    held_[0] = held_[1] = {};
    own_count_ = 0;
    shared_out_ = false;
  }

  /// Whether the list has every rank of the range.
  __device__ bool holds(RankRange range) const {
    return shared_out_ & (held_[0].covers(range) | held_[1].covers(range));
  }
  __device__ uint32_t size() const { return size_; }
  __device__ Rank* ranks() { return ranks_; }

  template <class Body>
  __device__ void for_each_held(RankRange range, const Body& body) const {
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = threadIdx.x, end = size_; i < end; i += kSelectThreads) {
      if (range.holds(ranks_[i])) body(ranks_[i]);
    }
  }

  /// Lists the ranks of both ranges, if they fit.
  template <class Slice>
  __device__ __noinline__ bool gather(RankRange range, RankRange next) {
    using T = typename Slice::Element;
    const Slice slice;
    if (shared_out_) {
      cuda::cluster_sync();  // Other blocks may still be reading the last list.
      if (threadIdx.x == 0) own_count_ = 0;
      __syncthreads();
    }
    slice.visit(range, next, [&](T value, uint32_t position, int count) {
      const uint32_t at =
          count == 1 ? cuda::take_ticket(own_count_) : atomicAdd(&own_count_, count);
      if (at + count > kCapacity) return;
      const Rank first = slice.ranking.of(value, position);
      ranks_[at] = first;
      if (count == 1) return;
#pragma unroll 4
      for (uint32_t i = 0; i < Chunk<T>::kSize; ++i) {
        const uint32_t turn =
            (i + threadIdx.x) % Chunk<T>::kSize;             // Lanes write to different banks.
        ranks_[at + turn] = first ^ Chunk<T>::offset(turn);  // Its bits are clear in `position`.
      }
    });
    cuda::cluster_sync();
    merge(range, next);
    __syncthreads();
    return size_ <= kCapacity;
  }

 private:
  /// Some warps for each block. A block's own entries stay first, where others read them.
  __device__ void merge(RankRange range, RankRange next) {
    const int blocks = cuda::cluster_size(), lane = cuda::lane_id(), own = cuda::cluster_rank();
    const int source = cuda::warp_id() & (blocks - 1);
    const int sharing = lowest_bit(blocks);
    const uint32_t first = (cuda::warp_id() >> sharing) * cuda::kWarpSize + lane,
                   step = kSelectThreads >> sharing;
    const uint32_t count = lane < blocks ? cuda::in_block(lane, own_count_) : 0;
    const uint32_t total = cuda::warp_sum(count);
    const bool fits = total <= kCapacity;
    if (fits && source != own) {
      Rank* target = ranks_ + cuda::warp_sum(lane < source || lane == own ? count : 0);
      const Rank* theirs = cuda::in_block(source, ranks_);
      const uint32_t end = cuda::from_lane(count, source);
      constexpr int kAhead = 3;
      NGRAMOPS_NO_UNROLL
      for (uint32_t i = first; i < end; i += kAhead * step) {
        Rank ranks[kAhead] = {};  // Left unset, they would stay live from the start of the kernel.
#pragma unroll
        for (int j = 0; j < kAhead; ++j) {
          if (i + j * step < end) ranks[j] = theirs[i + j * step];
        }
#pragma unroll
        for (int j = 0; j < kAhead; ++j) {
          if (i + j * step < end) target[i + j * step] = ranks[j];
        }
      }
    }
    if (threadIdx.x != 0) return;
    held_[0] = fits ? range : RankRange{};
    held_[1] = fits ? next : RankRange{};
    size_ = total;
    shared_out_ = true;
  }

  Rank ranks_[kCapacity];
  RankRange held_[2];
  uint32_t own_count_, size_;
  bool shared_out_;
};

}  // namespace ngramops::detail
