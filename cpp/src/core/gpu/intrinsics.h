// Single GPU instructions that rules for both devices use. It is empty for a host compiler.
#pragma once

#include "core/gpu/target.h"

#ifdef NGRAMOPS_GPU_COMPILER
#include <cstdint>

#ifndef NGRAMOPS_PORTABLE
#include "core/gpu/nvidia/ptx.h"
#endif

namespace ngramops::detail::cuda {

#ifdef NGRAMOPS_PORTABLE
__device__ __forceinline__ void prefetch_bulk(const void*, uint32_t) {}
#endif

/// Keeps the compiler from moving later loads out of a loop, into registers that it would spill.
__device__ __forceinline__ void keep_loads_here() { asm volatile("" ::: "memory"); }

/// The same for what is computed from the value.
__device__ __forceinline__ uint32_t computed_here(uint32_t value) {
#ifndef __HIP__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

#ifdef __HIP__
// HIP's own uint2 and uint4 are not trivially copyable.
using Bytes8 [[gnu::vector_size(8)]] = uint32_t;
using Bytes16 [[gnu::vector_size(16)]] = uint32_t;

__device__ __forceinline__ bool is_first_active_lane() {
  return __lane_id() == __ffsll(__ballot(true)) - 1;
}

template <class T>
__device__ __forceinline__ T load_cached(const T* address) {
  return *address;
}

__device__ __forceinline__ Bytes16 load_once(const Bytes16* address) { return *address; }
__device__ __forceinline__ void store_once(Bytes16* address, Bytes16 bytes) { *address = bytes; }

#define NGRAMOPS_ASSUME_GLOBAL(address)
#define NGRAMOPS_ASSUME_SHARED(address)
#else
using Bytes8 = uint2;
using Bytes16 = uint4;

__device__ __forceinline__ bool is_first_active_lane() {
  return threadIdx.x % 32 == __ffs(__activemask()) - 1;
}

/// Through the ordinary caches, and never the read-only one.
template <class T>
__device__ __forceinline__ T load_cached(const T* address) {
  return __ldca(address);
}

/// The caches drop these first, and so keep what else they hold.
__device__ __forceinline__ Bytes16 load_once(const Bytes16* address) { return __ldcs(address); }
__device__ __forceinline__ void store_once(Bytes16* address, Bytes16 bytes) {
  __stcs(address, bytes);
}

#define NGRAMOPS_ASSUME_GLOBAL(address) __builtin_assume(__isGlobal(address))
#define NGRAMOPS_ASSUME_SHARED(address) __builtin_assume(__isShared(address))
#endif

}  // namespace ngramops::detail::cuda
#endif
