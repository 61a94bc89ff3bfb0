#include "core/gpu/runtime.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "core/gpu/checked.h"
#include "core/settings.h"

namespace ngramops {
namespace detail::cuda {
namespace {

constexpr int kDefaultSharedLimit = 48 * 1024;

int attribute(const char* op, cudaDeviceAttr which, int device) {
  int value = 0;
  check(op, cudaDeviceGetAttribute(&value, which, device));
  return value;
}

/// Returns how much dynamic shared memory the kernel may now have.
int allow_all_shared_memory(Stream stream, const void* kernel) {
  cudaFuncAttributes attributes;
  check(stream.op, cudaFuncGetAttributes(&attributes, kernel));
  const int limit = attribute(stream.op, cudaDevAttrMaxSharedMemoryPerBlockOptin, stream.device) -
                    static_cast<int>(attributes.sharedSizeBytes);
  check(stream.op,
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
  return limit;
}

/// For blocks that each fill a multiprocessor. A MIG slice may allow fewer than the whole card.
int largest_cluster(Stream stream) {
  const cudaLaunchConfig_t config{
      .gridDim = dim3(kMaxCluster),
      .blockDim = dim3(1024),
      .dynamicSmemBytes = static_cast<size_t>(allow_all_shared_memory(stream, probe_kernel()))};
  int blocks = 0;
  check(stream.op, cudaOccupancyMaxPotentialClusterSize(&blocks, probe_kernel(), &config));
  return std::bit_floor<unsigned>(std::clamp(blocks, 1, settings().max_cluster));
}

DeviceFacts query_device(Stream stream) {
  // The driver may run a newer card on PTX for an older one, which has neither of these features.
  cudaFuncAttributes loaded;
  check(stream.op, cudaFuncGetAttributes(&loaded, probe_kernel()));
  const bool hopper = loaded.ptxVersion >= 90;
  const auto ask = [&](cudaDeviceAttr which) { return attribute(stream.op, which, stream.device); };
  return {.multiprocessors = ask(cudaDevAttrMultiProcessorCount),
          .shared_bytes = ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
          .max_cluster = hopper ? largest_cluster(stream) : 1,
          .dependent_launch = hopper && settings().dependent_launch};
}

/// The runtime cannot say whether a thread has a context, so the driver is asked.
struct ContextCalls {
  explicit ContextCalls(const char* op) {
    const auto find = [op]<class Function>(const char* name, Function& function) {
      void* address = nullptr;
      check(op, cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault));
      function = reinterpret_cast<Function>(address);
    };
    find("cuCtxGetCurrent", get_current);
    find("cuCtxSetCurrent", set_current);
  }

  PFN_cuCtxGetCurrent_v4000 get_current;
  PFN_cuCtxSetCurrent_v4000 set_current;
};

const ContextCalls& context_calls(const char* op) {
  static const ContextCalls calls(op);
  return calls;
}

}  // namespace

DeviceGuard::DeviceGuard(Stream stream) {
  if (current_device(stream.op) == stream.device) return;
  CUcontext previous = nullptr;
  context_calls(stream.op).get_current(&previous);
  check(stream.op, cudaSetDevice(stream.device));
  switched_ = true, previous_context_ = previous;
}

DeviceGuard::~DeviceGuard() {
  if (switched_) context_calls("").set_current(static_cast<CUcontext>(previous_context_));
}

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

const void* map_pinned(Stream stream, const void* host) {
  const DeviceGuard guard(stream);
  cudaPointerAttributes attributes;
  check(stream.op, cudaPointerGetAttributes(&attributes, host));
  return attributes.type == cudaMemoryTypeUnregistered ? nullptr : attributes.devicePointer;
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

Device device_of_managed_memory(const void* data) {
  using namespace detail::cuda;
  constexpr const char* kOp = "from_dlpack";
  cudaPointerAttributes attributes{};
  if (data != nullptr) check(kOp, cudaPointerGetAttributes(&attributes, data));
  const bool managed = attributes.type == cudaMemoryTypeManaged;
  return Device::cuda(managed ? attributes.device : current_device(kOp));
}

bool built_with_cuda() { return true; }

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

}  // namespace ngramops
