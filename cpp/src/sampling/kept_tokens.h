// The tokens that a row's filters keep, for the rules that weigh each one on its own.
#pragma once

#include "sampling/params.h"

namespace ngramops::detail {

/// `Values` is CpuValues or KeptValues.
template <class Values>
struct KeptTokens {
  /// `kept` is the result of Goal::kKeptSet with these parameters, and keeps some.
  NGRAMOPS_TEAM KeptTokens(const Values& row, const SampleResult& kept, const RowParams& params)
      : values(row),
        binning(Binning::around(kept.kept.best, params.factor, false)),
        least(kept.value),
        last_token(kept.token) {}

  /// Calls `visit(value, token)` for this thread's.
  template <class Visit>
  NGRAMOPS_TEAM void for_each(const Visit& visit) const {
    values.for_each(least, [&](float value, uint32_t token) {
      if ((value > least) | ((value == least) & (token <= last_token))) visit(value, token);
    });
  }

  NGRAMOPS_TEAM int32_t count() const {
    uint64_t own = 0;
    for_each([&](float, uint32_t) { ++own; });
    return static_cast<int32_t>(values.sum(own));
  }

  Values values;
  Binning binning;
  float least;  ///< The value of the last of them.
  uint32_t last_token;
};

}  // namespace ngramops::detail
