// A row that may be sampled several times. gpu/row_passes.cuh is the same for a cluster.
#pragma once

#include "sampling/cpu/sample.h"
#include "sampling/drafts/proposal.h"
#include "selection/cpu/row_values.h"

namespace ngramops::detail {

struct CpuPasses {
  CpuRow* row = nullptr;
  const void* logits = nullptr;

  /// One run of the sampling machine.
  SampleResult pass(const RowParams& params) const { return sample_row(*row, logits, params); }
  int32_t count_within(float sigmas) const { return count_within_sigmas(*row, logits, sigmas); }

  /// It follows a pass for Goal::kKeptSet, which gave `kept`.
  KeptTokens<CpuValues> kept_tokens(const SampleResult& kept, const RowParams& params) const {
    return {{row->values(), row->width()}, kept, params};
  }
};

}  // namespace ngramops::detail
