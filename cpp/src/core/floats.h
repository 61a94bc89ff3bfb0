// The 16-bit float types. Host conversions have no branches, so that loops over them vectorise.
#pragma once

#include <type_traits>

#include "core/portable.h"
#include "core/type_list.h"

namespace ngramops::detail {

struct Float16 {
  static constexpr DType kDType = DType::kFloat16;
  uint16_t bits;
};

struct BFloat16 {
  static constexpr DType kDType = DType::kBFloat16;
  uint16_t bits;
};

/// The unsigned integer as wide as `T`.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;

template <class T>
inline constexpr uint32_t kSignBit = 1u << (8 * sizeof(T) - 1);

template <class T>
inline constexpr uint32_t kInfinityBits = std::is_same_v<T, float>     ? 0x7f800000
                                          : std::is_same_v<T, Float16> ? 0x7c00
                                                                       : 0x7f80;

template <class T>
NGRAMOPS_HOST_DEVICE T from_bits(uint32_t bits) {
  return bit_cast<T>(static_cast<BitsOf<T>>(bits));
}

template <class T>
NGRAMOPS_HOST_DEVICE T negative_infinity() {
  return from_bits<T>(kSignBit<T> | kInfinityBits<T>);
}

NGRAMOPS_HOST_DEVICE float to_float(float x) { return x; }

NGRAMOPS_HOST_DEVICE float to_float(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }

NGRAMOPS_HOST_DEVICE float to_float(Float16 x) {
#if NGRAMOPS_PTX
  return cuda::float_from_half(x.bits);
#else
  const uint32_t magnitude = x.bits & 0x7fffu;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  const auto tiny = bit_cast<uint32_t>(static_cast<float>(int32_t(magnitude)) * 0x1p-24f);
  return bit_cast<float>((magnitude < 0x400 ? tiny : normal) | (x.bits & 0x8000u) << 16);
#endif
}

/// Rounds to nearest even, overflowing to infinity. Every NaN becomes the one that CUDA makes.
template <class T>
NGRAMOPS_HOST_DEVICE T from_float(float x) {
  if constexpr (std::is_same_v<T, float>) {
    return x != x ? bit_cast<float>(0x7fffffffu) : x;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#if NGRAMOPS_PTX >= 800
    return {cuda::round_to_bfloat16(x)};
#else
    const auto bits = bit_cast<uint32_t>(x);
    return from_bits<T>(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
  } else {
#if NGRAMOPS_PTX
    return {cuda::round_to_half(x)};
#else
    const auto bits = bit_cast<uint32_t>(x);
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Adding 0.5 leaves the float16 subnormal, rounded, in the low bits.
    const uint32_t tiny = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - (126u << 23);
    const uint32_t rounded = magnitude < (113u << 23) ? tiny : min_of(normal, 0x7c00u);
    return from_bits<T>(magnitude > 0x7f800000 ? 0x7fff : rounded | (bits >> 16 & 0x8000));
#endif
  }
}

using FloatTypes = TypeList<float, Float16, BFloat16>;

}  // namespace ngramops::detail
