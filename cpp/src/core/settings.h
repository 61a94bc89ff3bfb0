// The NGRAMOPS_* environment variables, read once.
#pragma once

#include "core/cpu/simd.h"
#include "ngramops/context.h"

namespace ngramops::detail {

struct Settings {
  ValueChecks value_checks;  ///< NGRAMOPS_CHECK
  int threads;               ///< NGRAMOPS_NUM_THREADS
  SimdLevel simd;            ///< NGRAMOPS_SIMD, capped at what the processor has
  int max_cluster;           ///< NGRAMOPS_MAX_CLUSTER; 1 is the path of cards without clusters
  bool dependent_launch;     ///< NGRAMOPS_PDL
};

inline constexpr int kMaxThreads = 1024;

const Settings& settings();

}  // namespace ngramops::detail
