// The candidates of a search, gathered into a list that every block of a cluster holds whole.
#pragma once

#include "selection/gpu/stream/thread_slice.cuh"

namespace ngramops::detail {

/// Sort keys in shared memory, in no order.
struct KeyList {
  const SortKey* sort_keys;
  uint32_t size;

  /// Calls `body(sort_key, index)` for those in the range, spread over the block.
  template <class Body>
  __device__ void for_each(KeyRange range, const Body& body) const {
    NGRAMOPS_ASSUME_SHARED(sort_keys);
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = threadIdx.x; i < size; i += kSelectThreads) {
      if (range.contains(sort_keys[i])) body(sort_keys[i], i);
    }
  }
};

/// Lives in shared memory. Every thread of the cluster makes each call, with the same arguments.
class CandidateList {
 public:
  static constexpr uint32_t kCapacity = cuda::kPortable ? 512 : 2048;

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x != 0) return;
    forget();
    gathered_ = false;
  }

  /// Whether the list has every element of the range.
  __device__ bool contains(KeyRange range) const {
    return held_[0].covers(range) | held_[1].covers(range);
  }
  __device__ KeyList held() const { return {sort_keys_, size_}; }
  /// Those of them that this block found.
  __device__ KeyList own() const { return {sort_keys_, own_count_}; }
  __device__ SortKey* sort_keys() { return sort_keys_; }

  /// Lists the elements of both ranges, or nothing if they do not fit. The list then `contains`
  /// no range.
  template <class Slice>
  __device__ KeyList gather_values(ValueRange a, ValueRange b) {
    const Slice slice;
    reopen();
    slice.visit_values(a, b, [&](auto value, uint32_t position) {
      // The atomic goes first, so that it overlaps the value's load.
      const uint32_t at = cuda::atomic_increment(own_count_);
      if (at < kCapacity) sort_keys_[at] = slice.codec.encode(value, position);
    });
    const uint32_t size = all_gather();
    if (size > 0 && size <= kCapacity) [[likely]]
      return {sort_keys_, size};
    __syncthreads();  // The caller may gather again at once.
    return {sort_keys_, 0};
  }

  /// Lists the elements of both ranges, if they fit. It is const only in name: see
  /// `ThreadSlice::for_each_flagged`.
  template <class Slice>
  __device__ __noinline__ bool gather(KeyRange range, KeyRange next) const {
    return const_cast<CandidateList*>(this)->gather_keys<Slice>(range, next);
  }

  /// Lists the range, if it fits. `visit(add)` calls `add(sort_key)` for this thread's elements.
  template <class Visit>
  __device__ bool gather_by(KeyRange range, const Visit& visit) {
    reopen();
    visit([&](SortKey sort_key) {
      const uint32_t at = cuda::atomic_increment(own_count_);
      if (at < kCapacity) sort_keys_[at] = sort_key;
    });
    return hold(range, {});
  }

 private:
  template <class Slice>
  __device__ bool gather_keys(KeyRange range, KeyRange next) {
    using ChunkT = typename Slice::ChunkT;
    const Slice slice;
    reopen();
    slice.visit(range, next, [&](auto value, uint32_t position, int count) {
      const uint32_t at =
          count == 1 ? cuda::atomic_increment(own_count_) : atomicAdd(&own_count_, count);
      if (at + count > kCapacity) return;
      const SortKey first = slice.codec.encode(value, position);
      sort_keys_[at] = first;
      if (count == 1) return;
#pragma unroll 4
      for (uint32_t i = 0; i < ChunkT::kSize; ++i) {
        // Lanes write to different banks. The offset's bits are clear in `position`.
        const uint32_t turn = (i + threadIdx.x) % ChunkT::kSize;
        sort_keys_[at + turn] = first ^ ChunkT::offset(turn);
      }
    });
    return hold(range, next);
  }

  __device__ bool hold(KeyRange range, KeyRange next) {
    const uint32_t size = all_gather();
    if (threadIdx.x == 0 && size <= kCapacity) held_[0] = range, held_[1] = next, size_ = size;
    __syncthreads();
    return size <= kCapacity;
  }

  __device__ void forget() {
    held_[0] = held_[1] = {};
    own_count_ = others_count_ = size_ = 0;
  }

  __device__ void reopen() {
    if (!gathered_) [[likely]]
      return;
    cuda::cluster_sync();  // Other blocks may still be reading the last list.
    if (threadIdx.x == 0) forget();
    __syncthreads();
  }

  /// Returns the cluster's count. A barrier must come before the next `reopen`.
  __device__ uint32_t all_gather() {
    cuda::cluster_sync();
    if (threadIdx.x == 0) gathered_ = true;
    if (cuda::cluster_size() == 1) return own_count_;
    fetch_others();
    __syncthreads();
    return own_count_ + others_count_;
  }

  /// Some warps for each block. A block's own entries stay first, where others read them.
  __device__ void fetch_others() {
    const int source = cuda::warp_id() & (cuda::cluster_size() - 1);
    if (source == cuda::cluster_rank()) return;
    const int sharing = lowest_bit(cuda::cluster_size());
    const CandidateList& theirs = cuda::map_to_block(source, *this);
    // One more than fits is enough to show that the list is too long.
    const uint32_t end = min_of(theirs.own_count_, kCapacity + 1);
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = (cuda::warp_id() >> sharing) * cuda::kWarpSize + cuda::lane_id(); i < end;
         i += kSelectThreads >> sharing) {
      const SortKey sort_key = theirs.sort_keys_[i % kCapacity];
      const uint32_t at = own_count_ + atomicAdd(&others_count_, 1);
      if (at < kCapacity) sort_keys_[at] = sort_key;
    }
  }

  SortKey sort_keys_[kCapacity];
  KeyRange held_[2];
  uint32_t own_count_, others_count_, size_;
  bool gathered_;
};

}  // namespace ngramops::detail
