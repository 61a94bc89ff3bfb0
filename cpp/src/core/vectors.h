// Float vectors of the level that a `*_simd.cpp` file is being compiled for.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/floats.h"
#include "core/simd.h"

namespace ngramops::detail {
namespace {  // Each level has its own.

constexpr int kLanes = kVectorBytes / sizeof(float);

using FloatVector [[gnu::vector_size(kVectorBytes)]] = float;

inline FloatVector splat(float value) { return value - FloatVector{}; }

inline FloatVector load_vector(const float* source) {
  FloatVector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

inline void store_vector(float* target, FloatVector vector) {
  __builtin_memcpy(target, &vector, sizeof vector);
}

/// `b` where either is NaN.
inline FloatVector greater_of(FloatVector a, FloatVector b) { return a > b ? a : b; }

// Comparisons that give one bit a lane.
#if NGRAMOPS_SIMD_LEVEL == 2
inline uint32_t lanes_not_below(FloatVector a, FloatVector b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ);
}
inline uint32_t lanes_unordered(FloatVector a, FloatVector b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
}
#else
template <class Mask>
uint32_t bits_of_mask(Mask mask) {
#if NGRAMOPS_SIMD_LEVEL == 1
  return _mm256_movemask_ps(reinterpret_cast<__m256>(mask));
#elif defined(__x86_64__)
  return _mm_movemask_ps(reinterpret_cast<__m128>(mask));
#else
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
}
inline uint32_t lanes_not_below(FloatVector a, FloatVector b) { return bits_of_mask(~(a < b)); }
inline uint32_t lanes_unordered(FloatVector a, FloatVector b) {
  return bits_of_mask((a != a) | (b != b));
}
#endif

/// `to_float` of each. The compiler does not find the float16 instructions by itself.
template <class T>
void widen_all(const T* __restrict source, int64_t count, float* __restrict target) {
  int64_t i = 0;
#if NGRAMOPS_SIMD_LEVEL > 0
  for (; std::is_same_v<T, Float16> && i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i));
    _mm256_storeu_ps(target + i, _mm256_cvtph_ps(halves));
  }
#endif
  for (; i < count; ++i) target[i] = to_float(source[i]);
}

}  // namespace
}  // namespace ngramops::detail
