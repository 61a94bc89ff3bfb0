// What sampling asks of one row, and what comes back.
#pragma once

#include "selection/search.h"

namespace ngramops::detail {

enum class Goal : uint8_t { kKeptSet, kToken, kTokenAndLogProbs };

/// One row's parameters, in range. A `top_k` of 1 stands for every way of being greedy.
struct Request {
  static constexpr uint64_t kNoDraw = ~uint64_t{0};

  bool live;   ///< Otherwise the row is not read, and changes no state.
  bool valid;  ///< No parameter is NaN.
  bool probabilities;
  bool cuts;  ///< Top-p drops tokens before the draw.
  Goal goal;
  int32_t top_k;  ///< 0: all.
  float temperature, min_p;
  float factor;  ///< Scale::factor at that temperature.
  Fraction top_p;
  Fraction u;  ///< The draw's share of the kept weight; kNoDraw for a NaN.

  NGRAMOPS_HOST_DEVICE bool reads_row() const { return live && valid; }

  /// Just a token is wanted, and only top-p limits it.
  NGRAMOPS_HOST_DEVICE bool is_plain() const {
    return (goal == Goal::kToken) & (top_k == 0) & (min_p == 0) & (u.units != kNoDraw);
  }

  NGRAMOPS_HOST_DEVICE bool starts_with_top_k() const {
    return top_k > 0 && goal != Goal::kTokenAndLogProbs;
  }

  NGRAMOPS_HOST_DEVICE SurveyPlan survey_plan() const {
    const bool weighs_all = top_k == 0 && (cuts || (goal != Goal::kKeptSet && min_p == 0));
    return {probabilities,
            goal == Goal::kTokenAndLogProbs ? kLog2E
            : weighs_all                    ? factor
                                            : 0,
            top_k};
  }
};

struct Choice {
  int32_t token = -1;
  float value = 0;  ///< The token's.
  float log_prob = kNaN, kept_log_prob = kNaN;
  bool keeps_any = false;
  Rank last_kept = 0;  ///< Exact only for Goal::kKeptSet.
};

}  // namespace ngramops::detail
