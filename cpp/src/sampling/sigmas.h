// Top-n-sigma. The tokens near the best one are the first few, so it is a top-k with a counted k.
#pragma once

#include "core/cpu/simd.h"
#include "selection/cpu/row_values.h"
#include "selection/sort_keys.h"

namespace ngramops::detail {

/// A power of two that takes `range` to below 2^20, and as near to that as a float can.
NGRAMOPS_HOST_DEVICE float scale_for_range(double range) {
  const int exponent = static_cast<int>(bit_cast<uint64_t>(range) >> 52) - 1023;
  return bit_cast<float>(static_cast<uint32_t>(127 + min_of(19 - exponent, 126)) << 23);
}

/// Of a row's finite values, which are from `worst` to `best`. Each is rounded to a millionth of
/// that range, so that the sums are integers, and the same in any order.
template <class Values>
NGRAMOPS_TEAM double standard_deviation(const Values& values, float best, float worst) {
  const float scale = scale_for_range(static_cast<double>(best) - worst), top = best * scale;
  uint32_t count = 0;
  uint64_t sum = 0, squares = 0;
  values.for_each(worst, [&](float value, uint32_t) {
    const bool finite = value >= worst;
    const uint32_t gap = static_cast<int32_t>(top - (finite ? value : best) * scale + 0.5f);
    count += finite, sum += gap, squares += uint64_t{gap} * gap;
  });
  const auto size = static_cast<double>(values.sum(count));
  const double mean = static_cast<double>(values.sum(sum)) / size;
  const double variance = static_cast<double>(values.sum(squares)) / size - mean * mean;
  return __builtin_sqrt(max_of(variance, 0.0)) / scale;
}

/// How many values lie within that many deviations of the best; or 0, if that leaves none out.
template <class Values>
NGRAMOPS_TEAM int32_t count_within_sigmas(const Values& values, float sigmas) {
  uint32_t first_key = key_of(-kInfinity), last_key = 0;
  values.for_each(-kInfinity, [&](float value, uint32_t) {
    const uint32_t key = key_or_nan(value);
    first_key = min_of(first_key, key), last_key = max_of(last_key, value > -kInfinity ? key : 0);
  });
  const float best = value_of_key<float>(static_cast<uint32_t>(values.min(first_key)));
  const float worst = value_of_key<float>(~static_cast<uint32_t>(values.min(~last_key)));
  if (!(best > worst)) return 0;
  const double bound =
      best == kInfinity ? best : best - sigmas * standard_deviation(values, best, worst);
  if (bound <= worst) return 0;
  const KeyCodec<float> codec(1, false);
  const float least = codec.value(codec.last_at_least(bound));
  uint32_t count = 0;
  values.for_each(least, [&](float value, uint32_t) { count += value >= least; });
  return static_cast<int32_t>(values.sum(count));
}

template <SimdLevel Level>
struct SigmaKernels {
  static int32_t count_within(const float* values, uint32_t width, float sigmas);
};

}  // namespace ngramops::detail
