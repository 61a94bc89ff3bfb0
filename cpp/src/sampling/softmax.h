// Log-probabilities, from a row's integer weights.
#pragma once

#include "sampling/logarithm.h"
#include "selection/weights.h"

namespace ngramops::detail {

/// Binning::factor at a temperature above 0.
NGRAMOPS_HOST_DEVICE float factor_at(float temperature) {
  return min_of(kLog2E / temperature, 3e38f);
}

NGRAMOPS_HOST_DEVICE float ratio_of(Weight a, Weight b) {
  return static_cast<float>(a) / static_cast<float>(b);
}

struct Softmax {
  float best;  ///< The row's maximum, or NaN if it holds one.
  float temperature;
  float total_in_best;  ///< The weight of all its tokens, in units of the best one's.

  NGRAMOPS_HOST_DEVICE bool has_tokens() const { return best > -kInfinity; }

  NGRAMOPS_HOST_DEVICE float log_prob(float value) const {
    const double gap = value == best ? 0 : static_cast<double>(value) - best;
    return static_cast<float>(gap / temperature - natural_log(total_in_best));
  }
};

}  // namespace ngramops::detail
