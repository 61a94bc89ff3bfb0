// A logarithm made of basic operations, so that it has the same bits on every device.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

/// Of a positive number, within 1e-13.
NGRAMOPS_HOST_DEVICE double natural_log(double x) {
  if (x == kInfinity) return x;
  constexpr int64_t kRootOfHalf = 0x3fe6a09e667f3bcd;
  const int64_t exponent = (bit_cast<int64_t>(x) - kRootOfHalf) >> 52;
  const auto reduced = bit_cast<double>(bit_cast<int64_t>(x) - exponent * (int64_t{1} << 52));
  const double s = (reduced - 1) / (reduced + 1);
  double series = 0;  // Of atanh(s) / s.
  NGRAMOPS_UNROLL
  for (int power = 15; power > 0; power -= 2) series = series * (s * s) + 1.0 / power;
  return 2 * s * series + static_cast<double>(exponent) * 0.6931471805599453;
}

}  // namespace ngramops::detail
