// All that selection keeps from one phase to the next.
//
// It is in shared memory, and the phases that can repeat are not inlined, so that nothing stays in
// a register. It would be spilled, and after a row has streamed through the cache each spill costs
// a trip to L2: at batch 256, a few of them take a tenth of the time.
#pragma once

#include "selection/gpu/search/cluster_search.cuh"
#include "selection/gpu/stream/histogram.cuh"

namespace ngramops::detail {

/// A kernel's dynamic shared memory: this, then the chunk maxima and tags of ThreadSlice.
struct SelectionMemory {
  ClusterHistogram histogram;
  ClusterSearch search;
  /// What the blocks of a cluster tell each other after the first pass.
  struct alignas(16) Report {
    uint32_t best_key = ~0u, bound_key = 0;
    int32_t surplus = 0;
  } report;
  uint32_t cluster_best_key;
  Binning guessed_binning;
  GroupMaxima groups;
  bool has_histogram;  ///< The histogram is not clear.
  bool may_carry;      ///< The first pass adds enough logits to lose a carry.

  __device__ static SelectionMemory& get() { return *cuda::dynamic_shared<SelectionMemory>(); }
};

}  // namespace ngramops::detail
