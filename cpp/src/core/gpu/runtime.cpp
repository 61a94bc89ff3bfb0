#include "core/gpu/runtime.h"

#include <algorithm>
#include <limits>

#include "core/gpu/checked.h"

namespace ngramops {
namespace detail::cuda {

void require_device(const char* op, int device) {
  static const int count = [op] {
    int all = 0;
    check(op, cudaGetDeviceCount(&all));
    return std::min(all, kMaxDevices);
  }();
  if (device < 0 || device >= count) {
    fail(op, "there is no cuda:", device, "; this machine has ", count, " usable GPUs");
  }
}

int current_device(const char* op) {
  int device = 0;
  check(op, cudaGetDevice(&device));
  return device;
}

DeviceFacts device_facts(Stream stream) {
  static PerDevice<DeviceFacts> facts;
  return facts.get(stream, [&] { return query_device(stream); });
}

bool is_capturing(Stream stream) {
  const DeviceGuard guard(stream);
  cudaStreamCaptureStatus status;
  check(stream.op, cudaStreamIsCapturing(handle_of(stream), &status));
  return status != cudaStreamCaptureStatusNone;
}

void launch_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                   KernelState& state) {
  if (geometry.blocks > std::numeric_limits<int32_t>::max()) {
    fail(stream.op, "the input needs ", geometry.blocks, " thread blocks; a launch holds 2^31 - 1");
  }
  require_device(stream.op, stream.device);
  const DeviceGuard guard(stream);
  enqueue_kernel(stream, kernel, geometry, args, state);
}

void wait_for(Stream stream, void* producer) {
  const auto canonical = [](void* handle) { return handle == cudaStreamLegacy ? nullptr : handle; };
  if (canonical(producer) == canonical(stream.handle)) return;
  const DeviceGuard guard(stream);
  const Event event = make_event(stream.op);
  check(stream.op, cudaEventRecord(event.get(), static_cast<cudaStream_t>(producer)));
  check(stream.op, cudaStreamWaitEvent(handle_of(stream), event.get(), 0));
}

}  // namespace detail::cuda

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  detail::cuda::clear_last_error();
  return 0;
}

}  // namespace ngramops
