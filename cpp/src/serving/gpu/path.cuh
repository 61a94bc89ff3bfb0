// Where a cluster is on a request's path through its drafts.
#pragma once

#include "serving/gpu/step_row.cuh"
#include "serving/verify.h"

namespace ngramops::detail {
namespace {

struct PathMemory {
  int32_t request, node, depth;

  __device__ static PathMemory& get() {
    NGRAMOPS_SHARED(PathMemory, memory);
    return memory;
  }
};

/// For one thread.
__device__ void point_at(const SamplerVerifyArgs& args, int32_t b, int32_t node, int32_t depth) {
  PathMemory::get() = {b, node, depth};
  if (node < 0) return;
  StepMemory::get().mask_row = args.mask_row(b, node);
  StepMemory::get().output_row = args.output_row(b, depth);
  PassMemory::get().logits = args.drafts.logits_of(b, node);
}

}  // namespace
}  // namespace ngramops::detail
