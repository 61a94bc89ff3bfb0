// A way round the histogram, which is most of a row's time on the CPU. It changes no result.
#pragma once

#include <optional>

#include "sampling/request.h"
#include "selection/cpu_row.h"

namespace ngramops::detail {

inline bool may_draw_by_estimate(const Request& request) {
  return request.goal == Goal::kToken && !request.probabilities && request.top_k == 0 &&
         request.min_p == 0 && request.u.units != Request::kNoDraw;
}

/// The token that Chooser would draw, if it is one of the first few and the survey's estimate of
/// the row's weight leaves no doubt about which.
std::optional<Choice> draw_by_estimate(CpuRow& row, const Request& request, float best);

}  // namespace ngramops::detail
