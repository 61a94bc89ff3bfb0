// What lets one rule compile for the host, for each SIMD level and for the device.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/gpu/intrinsics.h"

// Always inlined: a copy emitted by an AVX-512 file could otherwise be linked into baseline code.
#ifdef NGRAMOPS_GPU_COMPILER
#define NGRAMOPS_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define NGRAMOPS_HOST_DEVICE [[gnu::always_inline]] inline
#endif

// For what runs only after a mistake, and should cost its caller no registers.
#ifdef NGRAMOPS_GPU_COMPILER
#define NGRAMOPS_COLD __host__ __device__ __noinline__
#else
#define NGRAMOPS_COLD [[gnu::cold]]
#endif

// For templates over a team, of which a CUDA file instantiates only the device form.
#ifdef NGRAMOPS_GPU_COMPILER
#define NGRAMOPS_TEAM __device__ __forceinline__
#define NGRAMOPS_TEAM_SHARED __shared__
#else
#define NGRAMOPS_TEAM inline
#define NGRAMOPS_TEAM_SHARED
#endif

#ifdef NGRAMOPS_ON_DEVICE
#define NGRAMOPS_UNROLL _Pragma("unroll")
#define NGRAMOPS_UNROLL_8 _Pragma("unroll 8")
#define NGRAMOPS_NO_UNROLL _Pragma("unroll 1")
#else
#define NGRAMOPS_UNROLL
#define NGRAMOPS_UNROLL_8
#define NGRAMOPS_NO_UNROLL
#endif

namespace ngramops::detail {

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kNaN = __builtin_nanf("");

template <class To, class From>
NGRAMOPS_HOST_DEVICE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
NGRAMOPS_HOST_DEVICE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

template <class T>
NGRAMOPS_HOST_DEVICE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}

/// NaN passes through.
template <class T>
NGRAMOPS_HOST_DEVICE constexpr T clamp_to(T value, T low, T high) {
  return min_of(max_of(value, low), high);
}

template <class T>
NGRAMOPS_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
NGRAMOPS_HOST_DEVICE constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

/// The number of bits needed to write `value`.
NGRAMOPS_HOST_DEVICE int bit_width(uint64_t value) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(value);
#else
  return value == 0 ? 0 : 64 - __builtin_clzll(value);
#endif
}

/// Its index. `bits` must not be 0.
NGRAMOPS_HOST_DEVICE int lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __ffs(bits) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

NGRAMOPS_HOST_DEVICE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

NGRAMOPS_HOST_DEVICE uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef NGRAMOPS_ON_DEVICE
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
#endif
}

/// Asks the cache (on a GPU, L2) for the line at `address`.
NGRAMOPS_HOST_DEVICE void prefetch([[maybe_unused]] const void* address) {
#if NGRAMOPS_PTX
  cuda::prefetch_line(address);
#elif !defined(NGRAMOPS_ON_DEVICE)
  __builtin_prefetch(address);
#endif
}

/// `N` elements that move as one aligned access.
template <class T, int N = 16 / sizeof(T)>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  static constexpr int kSize = N;
  T at[N];
};

#ifdef NGRAMOPS_GPU_COMPILER
/// A type that the compiler moves whole, where it would split a struct into its members.
template <int Bytes>
using MemoryWord = std::conditional_t<
    (Bytes >= 16), cuda::Bytes16,
    std::conditional_t<Bytes == 8, cuda::Bytes8,
                       std::conditional_t<Bytes == 4, uint32_t,
                                          std::conditional_t<Bytes == 2, uint16_t, uint8_t>>>>;

/// `source` and `target` must be aligned like the pack.
template <class T, int N = 16 / sizeof(T)>
__device__ __forceinline__ Pack<T, N> load_pack(const T* source) {
  using Word = MemoryWord<N * sizeof(T)>;
  Pack<Word, N * sizeof(T) / sizeof(Word)> words;
#pragma unroll
  for (int i = 0; i < words.kSize; ++i) words.at[i] = reinterpret_cast<const Word*>(source)[i];
  return bit_cast<Pack<T, N>>(words);
}

template <class T, int N>
__device__ __forceinline__ void store_pack(T* target, const Pack<T, N>& pack) {
  using Word = MemoryWord<N * sizeof(T)>;
  const auto words = bit_cast<Pack<Word, N * sizeof(T) / sizeof(Word)>>(pack);
#pragma unroll
  for (int i = 0; i < words.kSize; ++i) reinterpret_cast<Word*>(target)[i] = words.at[i];
}
#endif

/// How many elements lie between the last 16-byte boundary and `pointer`.
template <class T>
NGRAMOPS_HOST_DEVICE int misalignment(const T* pointer) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(pointer) % 16 / sizeof(T));
}

}  // namespace ngramops::detail
