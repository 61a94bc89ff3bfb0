// The parts of the runtime in which HIP differs from CUDA.
#include <set>

#include "core/gpu/checked.h"

namespace ngramops {
namespace detail::cuda {

DeviceGuard::DeviceGuard(Stream stream) {
  const int previous = current_device(stream.op);
  if (previous == stream.device) return;
  check(stream.op, hipSetDevice(stream.device));
  previous_ = previous;
}

DeviceGuard::~DeviceGuard() {
  if (previous_) static_cast<void>(hipSetDevice(static_cast<int>(*previous_)));
}

DeviceFacts query_device(Stream stream) {
  return {.multiprocessors = attribute(stream, hipDeviceAttributeMultiprocessorCount),
          .shared_bytes = kPortableSharedBytes,
          .max_cluster = 1,
          .dependent_launch = false};
}

void enqueue_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                    KernelState&) {
  if (geometry.blocks * geometry.threads > UINT32_MAX)
    fail(stream.op, "the input needs more threads than the 2^32 - 1 of a launch");
  void* parameters[] = {const_cast<void*>(args)};
  check(stream.op, hipLaunchKernel(kernel, dim3(geometry.blocks), dim3(geometry.threads),
                                   parameters, geometry.shared_bytes, handle_of(stream)));
}

const void* map_pinned(Stream stream, const void* host) {
  const DeviceGuard guard(stream);
  void* mapped = nullptr;
  if (hipHostGetDevicePointer(&mapped, const_cast<void*>(host), 0) == hipSuccess) return mapped;
  clear_last_error();
  return nullptr;
}

/// HIP 5.2 cannot tell when a graph is destroyed, so what one has captured is never freed.
bool retain_if_capturing(Stream stream, const std::shared_ptr<void>& kept) {
  if (!is_capturing(stream)) return false;
  static std::mutex mutex;
  static auto* captured = new std::set<std::shared_ptr<void>>;
  const std::lock_guard lock(mutex);
  captured->insert(kept);
  return true;
}

std::optional<uint64_t> eager_stream_id(Stream) { return std::nullopt; }

}  // namespace detail::cuda

Device device_of_managed_memory(const void*) {
  detail::fail("from_dlpack", "this build is for AMD GPUs, and got CUDA's managed memory");
}

GpuVendor gpu_vendor() { return GpuVendor::kAmd; }

}  // namespace ngramops
