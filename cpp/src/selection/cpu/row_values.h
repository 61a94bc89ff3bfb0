// Plain passes over a row, for the rules that need more than a search. ClusterValues is the same
// for a GPU, where all the cluster's threads make each call.
#pragma once

#include "selection/sort_keys.h"

namespace ngramops::detail {

struct CpuValues {
  using WholeRow = CpuValues;  ///< The type whose threads share a whole row.

  const float* values;
  uint32_t width;

  /// Of the threads.
  static constexpr int size() { return 1; }
  static constexpr int rank() { return 0; }

  /// Calls `visit(value, token)` for this thread's elements that reach `least`, and for others.
  /// Those may be -inf, and outside the row.
  template <class Visit>
  NGRAMOPS_HOST_DEVICE void for_each(float least, const Visit& visit) const {
    constexpr int64_t kRun = 64;  // It is tested in vectors.
    for (int64_t first = 0; first < width; first += kRun) {
      const int64_t end = min_of<int64_t>(first + kRun, width);
      int32_t reaching = least == -kInfinity || end - first < kRun;
      if (!reaching) {
        for (int64_t i = 0; i < kRun; ++i) reaching += !(values[first + i] < least);
      }
      for (int64_t i = first; reaching && i < end; ++i) visit(values[i], static_cast<uint32_t>(i));
    }
  }

  /// A hint, for every thread, of other memory that they will read.
  NGRAMOPS_HOST_DEVICE static void prefetch(const void*, uint32_t) {}

  /// Over the threads.
  NGRAMOPS_HOST_DEVICE static uint64_t min(uint64_t own) { return own; }
  NGRAMOPS_HOST_DEVICE static uint64_t sum(uint64_t own) { return own; }
  NGRAMOPS_HOST_DEVICE static SumAndKey sum_and_least(SumAndKey own) { return own; }
};

}  // namespace ngramops::detail
