// Ways round the histogram of a whole row, which is most of its time on the CPU. They start from
// bounds on the row's weight, and change no result: if the bounds draw different tokens, they give
// none.
#pragma once

#include <optional>

#include "sampling/cpu/estimate_simd.h"
#include "sampling/cpu/top_p_draw.h"

namespace ngramops::detail {

/// For logits that only top-p limits. It lasts until the thread makes another.
class RowEstimate {
 public:
  /// Takes the row through its first pass.
  RowEstimate(CpuRow& row, const void* logits, const RowParams& params);

  const RowStats& stats() const { return stats_; }
  /// Zeros if the row has no bounds.
  WeightRange total() const { return total_; }

  /// The token that SamplingStateMachine would draw, if the bounds leave no doubt about which.
  std::optional<SampleResult> draw();

 private:
  RowSummary weigh(float* maxima);
  std::optional<SampleResult> draw_from_first_few();
  std::optional<SampleResult> draw_from_head() const;

  CpuRow& row_;
  const RowParams& params_;
  Binning binning_;
  WeightRange total_{};
  RowHead head_{};
  RowStats stats_;
};

}  // namespace ngramops::detail
