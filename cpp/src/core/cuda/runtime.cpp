#include "core/cuda/runtime.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "core/cuda/checked.h"
#include "core/settings.h"

namespace ngramops {
namespace detail::cuda {
namespace {

constexpr int kDefaultSharedLimit = 48 * 1024;

/// Lets this thread allocate and free while a stream, its own or another thread's, is captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

int attribute(const char* op, cudaDeviceAttr which, int device) {
  int value = 0;
  check(op, cudaDeviceGetAttribute(&value, which, device));
  return value;
}

const std::vector<DeviceFacts>& all_device_facts(const char* op) {
  static const std::vector<DeviceFacts> all = [op] {
    int count = 0;
    check(op, cudaGetDeviceCount(&count));
    std::vector<DeviceFacts> facts;
    for (int device = 0; device < std::min(count, kMaxDevices); ++device) {
      // A newer card that runs code built for an older one has neither feature in its kernels.
      const bool hopper =
          compiled_architecture(10 * attribute(op, cudaDevAttrComputeCapabilityMajor, device) +
                                attribute(op, cudaDevAttrComputeCapabilityMinor, device)) >= 90;
      facts.push_back(
          {.multiprocessors = attribute(op, cudaDevAttrMultiProcessorCount, device),
           .shared_bytes = attribute(op, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device),
           .max_cluster = hopper ? settings().max_cluster : 1,
           .dependent_launch = hopper && settings().dependent_launch});
    }
    return facts;
  }();
  return all;
}

void allow_all_shared_memory(Stream stream, const void* kernel) {
  cudaFuncAttributes attributes;
  check(stream.op, cudaFuncGetAttributes(&attributes, kernel));
  const int limit = attribute(stream.op, cudaDevAttrMaxSharedMemoryPerBlockOptin, stream.device);
  check(stream.op, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        limit - static_cast<int>(attributes.sharedSizeBytes)));
}

/// Destructors cannot report failures, which are normal while the process exits.
template <class Body>
void ignoring_errors(int device, const Body& body) noexcept {
  try {
    const DeviceGuard guard({"release", device, nullptr});
    const RelaxedCapture relaxed;
    check("release", body());
  } catch (const std::exception&) {
  }
}

}  // namespace

void require_support(const char*) {}

void require_device(const char* op, int device) {
  const auto count = std::ssize(all_device_facts(op));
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
  require_device(stream.op, stream.device);
  return all_device_facts(stream.op)[stream.device];
}

bool is_capturing(Stream stream) {
  const DeviceGuard guard(stream);
  cudaStreamCaptureStatus status;
  check(stream.op, cudaStreamIsCapturing(handle_of(stream), &status));
  return status != cudaStreamCaptureStatusNone;
}

void launch_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                   std::atomic<uint64_t>& configured) {
  const DeviceFacts facts = device_facts(stream);
  if (geometry.blocks > std::numeric_limits<int32_t>::max()) {
    fail(stream.op, "the input needs ", geometry.blocks, " thread blocks; a launch holds 2^31 - 1");
  }
  const DeviceGuard guard(stream);
  const uint64_t device_bit = uint64_t{1} << stream.device;
  // Static shared memory counts towards the default limit, so leave room for some.
  if (geometry.shared_bytes > kDefaultSharedLimit / 2 && !(configured & device_bit)) {
    allow_all_shared_memory(stream, kernel);
    configured |= device_bit;
  }

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (geometry.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(geometry.cluster), 1, 1};
  }
  if (facts.dependent_launch) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(static_cast<unsigned>(geometry.blocks)),
                                  .blockDim = dim3(geometry.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(geometry.shared_bytes),
                                  .stream = handle_of(stream),
                                  .attrs = attributes,
                                  .numAttrs = count};
  void* parameters[] = {const_cast<void*>(args)};
  check(stream.op, cudaLaunchKernelExC(&config, kernel, parameters));
}

void download(Stream stream, const void* source, void* target, size_t bytes) {
  const DeviceGuard guard(stream);
  check(stream.op, cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, handle_of(stream)));
  check(stream.op, cudaStreamSynchronize(handle_of(stream)));
}

void* upload(const char* op, int device, const void* source, size_t bytes) {
  const DeviceGuard guard({op, device, nullptr});
  const RelaxedCapture relaxed;
  cudaStream_t side = nullptr;
  check(op, cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
  const std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> closer(side, cudaStreamDestroy);
  void* memory = nullptr;
  check(op, cudaMalloc(&memory, bytes));
  std::unique_ptr<void, cudaError_t (*)(void*)> copy(memory, cudaFree);
  check(op, cudaMemcpyAsync(memory, source, bytes, cudaMemcpyHostToDevice, side));
  check(op, cudaStreamSynchronize(side));
  return copy.release();
}

void release(int device, void* copy) noexcept {
  ignoring_errors(device, [&] { return cudaFree(copy); });
}

const void* map_pinned(Stream stream, const void* host) {
  const DeviceGuard guard(stream);
  cudaPointerAttributes attributes;
  check(stream.op, cudaPointerGetAttributes(&attributes, host));
  return attributes.type == cudaMemoryTypeUnregistered ? nullptr : attributes.devicePointer;
}

void* allocate_async(Stream stream, size_t bytes) {
  const DeviceGuard guard(stream);
  void* memory = nullptr;
  check(stream.op, cudaMallocAsync(&memory, bytes, handle_of(stream)));
  return memory;
}

void release_async(Stream stream, void* memory) noexcept {
  ignoring_errors(stream.device, [&] { return cudaFreeAsync(memory, handle_of(stream)); });
}

void wait_for(Stream stream, void* producer) {
  const auto canonical = [](void* handle) { return handle == cudaStreamLegacy ? nullptr : handle; };
  if (canonical(producer) == canonical(stream.handle)) return;
  const DeviceGuard guard(stream);
  cudaEvent_t event = nullptr;
  check(stream.op, cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> closer(event, cudaEventDestroy);
  check(stream.op, cudaEventRecord(event, static_cast<cudaStream_t>(producer)));
  check(stream.op, cudaStreamWaitEvent(handle_of(stream), event, 0));
}

}  // namespace detail::cuda

bool built_with_cuda() { return true; }

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

}  // namespace ngramops
