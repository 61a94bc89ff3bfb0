// A row's histogram of mantissas, held in parts by the blocks of a cluster.
#pragma once

#include "selection/chunks.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// Lives in shared memory. Shared atomics are fast only at 32 bits, so carries are kept apart.
class BlockHistogram {
 public:
  __device__ void tabulate(bool probabilities) {
    if (threadIdx.x < kBinsPerOctave)
      multipliers_[threadIdx.x] = Scale::multiplier_within_octave(threadIdx.x, probabilities);
  }

  /// A barrier must follow.
  __device__ void clear() {
    store_pack(sums_ + 4 * threadIdx.x, Pack<uint32_t>{});
    store_pack(sums_ + kBins / 2 + 4 * threadIdx.x, Pack<uint32_t>{});
    store_pack(carries_ + 4 * threadIdx.x, Pack<uint32_t>{});
  }

  __device__ void add(Level level, uint32_t count = 1) {
    level.mantissa *= count;
    carry(level, atomicAdd(sums_ + level.bin, level.mantissa));
  }

  template <Source kSource, class T>
  __device__ void add(const Chunk<T>& chunk, bool uniform, const Scale& scale) {
    const auto level_of = [&](int i) { return scale.level<kSource>(chunk[i], cuda::lane_id()); };
    if (uniform) return add(level_of(0), Chunk<T>::kSize);
    constexpr int kGroup = 8;
#pragma unroll
    for (int first = 0; first < Chunk<T>::kSize; first += kGroup) {
      uint32_t earlier[kGroup], highest = 0;
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const Level level = level_of(first + i);
        earlier[i] = atomicAdd(sums_ + level.bin, level.mantissa);
        highest = max_of(highest, earlier[i]);
      }
      if (highest < 0xff000000) [[likely]]
        continue;  // Mantissas are below 2^24.
#pragma unroll
      for (int i = 0; i < kGroup; ++i) carry(level_of(first + i), earlier[i]);
    }
  }

  /// After a barrier that follows the adding.
  __device__ void sum_octaves() {
    constexpr int kEach = kBins / kSelectThreads, kSharing = kBinsPerOctave / kEach;

    const uint32_t first = kEach * threadIdx.x;
    const auto low = load_pack<uint32_t, kEach>(sums_ + first);
    const auto high = load_pack<uint32_t, kEach / 2>(carries_ + first / 2);
    const auto multipliers = load_pack<uint32_t, kEach>(multipliers_ + first % kBinsPerOctave);
    uint64_t sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += joined(i, low.at[i], high.at[i / 2]) * multipliers.at[i];
#pragma unroll
    for (int step = 1; step < kSharing; step *= 2)
      sum += __shfl_xor_sync(cuda::kAllLanes, sum, step);
    if (threadIdx.x % kSharing == 0) octaves_[threadIdx.x / kSharing] = sum;
  }

  /// After a barrier over the `blocks` that have parts: the cluster's, or this one. Another must
  /// follow. The first warp is left free.
  __device__ void merge_octaves(int blocks) {
    const uint32_t octave = threadIdx.x - cuda::kWarpSize;
    if (octave >= kBins / kBinsPerOctave) return;
    uint64_t sum = 0;
    cuda::read_blocks(blocks, octaves_[octave], [&](uint64_t part) { sum += part; });
    merged_[octave] = sum;
  }

  /// For one warp, each lane of which takes two octaves, from the top down.
  __device__ void accumulate(const Scale& scale) {
    const int upper = scale.top - 2 * cuda::lane_id();
    uint64_t sums[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int octave = upper - i;
      sums[i] = scale.top - octave < kOctaves
                    ? merged_[octave] << scale.lift(octave) >> scale.drop(octave)
                    : 0;
    }
    const Weight through = cuda::warp_running_sum(sums[0] + sums[1]);
    store_pack(running_ + 2 * cuda::lane_id(), Pack<Weight>{through - sums[1], through});
    __syncwarp();
  }

  __device__ Weight total() const { return running_[2 * cuda::kWarpSize - 1]; }

  /// For the same warp. `target` is from 1 to the total.
  __device__ Spot spot(const Scale& scale, int blocks, Weight target) const {
    const int lane = cuda::lane_id();
    const auto pair = load_pack(running_ + 2 * lane);
    const int passed =
        min_of<int>(cuda::warp_sum((pair.at[0] < target) + (pair.at[1] < target)), kOctaves - 1);
    const int octave = scale.top - passed, drop = scale.drop(octave);
    const Weight above = passed > 0 ? running_[passed - 1] : 0;
    const uint32_t highest = (octave + 1) * kBinsPerOctave - 1, bin = highest - lane;
    uint64_t mantissas = 0;
    uint32_t carries = 0;  // Neither half can overflow.
    cuda::read_blocks(blocks, sums_[bin], [&](uint32_t sum) { mantissas += sum; });
    // The octave's sum shows whether any of its bins can have carried.
    if (merged_[octave] >> 32 >= multipliers_[0]) [[unlikely]] {
      cuda::read_blocks(blocks, carries_[bin / 2], [&](uint32_t both) { carries += both; });
    }
    mantissas += joined(bin, 0, carries);
    const uint32_t multiplier = multipliers_[bin % kBinsPerOctave] << scale.lift(octave);
    const uint64_t own = mantissas * multiplier, through = cuda::warp_running_sum(own);
    const int found =
        cuda::first_lane(through >= (target - above) << drop || lane == cuda::kWarpSize - 1);
    return {highest - found,
            cuda::from_lane(multiplier, found),
            drop,
            cuda::from_lane(mantissas, found),
            above,
            cuda::from_lane(through - own, found)};
  }

 private:
  __device__ static uint64_t joined(uint32_t bin, uint32_t sum, uint32_t carries) {
    return uint64_t{carries >> 16 * (bin % 2) & 0xffff} << 32 | sum;
  }

  __device__ void carry(Level level, uint32_t earlier) {
    if (earlier + level.mantissa < earlier)
      atomicAdd(carries_ + level.bin / 2, 1 << 16 * (level.bin % 2));
  }

  alignas(16) uint32_t sums_[kBins];
  uint32_t carries_[kBins / 2];  ///< 16 bits a bin.
  uint32_t multipliers_[kBinsPerOctave];
  uint64_t octaves_[kBins / kBinsPerOctave], merged_[kBins / kBinsPerOctave];
  Weight running_[2 * cuda::kWarpSize];  ///< Through each octave from the top, over all the parts.
};

}  // namespace ngramops::detail
