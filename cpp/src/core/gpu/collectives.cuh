// Warp and cluster collectives. Before Hopper a cluster is one block.
#pragma once

#include "core/gpu/runtime.h"
#include "core/gpu/warp.cuh"

namespace ngramops::detail::cuda {

__device__ __forceinline__ uint64_t warp_min(uint64_t value) {
  const auto high = static_cast<uint32_t>(value >> 32);
  const uint32_t least = warp_min(high);
  return uint64_t{least} << 32 | warp_min(high == least ? static_cast<uint32_t>(value) : ~0u);
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
  return ~warp_min(~value);
}

/// The sum over this lane and those below it, within each group of `Width` lanes.
template <int Width = kWarpSize, class T>
__device__ __forceinline__ T warp_inclusive_sum(T value) {
#pragma unroll
  for (int step = 1; step < Width; step *= 2) {
    const T below = shuffle_up<Width>(value, step);
    if (lane_id() % Width >= step) value += below;
  }
  return value;
}

/// Adds 1 to a shared counter below 2^31, and returns what it held. For when few lanes do: the
/// compiler combines a warp's `atomicAdd`s, which then takes longer.
__device__ __forceinline__ uint32_t atomic_increment(uint32_t& counter) {
#ifdef __HIP__
  return atomicAdd(&counter, 1u);
#else
  return atomicInc(&counter, 1u << 31);
#endif
}

/// Counts from 0 to `last` and then starts over, in global memory. Returns the count before. The
/// block that gets `last` sees what the others wrote before they came.
__device__ __forceinline__ uint32_t count_arrival(uint32_t& counter, uint32_t last) {
  uint32_t before;
#if NGRAMOPS_PTX
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(&counter), "r"(last)
               : "memory");
#else
  __threadfence();
  before = atomicAdd(&counter, 1u);
  if (before == last) counter = 0;
  __threadfence();
#endif
  return before;
}

__device__ __forceinline__ int cluster_size() {
#if NGRAMOPS_PTX >= 900
  return __clusterSizeInBlocks();
#else
  return 1;
#endif
}

__device__ __forceinline__ int cluster_rank() {
#if NGRAMOPS_PTX >= 900
  return __clusterRelativeBlockRank();
#else
  return 0;
#endif
}

/// The cluster's index in a 1-D grid.
__device__ __forceinline__ uint32_t cluster_id() {
  return blockIdx.x >> lowest_bit(cluster_size());
}

/// A barrier over the cluster, after which its blocks see what each wrote to its own shared memory.
/// That takes a fraction of the time of `cluster_sync_all_memory`. In a launch without clusters it
/// becomes the block's barrier.
///
/// All these barriers are `aligned`, which rejoins a warp's lanes as `__syncthreads` does.
__device__ __forceinline__ void cluster_sync() {
#if NGRAMOPS_PTX >= 900
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;\n\t"
      "barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;" ::
          : "memory");
#else
  __syncthreads();
#endif
}

/// After it they also see each other's writes to global memory, and to other blocks' memory.
__device__ __forceinline__ void cluster_sync_all_memory() {
#if NGRAMOPS_PTX >= 900
  if (cluster_size() > 1) {
    asm volatile("barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

/// The two halves of a barrier that orders no memory. A block arrives when it has read the last of
/// the others' memory, and waits before it exits. Every thread calls both, or neither.
__device__ __forceinline__ void cluster_arrive() {
#if NGRAMOPS_PTX >= 900
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
}

__device__ __forceinline__ void cluster_wait() {
#if NGRAMOPS_PTX >= 900
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
}

/// Block `rank`'s copy of a shared variable. That block must not exit while it may be read.
template <class T>
__device__ __forceinline__ T& map_to_block(int rank, T& variable) {
#if NGRAMOPS_PTX >= 900
  return *static_cast<T*>(__cluster_map_shared_rank(&variable, rank));
#else
  static_cast<void>(rank);
  return variable;
#endif
}

/// Calls `use` with the copy of a shared variable in each of `blocks`, which are the cluster's or
/// this one alone. A load from another block takes 300 cycles, so all are in flight at once.
template <int Count = 1, class T, class Use>
__device__ __forceinline__ void load_from_blocks(int blocks, const T& variable, const Use& use) {
  if constexpr (Count < kMaxCluster) {
    if (blocks > Count) return load_from_blocks<2 * Count>(blocks, variable, use);
  }
  struct Copy {
    MemoryWord<alignof(T)> words[sizeof(T) / alignof(T)];
  } copies[Count];
  const auto& own = reinterpret_cast<const Copy&>(variable);
#pragma unroll
  for (int block = 0; block < Count; ++block)
    copies[block] = Count == 1 ? own : map_to_block(block, const_cast<Copy&>(own));
  // Or else ptxas starts to use them before it has asked for all.
  if (Count > 2) sync_active_lanes();
#pragma unroll
  for (const Copy& copy : copies) use(bit_cast<T>(copy));
}

/// A warp as a team; core/cpu/serial_team.h describes the interface.
struct WarpTeam {
  __device__ static constexpr int size() { return kWarpSize; }
  __device__ static int rank() { return lane_id(); }
  __device__ static void sync() { warp_sync(); }
  __device__ static uint64_t min(uint64_t value) { return warp_min(value); }
  __device__ static uint32_t sum(uint32_t value) { return warp_sum(value); }
  __device__ static uint64_t exclusive_sum(uint64_t value, uint64_t& total) {
    const uint64_t inclusive = warp_inclusive_sum(value);
    total = shuffle(inclusive, kWarpSize - 1);
    return inclusive - value;
  }
};

}  // namespace ngramops::detail::cuda
