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

/// Two warps share the work, so a barrier must follow.
__device__ void point_at(const SamplerVerifyArgs& args, int32_t b, int32_t node, int32_t depth) {
  if (threadIdx.x == kWarpSize) {
    PathMemory::get() = {b, node, depth};
    StepMemory::get().output_row = args.output_row(b, depth);
  } else if (threadIdx.x == 2 * kWarpSize && node >= 0) {
    StepMemory::get().mask_row = args.mask_row(b, node);
    PassMemory::get().logits = args.drafts.logits_of(b, node);
  }
}

}  // namespace
}  // namespace ngramops::detail
