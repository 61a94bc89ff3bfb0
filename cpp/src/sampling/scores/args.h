// The checked arguments of `score_tokens`.
#pragma once

#include "core/gpu/runtime.h"
#include "sampling/params.h"
#include "sampling/scores/outputs.h"

namespace ngramops::detail {

/// It is also the rule for `check_values`.
struct ScoreArgs {
  /// In one row. The rank of each may take a pass over the row.
  static constexpr int64_t kMaxTokens = 1024;

  Matrix in, tokens;
  Floats temperatures;
  ScoreOutputs out{};
  Floats entropy{};
  FaultLog log{};

  NGRAMOPS_HOST_DEVICE float temperature(int64_t b) const {
    const float given = clamp_to(temperatures[b], 0.0f, FilterArgs::kMaxTemperature);
    return given == 0 ? 1 : given;
  }

  /// Negative if there is none to score.
  NGRAMOPS_HOST_DEVICE int32_t token(int64_t b, int64_t column) const {
    const int64_t given = tokens.ids(b)[column];
    return given < in.width ? as_token(given) : -1;
  }

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t b) const {
    Fault found;
    found.require_real("temperature", b, temperatures[b], 0, FilterArgs::kMaxTemperature);
    for (int64_t i = Team::rank(); i < tokens.width; i += Team::size())
      found.require_index("tokens", b, tokens.ids(b)[i], INT64_MIN, in.width - 1);
    return found;
  }

  template <class Team>
  NGRAMOPS_TEAM void store_nothing(int64_t b, float best) const {
    out.store_nothing<Team>(b, best);
    if (Team::rank() == 0) entropy.set(b, from_float<float>(kNaN));
  }
};

void run_cpu(const ScoreArgs& args);
void run_cuda(const ScoreArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail
