// What the penalties do to the logit of a token that is in the history.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

inline constexpr float kLeastRepetition = 0x1p-126f;
inline constexpr float kLargestPenalty = 0x1.fffffep127f;

/// `count` is how often the token occurs in the output.
NGRAMOPS_HOST_DEVICE float penalize(float logit, uint32_t count, float repetition, float presence,
                                    float frequency) {
  // The sign is a coin toss, so it selects by bits: a branch would be mispredicted.
  const uint32_t positive = 0u - (logit > 0);
  logit = bit_cast<float>((bit_cast<uint32_t>(logit / repetition) & positive) |
                          (bit_cast<uint32_t>(logit * repetition) & ~positive));
  return count > 0 ? logit - (frequency * static_cast<float>(count) + presence) : logit;
}

/// DRY's `multiplier * base ** exponent`, by basic operations, for the same bits everywhere.
NGRAMOPS_HOST_DEVICE float repeat_penalty(float multiplier, float base, uint32_t exponent) {
  constexpr double kCeiling = 0x1p400;  // Times the least multiplier, it is above every float.
  double penalty = multiplier;
  for (double power = base; exponent != 0; exponent /= 2, power = min_of(power * power, kCeiling)) {
    if (exponent % 2) penalty = min_of(penalty * power, kCeiling);
  }
  return static_cast<float>(min_of<double>(penalty, kLargestPenalty));
}

/// A finite logit stays finite: `lowest` is the last value of its type.
NGRAMOPS_HOST_DEVICE float lower_by(float penalty, float logit, float lowest) {
  const float lowered = logit - penalty;
  return lowered < lowest ? min_of(logit, lowest) : lowered;
}

}  // namespace ngramops::detail
