// What is being compiled, and for which kind of GPU.
//
// NGRAMOPS_HIP selects AMD's runtime. NGRAMOPS_PORTABLE, which comes with it, selects kernels with
// no inline PTX and no clusters, that fit 64 KiB of shared memory. Those also build with nvcc.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define NGRAMOPS_GPU_COMPILER
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define NGRAMOPS_ON_DEVICE
#endif

/// The architecture whose PTX may be written, as in `__CUDA_ARCH__`, or 0.
#if defined(__CUDA_ARCH__) && !defined(NGRAMOPS_PORTABLE)
#define NGRAMOPS_PTX __CUDA_ARCH__
#else
#define NGRAMOPS_PTX 0
#endif

#ifdef __HIP__
#include <hip/hip_runtime.h>
// HIP reads the second bound as wavefronts. With fewer than 3, a kernel and the functions that it
// calls may together take more registers than a block of 512 threads can have.
#undef __launch_bounds__
#define __launch_bounds__(threads, ...) \
  __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(3)))
#undef __noinline__  // Older headers define it as nothing, which makes the kernels huge.
#undef __grid_constant__
#define __grid_constant__
#endif

/// Declares a variable in shared memory. Its initialisers are not run. Its alignment is that of
/// the widest load, so that what nvcc makes of its members does not depend on its neighbours.
#ifdef __HIP__
#define NGRAMOPS_SHARED(Type, name)                         \
  alignas(Type) __shared__ char name##_bytes[sizeof(Type)]; \
  auto& name = *reinterpret_cast<Type*>(name##_bytes)
#else
#define NGRAMOPS_SHARED(Type, name) alignas(16) __shared__ Type name
#endif

namespace ngramops::detail::cuda {

#ifdef NGRAMOPS_PORTABLE
inline constexpr bool kPortable = true;
#else
inline constexpr bool kPortable = false;
#endif

/// From this architecture on, a multiprocessor has 100 KB of shared memory. So code for it leaves
/// out the kernels that need room for two large blocks.
inline constexpr int kFirstSmallArchitecture = 120;
inline constexpr bool kHasPairedKernels = NGRAMOPS_PTX < 10 * kFirstSmallArchitecture;

/// Of a block, static and dynamic together, in a portable build.
inline constexpr int kPortableSharedBytes = 64 * 1024;

}  // namespace ngramops::detail::cuda
