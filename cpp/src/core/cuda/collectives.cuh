// Warp and cluster collectives. Before Hopper a cluster is one block.
#pragma once

#include "core/portable.h"

namespace ngramops::detail::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kMaxCluster = 8;

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / kWarpSize; }

template <class T>
__device__ __forceinline__ T from_lane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

/// The lowest lane for which `condition` holds, or -1.
__device__ __forceinline__ int first_lane(bool condition) {
  return __ffs(__ballot_sync(kAllLanes, condition)) - 1;
}

__device__ __forceinline__ uint32_t warp_min(uint32_t value) {
  return __reduce_min_sync(kAllLanes, value);
}

__device__ __forceinline__ uint64_t warp_min(uint64_t value) {
  const auto high = static_cast<uint32_t>(value >> 32);
  const uint32_t least = warp_min(high);
  return uint64_t{least} << 32 | warp_min(high == least ? static_cast<uint32_t>(value) : ~0u);
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
  return ~warp_min(~value);
}

__device__ __forceinline__ uint32_t warp_sum(uint32_t value) {
  return __reduce_add_sync(kAllLanes, value);
}

template <class T>
__device__ __forceinline__ T from_lane_below(T value, int distance) {
  if constexpr (sizeof(T) == 16) {
    return T{from_lane_below<uint64_t>(value >> 64, distance)} << 64 |
           from_lane_below<uint64_t>(value, distance);
  } else {
    return __shfl_up_sync(kAllLanes, value, distance);
  }
}

/// The sum over this lane and those below it.
template <class T>
__device__ __forceinline__ T warp_running_sum(T value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const T below = from_lane_below(value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

__device__ __forceinline__ int cluster_size() {
#if __CUDA_ARCH__ >= 900
  return __clusterSizeInBlocks();
#else
  return 1;
#endif
}

__device__ __forceinline__ int cluster_rank() {
#if __CUDA_ARCH__ >= 900
  return __clusterRelativeBlockRank();
#else
  return 0;
#endif
}

/// The cluster's index in a 1-D grid.
__device__ __forceinline__ uint32_t cluster_id() {
  return blockIdx.x >> (__ffs(cluster_size()) - 1);
}

/// A barrier over the cluster, after which its blocks see each other's shared memory.
__device__ __forceinline__ void cluster_sync() {
#if __CUDA_ARCH__ >= 900
  if (cluster_size() > 1) {
    asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

/// Block `rank`'s copy of a shared variable. That block must not exit while it may be read.
template <class T>
__device__ __forceinline__ T& in_block(int rank, T& variable) {
#if __CUDA_ARCH__ >= 900
  if (cluster_size() > 1) return *static_cast<T*>(__cluster_map_shared_rank(&variable, rank));
#endif
  static_cast<void>(rank);
  return variable;
}

/// The sum of `read` over every block's copy of a shared variable, with all the loads in flight.
template <class T, class Read>
__device__ __forceinline__ uint64_t cluster_sum(T& variable, const Read& read) {
  uint64_t parts[kMaxCluster], sum = 0;
#pragma unroll
  for (int block = 0; block < kMaxCluster; ++block) {
    parts[block] = read(in_block(block & (cluster_size() - 1), variable));
  }
#pragma unroll
  for (const uint64_t part : parts) sum += part;
  return sum >> (__ffs(kMaxCluster) - __ffs(cluster_size()));  // Each was read that many times.
}

}  // namespace ngramops::detail::cuda
