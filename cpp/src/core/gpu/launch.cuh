// The one way to launch a kernel, and the device side of programmatic dependent launch.
#pragma once

#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {

/// Launches `Kernel(const __grid_constant__ Args)`. On Hopper the kernel may start before the one
/// ahead of it has finished, so it must call `pdl_wait` before it touches an argument.
template <auto Kernel, class Args>
void launch(Stream stream, const Geometry& geometry, const Args& args) {
  static_assert(std::is_same_v<decltype(Kernel), void (*)(Args)>);
  static KernelState state;
  launch_kernel(stream, reinterpret_cast<const void*>(Kernel), geometry, &args, state);
}

/// Returns once earlier work on the stream is complete and visible.
__device__ __forceinline__ void pdl_wait() {
#if NGRAMOPS_PTX >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel be scheduled. It still waits for all of this one before it reads.
__device__ __forceinline__ void pdl_trigger() {
#if NGRAMOPS_PTX >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The usual opening of a kernel. Triggering after the wait keeps at most one kernel queued ahead.
__device__ __forceinline__ void pdl_wait_and_trigger() {
  pdl_wait();
  pdl_trigger();
}

/// The kernel's dynamic shared memory.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __attribute__((aligned(16))) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

}  // namespace ngramops::detail::cuda
