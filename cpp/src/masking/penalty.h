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

}  // namespace ngramops::detail
