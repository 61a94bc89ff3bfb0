// Plain passes over a row; selection/cpu/row_values.h describes the members. They need the row's
// slices, and may come before its first pass or after the last search.
#pragma once

#include "core/gpu/block_team.cuh"
#include "selection/gpu/shared_memory.cuh"

namespace ngramops::detail {

/// For one thread of each block. Asks L2 for the block's share of those bytes.
__device__ inline void prefetch_share(const void* data, uint32_t bytes) {
  const uint32_t skipped = -reinterpret_cast<uintptr_t>(data) % 16;
  const uint32_t packs = (bytes - min_of(skipped, bytes)) / 16;
  const uint32_t share = (packs >> lowest_bit(cuda::cluster_size())) + 1,
                 first = share * cuda::cluster_rank();
  if (first < packs)
    cuda::prefetch_bulk(static_cast<const char*>(data) + skipped + 16 * first,
                        16 * min_of(share, packs - first));
}

/// With `kScanned` the first pass is done, so its maxima tell which chunks to skip.
template <class Source, bool kScanned = false>
struct ClusterValues {
  __device__ static int size() { return cuda::cluster_size() * kSelectThreads; }
  __device__ static int rank() { return cuda::cluster_rank() * kSelectThreads + threadIdx.x; }

  __device__ static void prefetch(const void* data, uint32_t bytes) {
    if (threadIdx.x == 0) prefetch_share(data, bytes);
  }

  template <class Visit>
  __device__ static void for_each(float least, const Visit& visit) {
    using ChunkT = Chunk<typename Source::Stored>;
    constexpr int kPackWords = ChunkT::kWords / ChunkT::kPacks;
    const ThreadSlice<Source> slice;
    NGRAMOPS_NO_UNROLL
    for (int step = 0; step < slice.steps(); ++step) {
      if (kScanned && to_float(slice.chunk_max(step)) < least) continue;
      ChunkT chunk = slice.row.load(slice.first_of(step));
      // Each pack moves to the front, to keep the code short.
      NGRAMOPS_NO_UNROLL
      for (int p = 0; p < ChunkT::kPacks; ++p) {
        const uint32_t first =
            slice.first_of(step) - slice.row.begin + ChunkT::offset(p * ChunkT::kPerPack);
        if (!(to_float(chunk.max(kPackWords)) < least)) {
#pragma unroll
          for (int i = 0; i < ChunkT::kPerPack; ++i) visit(chunk[i], first + i);
        }
#pragma unroll
        for (int w = kPackWords; w < ChunkT::kWords; ++w)
          chunk.words[w - kPackWords] = chunk.words[w];
      }
    }
    if constexpr (Source::kEdited) slice.row.read_edits(visit);
    cuda::warp_sync();
  }

  __device__ __noinline__ static uint64_t min(uint64_t own) {
    return reduce(own, ~uint64_t{0},
                  [](uint64_t a, int step) { return min_of(a, cuda::shuffle_xor(a, step)); });
  }

  __device__ __noinline__ static uint64_t sum(uint64_t own) {
    return reduce(own, uint64_t{0},
                  [](uint64_t a, int step) { return a + cuda::shuffle_xor(a, step); });
  }

  __device__ __noinline__ static SumAndKey sum_and_least(SumAndKey own) {
    return reduce(own, SumAndKey{0, ~0u}, [](SumAndKey a, int step) {
      return SumAndKey{a.sum + cuda::shuffle_xor(a.sum, step),
                       min_of(a.key, cuda::shuffle_xor(a.key, step))};
    });
  }

 private:
  /// `combine(own, step)` joins it with that of the lane whose number differs in that bit.
  template <class T, class Combine>
  __device__ static T reduce(T own, T neutral, const Combine& combine) {
    static_assert(sizeof(T) <= 16 && kSelectWarps < 17);
    auto* const of_warps = reinterpret_cast<T*>(cuda::reduction_words());  // And then the block's.
    const auto over_lanes = [&](int count) {
      for (int step = count / 2; step > 0; step /= 2) own = combine(own, step);
    };
    over_lanes(cuda::kWarpSize);
    if (cuda::lane_id() == 0) of_warps[cuda::warp_id()] = own;
    __syncthreads();
    if (cuda::warp_id() == 0) {
      own = of_warps[cuda::lane_id() % kSelectWarps];
      over_lanes(kSelectWarps);
      if (threadIdx.x == 0) of_warps[kSelectWarps] = own;
    }
    cuda::cluster_sync();
    const int block = cuda::lane_id() % cuda::kMaxCluster;
    own =
        block < cuda::cluster_size() ? cuda::map_to_block(block, of_warps[kSelectWarps]) : neutral;
    over_lanes(cuda::kMaxCluster);
    cuda::cluster_sync();
    return own;
  }
};

}  // namespace ngramops::detail
