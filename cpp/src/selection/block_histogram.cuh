// A row's histogram of mantissas, held in parts by the blocks of a cluster.
#pragma once

#include "selection/chunks.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// Lives in shared memory. Shared atomics are fast only at 32 bits, so carries are kept apart.
class BlockHistogram {
 public:
  /// A barrier must follow.
  __device__ void clear() {
    for (int i = 4 * threadIdx.x; i < kBins; i += 4 * kSelectThreads) {
      store_pack(sums_ + i, Pack<uint32_t>{});
      if (i < kBins / 2) store_pack(carries_ + i, Pack<uint32_t>{});
    }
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
      if (highest < 0xff000000) continue;  // Mantissas are below 2^24.
#pragma unroll
      for (int i = 0; i < kGroup; ++i) carry(level_of(first + i), earlier[i]);
    }
  }

  /// After a barrier that follows the adding.
  __device__ void sum_octaves(const Scale& scale) {
    constexpr int kEach = kBins / kSelectThreads, kSharing = kBinsPerOctave / kEach;
    const uint32_t first = kEach * threadIdx.x;
    const auto low = load_pack<uint32_t, kEach>(sums_ + first);
    const auto high = load_pack<uint32_t, kEach / 2>(carries_ + first / 2);
    uint64_t sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      sum += joined(i, low.at[i], high.at[i / 2]) * scale.multiplier(first + i);
#pragma unroll
    for (int step = 1; step < kSharing; step *= 2)
      sum += __shfl_xor_sync(cuda::kAllLanes, sum, step);
    if (threadIdx.x % kSharing == 0) octaves_[threadIdx.x / kSharing] = sum;
  }

  /// For one warp, after a barrier over the `blocks` that have parts: the cluster's, or this one.
  __device__ void sum_blocks(const Scale& scale, int blocks) {
    const auto weight_at = [&](int depth) {
      const int octave = scale.top - min_of(depth, kOctaves - 1);
      const uint64_t sum = over_blocks(blocks, [&](const BlockHistogram& part) { return part.octaves_[octave]; });
      return depth < kOctaves ? Weight{sum} << scale.shift(depth) : 0;
    };
    const int depth = 2 * cuda::lane_id();
    const Weight upper = weight_at(depth), lower = weight_at(depth + 1);
    const Weight through = cuda::warp_running_sum(upper + lower);
    running_[depth] = through - lower;
    running_[depth + 1] = through;
    __syncwarp();
  }

  __device__ Weight total() const { return running_[kOctaves - 1]; }

  /// For the same warp.
  __device__ Spot spot(const Scale& scale, int blocks, Weight target) {
    const int lane = cuda::lane_id();
    const auto short_of = [&](int first) {
      return __popc(__ballot_sync(cuda::kAllLanes, running_[first + lane] < target));
    };
    const int depth = min_of(short_of(0) + short_of(cuda::kWarpSize), kOctaves - 1);
    const Weight above = depth > 0 ? running_[depth - 1] : 0;
    const uint32_t highest = (scale.top - depth + 1) * kBinsPerOctave - 1, bin = highest - lane;
    const uint64_t mantissas = over_blocks(blocks, [&](const BlockHistogram& part) {
      return joined(bin, part.sums_[bin], part.carries_[bin / 2]);
    });
    const uint64_t steps = mantissas * scale.multiplier(bin),
                   through = cuda::warp_running_sum(steps);
    const auto wanted =
        static_cast<uint64_t>(shift_rounding_up(target - above, scale.shift(depth)));
    const int found = cuda::first_lane(through >= wanted || lane == cuda::kWarpSize - 1);
    return {highest - found, cuda::from_lane(mantissas, found),
            above + (Weight{cuda::from_lane(through - steps, found)} << scale.shift(depth))};
  }

 private:
  __device__ static uint64_t joined(uint32_t bin, uint32_t sum, uint32_t carries) {
    return uint64_t{carries >> 16 * (bin % 2) & 0xffff} << 32 | sum;
  }

  __device__ void carry(Level level, uint32_t earlier) {
    if (earlier + level.mantissa < earlier)
      atomicAdd(carries_ + level.bin / 2, 1 << 16 * (level.bin % 2));
  }

  template <class Read>
  __device__ uint64_t over_blocks(int blocks, const Read& read) {
    return blocks == 1 ? read(*this) : cuda::cluster_sum(*this, read);
  }

  alignas(16) uint32_t sums_[kBins];
  uint32_t carries_[kBins / 2];  ///< 16 bits a bin.
  uint64_t octaves_[kBins / kBinsPerOctave];
  Weight running_[2 * cuda::kWarpSize];  ///< Through each depth, over all the parts.
};

}  // namespace ngramops::detail
