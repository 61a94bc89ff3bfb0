// core/gpu/packed.cuh in NVIDIA's own instructions. It describes the functions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "core/floats.h"

namespace ngramops::detail::cuda {

template <class T>
__device__ __forceinline__ uint32_t packed_max(uint32_t a, uint32_t b) {
  uint32_t larger;
  if constexpr (sizeof(T) == 4) {
    asm("max.NaN.f32 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else if constexpr (T::kDType == DType::kFloat16) {
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  }
  return larger;
}

#define NGRAMOPS_COMPARISON(name, intrinsic)                                              \
  template <class T>                                                                      \
  __device__ __forceinline__ uint32_t name(uint32_t a, uint32_t b) {                      \
    using Pair = std::conditional_t<std::is_same_v<T, Float16>, __half2, __nv_bfloat162>; \
    return intrinsic(reinterpret_cast<const Pair&>(a), reinterpret_cast<const Pair&>(b)); \
  }
NGRAMOPS_COMPARISON(packed_not_below, __hgeu2_mask)
NGRAMOPS_COMPARISON(packed_not_above, __hleu2_mask)
NGRAMOPS_COMPARISON(packed_at_least, __hge2_mask)
NGRAMOPS_COMPARISON(packed_equal, __heq2_mask)
#undef NGRAMOPS_COMPARISON

/// This GPU adds floats twice as fast as it compares them, and the NaNs that it makes have no sign.
__device__ __forceinline__ uint32_t shift_in_sign(uint32_t bits, float x) {
  return __funnelshift_l(bit_cast<uint32_t>(x), bits, 1);
}

template <class T>
__device__ __forceinline__ T round_upward(float x) {
  if constexpr (std::is_same_v<T, Float16>) return {__half_as_ushort(__float2half_ru(x))};
  return {__bfloat16_as_ushort(__float2bfloat16_ru(x))};
}

template <class T>
__device__ __forceinline__ T round_downward(float x) {
  if constexpr (std::is_same_v<T, Float16>) return {__half_as_ushort(__float2half_rd(x))};
  return {__bfloat16_as_ushort(__float2bfloat16_rd(x))};
}

}  // namespace ngramops::detail::cuda
