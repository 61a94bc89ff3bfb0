// The CUDA side of core/for_each.h: one thread an item.
#pragma once

#include "core/cuda/launch.cuh"
#include "core/for_each.h"
#include "core/portable.h"

namespace ngramops::detail {

template <class Body>
__global__ void for_each_kernel(const __grid_constant__ ForEach<Body> args) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  cuda::take_turn();
  if (i < args.count) args.body(i);
}

template <class Body>
void run_cuda(const ForEach<Body>& args, cuda::Stream stream) {
  constexpr int kThreads = 256;
  cuda::launch<for_each_kernel<Body>>(stream, {ceil_div<int64_t>(args.count, kThreads), kThreads},
                                      args);
}

}  // namespace ngramops::detail
