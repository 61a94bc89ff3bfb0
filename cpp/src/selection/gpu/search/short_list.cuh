// All the elements of a row that reach a bound, when they are few.
//
// A lone thread takes 5 cycles or more an instruction. So unlike CandidateList, it leaves no thread
// to search a chunk: the chunks are queued, and then each element gets a thread of its own.
#pragma once

#include <limits>

#include "selection/gpu/search/candidate_list.cuh"
#include "selection/gpu/stream/group_maxima.cuh"

namespace ngramops::detail {

/// Calls `sink(sort_key, place)` once for each listed key, with the number of lesser ones. The
/// list has no more keys than the block has threads.
template <class Sink>
__device__ __forceinline__ void rank_keys(KeyList list, const Sink& sink) {
  constexpr uint32_t kAhead = 4, kMostThreads = 8;  // For one key.
  NGRAMOPS_ASSUME_SHARED(list.sort_keys);
  const uint32_t threads =
      min_of<uint32_t>(kSelectThreads >> (32 - __clz(list.size - 1)), kMostThreads);
  const uint32_t i = threadIdx.x >> lowest_bit(threads), part = threadIdx.x & (threads - 1);
  if (i - (cuda::lane_id() >> lowest_bit(threads)) >= list.size) return;
  const SortKey sort_key = list.sort_keys[min_of(i, list.size - 1)];
  uint32_t place = 0;
  NGRAMOPS_NO_UNROLL
  for (uint32_t first = part; first < list.size; first += kAhead * threads) {
#pragma unroll
    for (uint32_t j = 0; j < kAhead; ++j) {
      const uint32_t at = first + j * threads;
      place += (at < list.size ? list.sort_keys[at] : kMaxSortKey) < sort_key;
    }
  }
#pragma unroll
  for (uint32_t step = 1; step < kMostThreads; step *= 2) {
    const uint32_t other = cuda::shuffle_xor(place, step);
    place += step < threads ? other : 0;
  }
  if (part == 0 && i < list.size) sink(sort_key, place);
}

/// Lives in shared memory. Every thread of the cluster calls `queue_chunks`, `add_queued`, `fetch`
/// and `gathered`. The cluster's barrier follows the second, and a block's the first and the third.
class ShortList {
 public:
  static constexpr uint32_t kCapacity = 320;

  /// Whether the bound on that many is likely to let few enough of the row through.
  template <class Slice>
  __device__ static bool suits(const Slice& slice, uint32_t top_k) {
    constexpr uint32_t kWidthForEach = 40;  // A short row leaves some groups empty.
    return (top_k - 1 < GroupMaxima::kMaxTopK) &
           ((slice.row.end <= kCapacity) | (top_k * kWidthForEach <= slice.row.end));
  }

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x == 0) queued_ = size_ = 0;
  }

  /// Any thread may call these two, before the cluster's barrier.
  __device__ void add(SortKey sort_key) {
    const uint32_t at = cuda::atomic_increment(size_);
    if (at < kCapacity) own_[at] = sort_key;
  }
  __device__ void give_up() { atomicOr(&size_, 1u << 24); }

  /// For a row with too many ties, such as a server's padding of zeros. If it starts with `count`
  /// equal finite elements that reach `least`, it adds them, raises `least` past them and returns
  /// true.
  template <class Slice>
  __device__ bool add_leading_ties(const Slice& slice, uint32_t count, float& least) {
    const uint32_t position = min_of(slice.row.begin + threadIdx.x, slice.row.end - 1);
    const auto first = slice.row.at(slice.row.begin), own = slice.row.at(position);
    const bool differs = threadIdx.x < count && to_float(own) != to_float(first);
    if (__syncthreads_or(differs) ||
        !ValueRange{least, std::numeric_limits<float>::max()}.contains(to_float(first)))
      return false;
    if (threadIdx.x < count && cuda::cluster_rank() == 0) add(slice.codec.encode(own, position));
    least = to_float(value_of_key<typename Slice::Value>(key_of(first) - 1));
    return true;
  }

  /// `top` is this thread's maximum. A NaN empties the list.
  template <class Slice>
  __device__ void queue_chunks(const Slice& slice, float least, float top) {
    if (top != top) give_up();
    if (!cuda::warp_any(top >= least)) return;
    slice.for_each_chunk([&](float chunk_max) { return chunk_max >= least; },
                         [&](uint32_t first, bool, auto) {
                           const uint32_t at = cuda::atomic_increment(queued_);
                           at < kMaxQueued ? void(queue_[at] = first) : give_up();
                         });
  }

  template <class Slice>
  __device__ void add_queued(const Slice& slice, float least) {
    const uint32_t count = queued_;
    if (count <= kSelectThreads / Slice::ChunkT::kSize) return read_queued<1>(slice, least, count);
    if (count <= kMaxQueued) read_queued<4>(slice, least, count);
  }

  /// From that warp on, one fetches each block's part.
  __device__ void fetch(int first_warp = 0) {
    const uint32_t source = cuda::warp_id() - first_warp, blocks = cuda::cluster_size();
    if (blocks == 1 || source >= blocks) return;
    const SortKey* const theirs = cuda::map_to_block(source, own_);
    const uint32_t lane = cuda::lane_id();
    const uint32_t size = lane < blocks ? cuda::map_to_block(lane, size_) : 0;
    SortKey sort_key = theirs[lane];  // Before their size is known, which saves a trip.
    const uint32_t total = cuda::warp_sum(size), before = cuda::warp_sum(lane < source ? size : 0);
    const uint32_t end = total <= kCapacity ? cuda::shuffle(size, source) : 0;
    if (source == 0 && lane == 0) total_ = total;
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = lane; i < end;) {
      all_[before + i] = sort_key;
      if ((i += cuda::kWarpSize) < end) sort_key = theirs[i];
    }
  }

  /// The cluster's list, in no order. It is empty if they did not fit, and then other blocks may
  /// still be reading this one.
  __device__ KeyList gathered() const {
    const bool alone = cuda::cluster_size() == 1;
    const uint32_t size = alone ? size_ : total_;
    return {alone ? own_ : all_, size <= kCapacity ? size : 0};
  }

  /// Room for kCapacity keys, while it is not in use.
  __device__ SortKey* scratch() { return own_; }

 private:
  static constexpr uint32_t kMaxQueued = cuda::kPortable ? kCapacity : 2 * kCapacity;

  template <int kAhead, class Slice>
  __device__ void read_queued(const Slice& slice, float least, uint32_t count) {
    using ChunkT = typename Slice::ChunkT;
    constexpr uint32_t kAtOnce = kSelectThreads / ChunkT::kSize;
    const uint32_t offset = ChunkT::offset(threadIdx.x % ChunkT::kSize);
    NGRAMOPS_NO_UNROLL
    for (uint32_t first = threadIdx.x / ChunkT::kSize; first < count; first += kAhead * kAtOnce) {
      uint32_t positions[kAhead];
      typename Slice::Value values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        positions[i] = queue_[min_of(first + i * kAtOnce, count - 1)] + offset;
        values[i] = slice.row.at(clamp_to(positions[i], slice.row.begin, slice.row.end - 1));
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const bool counts = (first + i * kAtOnce < count) & slice.row.contains(positions[i]);
        if (counts & (to_float(values[i]) >= least))
          add(slice.codec.encode(values[i], positions[i]));
      }
    }
  }

  SortKey own_[kCapacity];
  union {
    uint32_t queue_[kMaxQueued];  ///< The first position of each chunk.
    SortKey all_[kMaxQueued / 2];
  };
  uint32_t queued_, size_, total_;
};

}  // namespace ngramops::detail
