// A way round the histogram, which is most of a row's time on the CPU. It changes no result.
#pragma once

#include <optional>

#include "sampling/params.h"
#include "selection/cpu/row.h"

namespace ngramops::detail {

inline bool may_draw_by_estimate(const RowParams& params) {
  return params.is_top_p_only() && !params.probabilities;
}

/// The token that SamplingStateMachine would draw, if it is one of the first few and the first
/// pass's estimate of the row's weight leaves no doubt about which.
std::optional<SampleResult> draw_by_estimate(CpuRow& row, const RowParams& params, float best);

}  // namespace ngramops::detail
