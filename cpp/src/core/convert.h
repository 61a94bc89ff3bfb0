// The float8 types, and `cast`'s rule for every pair of element types.
#pragma once

#include "core/floats.h"

namespace ngramops::detail {

struct Float8E4M3 {
  static constexpr DType kDType = DType::kFloat8E4M3;
  uint8_t bits;
};

struct Float8E5M2 {
  static constexpr DType kDType = DType::kFloat8E5M2;
  uint8_t bits;
};

/// A power of two, as microscaling formats store their scales.
struct Float8E8M0 {
  uint8_t bits;
};

NGRAMOPS_HOST_DEVICE float to_float(Float8E5M2 x) {
  return to_float(Float16{static_cast<uint16_t>(x.bits << 8)});
}

NGRAMOPS_HOST_DEVICE float to_float(Float8E4M3 x) {
#if NGRAMOPS_PTX >= 890
  return to_float(from_bits<Float16>(cuda::halves_from_e4m3(x.bits)));
#else
  // The same bits in a float16 are 2^8 times too small, subnormals included.
  const uint32_t magnitude = x.bits & 0x7fu;
  const uint32_t half = magnitude == 0x7f ? 0x7fff : magnitude << 7 | (x.bits & 0x80u) << 8;
  return to_float(from_bits<Float16>(half)) * 256.0f;
#endif
}

NGRAMOPS_HOST_DEVICE float to_float(Float8E8M0 x) {
  return x.bits == 0xff ? kNaN : bit_cast<float>(x.bits ? uint32_t{x.bits} << 23 : 1u << 22);
}

template <class Integer>
  requires std::is_integral_v<Integer>
NGRAMOPS_HOST_DEVICE float to_float(Integer x) {
  return static_cast<float>(x);
}

/// Nearest even, saturating at the code `Largest`. NaN gives 0x7f.
template <int MantissaBits, int Bias, uint32_t Largest>
NGRAMOPS_HOST_DEVICE uint8_t saturate_to_float8(float x) {
#if NGRAMOPS_PTX >= 890
  return static_cast<uint8_t>(MantissaBits == 3 ? cuda::round_to_e4m3(x) : cuda::round_to_e5m2(x));
#else
  constexpr int kDropped = 23 - MantissaBits;
  constexpr uint32_t kRebias = (127 - Bias) << 23;
  constexpr uint32_t kSubnormalGrid = (128 - Bias + kDropped) << 23;  // Its ulp is their step.
  const auto bits = bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7fffffff;
  const uint32_t normal =
      (magnitude - kRebias + (1u << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  const uint32_t tiny =
      bit_cast<uint32_t>(bit_cast<float>(magnitude) + bit_cast<float>(uint32_t{kSubnormalGrid})) -
      kSubnormalGrid;
  const uint32_t rounded = magnitude < kRebias + (1u << 23) ? tiny : min_of(normal, Largest);
  return static_cast<uint8_t>(magnitude > 0x7f800000 ? 0x7f : rounded | (bits >> 24 & 0x80));
#endif
}

/// Rounding to float32 first would round twice. Keeping a sticky last bit makes the second exact.
NGRAMOPS_HOST_DEVICE float round_to_odd(int64_t x) {
  const uint64_t magnitude = x < 0 ? 0 - static_cast<uint64_t>(x) : x;
  const int dropped = max_of(bit_width(magnitude) - 24, 0);
  const uint64_t head = magnitude >> dropped;
  const auto rounded = static_cast<float>((head | (head << dropped != magnitude)) << dropped);
  return x < 0 ? -rounded : rounded;
}

template <class To>
NGRAMOPS_HOST_DEVICE To saturate_to_integer(float x) {
  if constexpr (sizeof(To) == 1) {
#if NGRAMOPS_PTX
    return static_cast<To>(cuda::round_to_int8(x));
#else
    // Adding 1.5 * 2^23 leaves the nearest even integer in the low bits.
    const float bounded = x != x ? 0.0f : clamp_to(x, -128.0f, 127.0f);
    return static_cast<To>(bit_cast<uint32_t>(bounded + 0x1.8p23f));
#endif
  } else {
    constexpr float kRange = sizeof(To) == 4 ? 0x1p31f : 0x1p63f;
    constexpr To kLargest = static_cast<To>(~uint64_t{0} >> (65 - 8 * sizeof(To)));
    const auto inside = static_cast<To>(__builtin_fabsf(x) < kRange ? x : 0.0f);
    return x >= kRange ? kLargest : x <= -kRange ? -kLargest - 1 : inside;
  }
}

template <class To, class From>
NGRAMOPS_HOST_DEVICE To convert(From x) {
  if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
    if constexpr (sizeof(To) >= sizeof(From)) {
      return x;
    } else {
      constexpr From kLargest = (From{1} << (8 * sizeof(To) - 1)) - 1;
      return static_cast<To>(clamp_to<From>(x, -kLargest - 1, kLargest));
    }
  } else if constexpr (std::is_integral_v<From> && sizeof(From) > 1 &&
                       std::is_same_v<To, BFloat16>) {
    return from_float<To>(round_to_odd(x));
  } else {
    const float value = to_float(x);
    const bool infinite = __builtin_fabsf(value) == kInfinity;
    if constexpr (std::is_integral_v<To>) {
      return saturate_to_integer<To>(value);
    } else if constexpr (std::is_same_v<To, Float16>) {
      return from_float<To>(infinite ? value : clamp_to(value, -65504.0f, 65504.0f));
    } else if constexpr (std::is_same_v<To, Float8E4M3>) {
      return {saturate_to_float8<3, 7, 0x7e>(value)};
    } else if constexpr (std::is_same_v<To, Float8E5M2>) {
      return {static_cast<uint8_t>(saturate_to_float8<2, 15, 0x7b>(value) + infinite)};
    } else {
      return from_float<To>(value);
    }
  }
}

}  // namespace ngramops::detail
