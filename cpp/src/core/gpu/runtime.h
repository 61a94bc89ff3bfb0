// Everything the library asks of the CUDA runtime, behind declarations that need no CUDA header.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/checks/faults.h"
#include "core/gpu/target.h"
#include "ngramops/tensor.h"

namespace ngramops::detail::cuda {

inline constexpr int kClusterSizes = 3, kMaxCluster = 1 << kClusterSizes;

inline constexpr int kMaxDevices = 64;

/// Where a call's work goes, and the name under which it reports failures.
struct Stream {
  const char* op;
  int device;
  void* handle;
};

struct DeviceFacts {
  int multiprocessors;
  int shared_bytes;  ///< Of one multiprocessor.
  int max_cluster;   ///< Blocks in a cluster; 1 before Hopper.
  bool dependent_launch;
  bool has_paired_kernels = true;  ///< kHasPairedKernels, of the code that this GPU runs.
  /// How many clusters of 2, 4 and 8 blocks run at once, if each block fills a multiprocessor. A
  /// cluster stays within one GPC, so some multiprocessors are left over.
  int resident_clusters[kClusterSizes] = {};

  /// The largest size at which that many such clusters take one wave.
  constexpr int cluster_for(int64_t count) const {
    int doublings = 0;
    while (2 << doublings <= max_cluster && count <= resident_clusters[doublings]) ++doublings;
    return 1 << doublings;
  }
};

struct Geometry {
  int64_t blocks;  ///< A multiple of `cluster`.
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
};

/// Opens every call on a GPU. Throws the fault that a kernel there has reported, if any; or in a
/// CPU-only build, an error that says how to get a CUDA one.
void begin_call(const char* op, int device);

/// Where the stream's kernels report faults.
FaultLog fault_log(Stream stream);

/// Waits for the stream, and throws the fault that has been reported, if any.
void await_fault(Stream stream);

/// Throws unless that GPU exists.
void require_device(const char* op, int device);

int current_device(const char* op);

/// An empty kernel, compiled for the same architectures as all the others.
const void* probe_kernel();

DeviceFacts device_facts(Stream stream);

bool is_capturing(Stream stream);

/// What one kernel's launches leave for the next.
struct KernelState {
  /// A bit for each device with a raised shared-memory limit.
  std::atomic<uint64_t> configured = 0;
  std::atomic<void*> handle = nullptr;  ///< The driver's, for all devices.
};

/// Launches a kernel that takes one struct. Kernels use `launch` of launch.cuh.
void launch_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                   KernelState& state);

/// The device's address for pinned host memory; null for pageable memory.
const void* map_pinned(Stream stream, const void* host);

/// Makes later work on `stream` wait for what `producer` has been given so far.
void wait_for(Stream stream, void* producer);

}  // namespace ngramops::detail::cuda
