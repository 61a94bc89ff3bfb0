// The CUDA side of core/for_each.h: one thread an item, or one block.
#pragma once

#include "core/for_each.h"
#include "core/gpu/block_team.cuh"
#include "core/gpu/launch.cuh"

namespace ngramops::detail {

inline constexpr int kForEachThreads = 256;

template <class Body>
__global__ void for_each_kernel(const __grid_constant__ ForEach<Body> args) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  cuda::pdl_wait_and_trigger();
  if (i < args.count) args.body(i);
}

template <class Body>
__global__ void for_each_team_kernel(const __grid_constant__ Body body) {
  cuda::pdl_wait_and_trigger();
  body.template run<cuda::BlockTeam>(blockIdx.x);
}

template <class Body>
void run_cuda(const ForEach<Body>& args, cuda::Stream stream) {
  const int64_t blocks = ceil_div<int64_t>(args.count, kForEachThreads);
  cuda::launch<for_each_kernel<Body>>(stream, {blocks, kForEachThreads}, args);
}

template <class Body>
void run_cuda(const ForEachTeam<Body>& args, cuda::Stream stream) {
  cuda::launch<for_each_team_kernel<Body>>(stream, {args.count, kForEachThreads}, args.body);
}

}  // namespace ngramops::detail
