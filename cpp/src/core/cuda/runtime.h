// Everything the library asks of the CUDA runtime, behind declarations that need no CUDA header.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "ngramops/tensor.h"

namespace ngramops::detail::cuda {

inline constexpr int kMaxCluster = 8;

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
};

struct Geometry {
  int64_t blocks;  ///< A multiple of `cluster`.
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
};

/// Throws, saying how to get a CUDA build, unless this is one.
void require_support(const char* op);

/// Throws unless that GPU exists.
void require_device(const char* op, int device);

int current_device(const char* op);

DeviceFacts device_facts(Stream stream);

bool is_capturing(Stream stream);

/// Launches a kernel that takes one struct. `configured` has a bit for each device on which the
/// kernel's shared-memory limit has been raised. Kernels use `launch` of launch.cuh.
void launch_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                   std::atomic<uint64_t>& configured);

/// Waits for the stream, then copies to the host.
void download(Stream stream, const void* source, void* target, size_t bytes);

/// A new device copy that every stream can read once this returns. `release` frees it.
void* upload(const char* op, int device, const void* source, size_t bytes);
void release(int device, void* copy) noexcept;

/// The device's address for pinned host memory; null for pageable memory.
const void* map_pinned(Stream stream, const void* host);

/// Stream-ordered memory, for the results of callers whose framework cannot allocate.
void* allocate_async(Stream stream, size_t bytes);
void release_async(Stream stream, void* memory) noexcept;

/// Makes later work on `stream` wait for what `producer` has been given so far.
void wait_for(Stream stream, void* producer);

}  // namespace ngramops::detail::cuda
