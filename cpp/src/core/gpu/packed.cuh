// Operations on the floats of type `T` in a 32-bit word: two of 16 bits, or one float32.
#pragma once

#include "core/floats.h"

#ifdef NGRAMOPS_PORTABLE
namespace ngramops::detail::cuda {

/// Packs `op(a, b)` of each pair of floats.
template <class T, class Op>
__device__ __forceinline__ uint32_t for_each_packed(uint32_t a, uint32_t b, const Op& op) {
  uint32_t results = 0;
#pragma unroll
  for (int shift = 0; shift < 32; shift += 8 * sizeof(T)) {
    const auto result = op(to_float(from_bits<T>(a >> shift)), to_float(from_bits<T>(b >> shift)));
    results |= uint32_t{static_cast<BitsOf<T>>(result)} << shift;
  }
  return results;
}

/// NaN if either is.
template <class T>
__device__ __forceinline__ uint32_t packed_max(uint32_t a, uint32_t b) {
  const uint32_t takes_a =
      for_each_packed<T>(a, b, [](float x, float y) { return -(x >= y || x != x); });
  return (a & takes_a) | (b & ~takes_a);
}

// A comparison fills each half with its outcome.
#define NGRAMOPS_COMPARISON(name, outcome)                                        \
  template <class T>                                                              \
  __device__ __forceinline__ uint32_t name(uint32_t a, uint32_t b) {              \
    return for_each_packed<T>(a, b, [](float x, float y) { return -(outcome); }); \
  }
NGRAMOPS_COMPARISON(packed_not_below, !(x < y))
NGRAMOPS_COMPARISON(packed_not_above, !(x > y))
NGRAMOPS_COMPARISON(packed_at_least, x >= y)
NGRAMOPS_COMPARISON(packed_equal, x == y)
#undef NGRAMOPS_COMPARISON

/// Each half of the result is filled with the top bit of one byte: of bytes 0 and 1, or 2 and 3.
__device__ __forceinline__ uint32_t low_byte_signs(uint32_t x) {
  return (x & 0x80 ? 0xffff : 0) | (x & 0x8000 ? 0xffff0000 : 0);
}
__device__ __forceinline__ uint32_t high_byte_signs(uint32_t x) { return low_byte_signs(x >> 16); }

/// `bits * 2`, plus 1 if `x` is below 0. `x` is the difference of two floats.
__device__ __forceinline__ uint32_t shift_in_sign(uint32_t bits, float x) {
  return bits << 1 | (x < 0);
}

/// To a 16-bit type.
template <class T>
__device__ __forceinline__ T round_upward(float x) {
  const T nearest = from_float<T>(x);
  return to_float(nearest) < x ? from_bits<T>(nearest.bits + (x < 0 ? -1 : 1)) : nearest;
}

template <class T>
__device__ __forceinline__ T round_downward(float x) {
  return from_bits<T>(round_upward<T>(-x).bits ^ kSignBit<T>);
}

}  // namespace ngramops::detail::cuda
#else
#include "core/gpu/nvidia/packed.cuh"
#endif
