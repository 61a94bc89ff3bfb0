// Float vectors of the level that a `*_simd.cpp` file is being compiled for.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/convert.h"
#include "core/cpu/simd.h"

// Before a loop in which no iteration depends on another.
#ifdef __clang__
#define NGRAMOPS_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define NGRAMOPS_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace ngramops::detail {
namespace {  // Each level has its own.

constexpr int kLanes = kVectorBytes / sizeof(float);

using FloatVector [[gnu::vector_size(kVectorBytes)]] = float;
using WordVector [[gnu::vector_size(kVectorBytes)]] = uint32_t;

inline FloatVector splat(float value) { return value - FloatVector{}; }

inline FloatVector load_vector(const float* source) {
  FloatVector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

inline void store_vector(float* target, FloatVector vector) {
  __builtin_memcpy(target, &vector, sizeof vector);
}

/// `b` where either is NaN. Beside a constant, GCC makes two instructions of the plain form.
inline FloatVector greater_of(FloatVector a, FloatVector b) {
#if NGRAMOPS_SIMD_LEVEL == 2
  return _mm512_maskz_max_ps(0xffff, a, b);
#elif NGRAMOPS_SIMD_LEVEL == 1
  return _mm256_max_ps(a, b);
#elif defined(__x86_64__)
  return _mm_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

inline float max_of_lanes(FloatVector vector) {
  float best = vector[0];
  for (int lane = 1; lane < kLanes; ++lane) best = max_of(best, vector[lane]);
  return best;
}

inline float sum_of_lanes(FloatVector vector) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += vector[lane];
  return sum;
}

/// For estimates only: it rounds once or twice, by level.
inline FloatVector multiply_add(FloatVector a, FloatVector b, FloatVector c) {
#if NGRAMOPS_SIMD_LEVEL == 2
  return _mm512_fmadd_ps(a, b, c);
#elif NGRAMOPS_SIMD_LEVEL == 1
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// Comparisons that give one bit a lane.
#if NGRAMOPS_SIMD_LEVEL == 2
using LaneMask = uint32_t;
inline uint32_t bits_of_mask(LaneMask mask) { return mask; }
inline uint32_t lanes_not_below(FloatVector a, FloatVector b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ);
}
inline LaneMask either_is_nan(FloatVector a, FloatVector b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
}
inline uint32_t nonzero_lanes(WordVector a) {
  return _mm512_test_epi32_mask(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(a));
}
#else
using LaneMask = decltype(FloatVector{} < FloatVector{});
inline uint32_t bits_of_mask(LaneMask mask) {
#if NGRAMOPS_SIMD_LEVEL == 1
  return _mm256_movemask_ps(reinterpret_cast<__m256>(mask));
#elif defined(__x86_64__)
  return _mm_movemask_ps(reinterpret_cast<__m128>(mask));
#elif defined(__aarch64__)
  return vaddvq_u32(reinterpret_cast<uint32x4_t>(mask) & uint32x4_t{1, 2, 4, 8});
#else
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
}
inline uint32_t lanes_not_below(FloatVector a, FloatVector b) {
#if NGRAMOPS_SIMD_LEVEL == 1
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_NLT_UQ));
#else
  return bits_of_mask(~(a < b));
#endif
}
inline LaneMask either_is_nan(FloatVector a, FloatVector b) {
#if NGRAMOPS_SIMD_LEVEL == 1
  return reinterpret_cast<LaneMask>(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#else
  return (a != a) | (b != b);
#endif
}
inline uint32_t nonzero_lanes(WordVector a) { return bits_of_mask(a != 0); }
#endif

#if NGRAMOPS_SIMD_LEVEL == 1
/// Each lane of the result is the table's lane of that index, modulo 8.
inline WordVector look_up(WordVector table, WordVector index) {
  return bit_cast<WordVector>(
      _mm256_permutevar8x32_epi32(bit_cast<__m256i>(table), bit_cast<__m256i>(index)));
}

/// The same, and quicker, for a table whose halves are equal.
inline WordVector look_up_among_four(WordVector table, WordVector index) {
  return bit_cast<WordVector>(
      _mm256_permutevar_ps(bit_cast<__m256>(table), bit_cast<__m256i>(index)));
}

/// For each 8-bit mask, the indices of its bits in order, 4 bits each.
constexpr auto kLanesOfMask = [] {
  Pack<uint32_t, 256> lanes{};
  for (uint32_t mask = 0; mask < 256; ++mask) {
    for (uint32_t lane = 8; lane-- > 0;)
      if (mask >> lane & 1) lanes.at[mask] = lanes.at[mask] << 4 | lane;
  }
  return lanes;
}();
#endif

#if NGRAMOPS_SIMD_LEVEL > 0
/// Stores a whole vector that starts with the lanes of the mask, and returns their number.
inline int store_lanes(float* target, FloatVector vector, uint32_t mask) {
#if NGRAMOPS_SIMD_LEVEL == 2
  store_vector(target, _mm512_mask_compress_ps(vector, static_cast<__mmask16>(mask), vector));
#else
  const WordVector lanes = kLanesOfMask.at[mask] >> WordVector{0, 4, 8, 12, 16, 20, 24, 28};
  store_vector(target, bit_cast<FloatVector>(look_up(bit_cast<WordVector>(vector), lanes)));
#endif
  return __builtin_popcount(mask);
}
#endif

// The compiler does not find the float16 instructions by itself.
#if NGRAMOPS_SIMD_LEVEL == 2
inline FloatVector load_halves(const Float16* source) {
  return _mm512_maskz_cvtph_ps(0xffff,
                               _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
}
inline void store_halves(Float16* target, FloatVector vector) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(target),
                      _mm512_maskz_cvtps_ph(0xffff, vector, _MM_FROUND_TO_NEAREST_INT));
}
#elif NGRAMOPS_SIMD_LEVEL == 1
inline FloatVector load_halves(const Float16* source) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
}
inline void store_halves(Float16* target, FloatVector vector) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(target),
                   _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__aarch64__)
inline FloatVector load_halves(const Float16* source) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(reinterpret_cast<const uint16_t*>(source))));
}
inline void store_halves(Float16* target, FloatVector vector) {
  vst1_u16(reinterpret_cast<uint16_t*>(target), vreinterpret_u16_f16(vcvt_f16_f32(vector)));
}
#endif

/// `convert<To>` of each.
template <class To, class From>
void convert_all(const From* source, int64_t count, To* target) {
  int64_t i = 0;
#if NGRAMOPS_SIMD_LEVEL > 0 || defined(__aarch64__)
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; i + kLanes <= count; i += kLanes) {
      const FloatVector x = load_halves(source + i);
      store_vector(target + i, x != x ? splat(from_float<float>(kNaN)) : x);
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; i + kLanes <= count; i += kLanes) {
      const FloatVector x = load_vector(source + i);
      store_halves(target + i, x);
      if (lanes_not_below(greater_of(x, -x), splat(65504.0f)) == 0) continue;
      for (int lane = 0; lane < kLanes; ++lane) target[i + lane] = convert<To>(source[i + lane]);
    }
  }
#endif
  NGRAMOPS_INDEPENDENT
  for (; i < count; ++i) target[i] = convert<To>(source[i]);
}

}  // namespace
}  // namespace ngramops::detail
