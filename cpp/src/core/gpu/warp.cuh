// A warp's instructions. It has 32 lanes everywhere, so an AMD wavefront of 64 holds two warps.
#pragma once

#include "core/portable.h"

namespace ngramops::detail::cuda {

inline constexpr int kWarpSize = 32;

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / kWarpSize; }

#ifdef __HIP__
template <class T>
__device__ __forceinline__ T shuffle(T value, int lane) {
  return __shfl(value, lane & (kWarpSize - 1), kWarpSize);
}

template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int mask) {
  return __shfl_xor(value, mask, kWarpSize);
}

template <int Width, class T>
__device__ __forceinline__ T shuffle_up(T value, int step) {
  return __shfl_up(value, step, Width);
}

/// A wavefront's lanes run in step, so only their memory accesses need ordering.
__device__ __forceinline__ void warp_sync() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
__device__ __forceinline__ void sync_active_lanes() {}

__device__ __forceinline__ uint32_t warp_ballot(bool flag) {
  return static_cast<uint32_t>(__ballot(flag) >> (__lane_id() & kWarpSize));
}
__device__ __forceinline__ bool warp_any(bool flag) { return warp_ballot(flag) != 0; }
#else
inline constexpr unsigned kAllLanes = 0xffffffff;

template <class T>
__device__ __forceinline__ T shuffle(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

template <int Width, class T>
__device__ __forceinline__ T shuffle_up(T value, int step) {
  return __shfl_up_sync(kAllLanes, value, step, Width);
}

__device__ __forceinline__ void warp_sync() { __syncwarp(); }
__device__ __forceinline__ void sync_active_lanes() { __syncwarp(__activemask()); }

__device__ __forceinline__ uint32_t warp_ballot(bool flag) {
  return __ballot_sync(kAllLanes, flag);
}
__device__ __forceinline__ bool warp_any(bool flag) { return __any_sync(kAllLanes, flag); }
#endif

#ifdef NGRAMOPS_PORTABLE
__device__ __forceinline__ uint32_t warp_min(uint32_t value) {
#pragma unroll
  for (int mask = 1; mask < kWarpSize; mask *= 2) value = min_of(value, shuffle_xor(value, mask));
  return value;
}

__device__ __forceinline__ uint32_t warp_sum(uint32_t value) {
#pragma unroll
  for (int mask = 1; mask < kWarpSize; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}
#else
__device__ __forceinline__ uint32_t warp_min(uint32_t value) {
  return __reduce_min_sync(kAllLanes, value);
}

__device__ __forceinline__ uint32_t warp_sum(uint32_t value) {
  return __reduce_add_sync(kAllLanes, value);
}
#endif

}  // namespace ngramops::detail::cuda
