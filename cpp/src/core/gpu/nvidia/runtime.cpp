// The parts of the runtime in which CUDA differs from HIP.
#include <cudaTypedefs.h>

#include <algorithm>
#include <bit>

#include "core/gpu/checked.h"
#include "core/settings.h"

namespace ngramops {
namespace detail::cuda {
namespace {

constexpr int kDefaultSharedLimit = 48 * 1024;

/// Returns how much dynamic shared memory the kernel may now have.
int allow_all_shared_memory(Stream stream, const void* kernel) {
  cudaFuncAttributes attributes;
  check(stream.op, cudaFuncGetAttributes(&attributes, kernel));
  const int limit = (kPortable ? kPortableSharedBytes
                               : attribute(stream, cudaDevAttrMaxSharedMemoryPerBlockOptin)) -
                    static_cast<int>(attributes.sharedSizeBytes);
  check(stream.op,
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
  return limit;
}

/// For blocks that each fill a multiprocessor. A MIG slice may allow fewer than the whole card.
void query_clusters(Stream stream, DeviceFacts& facts) {
  cudaLaunchConfig_t config{
      .gridDim = dim3(kMaxCluster),
      .blockDim = dim3(1024),
      .dynamicSmemBytes = static_cast<size_t>(allow_all_shared_memory(stream, probe_kernel()))};
  int blocks = 0;
  check(stream.op, cudaOccupancyMaxPotentialClusterSize(&blocks, probe_kernel(), &config));
  facts.max_cluster = std::bit_floor<unsigned>(std::clamp(blocks, 1, settings().max_cluster));
  cudaLaunchAttribute size{};
  size.id = cudaLaunchAttributeClusterDimension;
  config.attrs = &size, config.numAttrs = 1;
  for (int i = 0; 2 << i <= facts.max_cluster; ++i) {
    size.val.clusterDim = {2u << i, 1, 1};
    check(stream.op,
          cudaOccupancyMaxActiveClusters(&facts.resident_clusters[i], probe_kernel(), &config));
  }
}

/// The runtime cannot say whether a thread has a context, and its calls take longer: 0.2 µs for a
/// launch.
struct DriverCalls {
  explicit DriverCalls(const char* op) {
    const auto find = [op]<class Function>(const char* name, Function& function) {
      void* address = nullptr;
      check(op, cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault));
      function = reinterpret_cast<Function>(address);
    };
    find("cuCtxGetCurrent", get_current);
    find("cuCtxGetDevice", get_device);
    find("cuCtxSetCurrent", set_current);
    find("cuLaunchKernelEx", launch);
    find("cuStreamIsCapturing", is_capturing);
    find("cuStreamGetId", get_id);
  }

  PFN_cuCtxGetCurrent_v4000 get_current;
  PFN_cuCtxGetDevice_v2000 get_device;
  PFN_cuCtxSetCurrent_v4000 set_current;
  PFN_cuLaunchKernelEx_v11060 launch;
  PFN_cuStreamIsCapturing_v10000 is_capturing;
  PFN_cuStreamGetId_v12000 get_id;
};

const DriverCalls& driver_calls(const char* op) {
  static const DriverCalls calls(op);
  return calls;
}

}  // namespace

DeviceGuard::DeviceGuard(Stream stream) {
  const DriverCalls& driver = driver_calls(stream.op);
  CUdevice device;
  const bool has_context = driver.get_device(&device) == CUDA_SUCCESS;
  if ((has_context ? device : current_device(stream.op)) == stream.device) return;
  CUcontext previous = nullptr;
  driver.get_current(&previous);
  check(stream.op, cudaSetDevice(stream.device));
  previous_ = reinterpret_cast<uintptr_t>(previous);
}

DeviceGuard::~DeviceGuard() {
  if (previous_) driver_calls("").set_current(reinterpret_cast<CUcontext>(*previous_));
}

DeviceFacts query_device(Stream stream) {
  // The driver may run a newer card on PTX for an older one, which has neither of these features.
  cudaFuncAttributes loaded;
  check(stream.op, cudaFuncGetAttributes(&loaded, probe_kernel()));
  const bool hopper = !kPortable && loaded.ptxVersion >= 90;
  DeviceFacts facts{
      .multiprocessors = attribute(stream, cudaDevAttrMultiProcessorCount),
      .shared_bytes = kPortable ? kPortableSharedBytes
                                : attribute(stream, cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .max_cluster = 1,
      .dependent_launch = hopper && settings().dependent_launch,
      .has_paired_kernels = loaded.ptxVersion < kFirstSmallArchitecture};
  if (hopper) query_clusters(stream, facts);
  return facts;
}

void enqueue_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                    KernelState& state) {
  const uint64_t device_bit = uint64_t{1} << stream.device;
  // Static shared memory counts towards the default limit, so leave room for some.
  if (geometry.shared_bytes > kDefaultSharedLimit / 2 && !(state.configured & device_bit)) {
    allow_all_shared_memory(stream, kernel);
    state.configured |= device_bit;
  }

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (geometry.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(geometry.cluster), 1, 1};
  }
  if (device_facts(stream).dependent_launch) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const auto blocks = static_cast<unsigned>(geometry.blocks);
  const unsigned threads = geometry.threads, bytes = geometry.shared_bytes;
  void* parameters[] = {const_cast<void*>(args)};
  if (void* const handle = state.handle) {
    static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute));
    const CUlaunchConfig config{blocks,
                                1,
                                1,
                                threads,
                                1,
                                1,
                                bytes,
                                handle_of(stream),
                                reinterpret_cast<CUlaunchAttribute*>(attributes),
                                count};
    const auto function = static_cast<CUfunction>(handle);
    if (driver_calls(stream.op).launch(&config, function, parameters, nullptr) == CUDA_SUCCESS)
      return;
  }
  // The runtime loads the kernel, gives a new thread its context, and reports any other error.
  const cudaLaunchConfig_t config{dim3(blocks),      dim3(threads), bytes,
                                  handle_of(stream), attributes,    count};
  check(stream.op, cudaLaunchKernelExC(&config, kernel, parameters));
  cudaKernel_t handle = nullptr;
  check(stream.op, cudaGetKernel(&handle, kernel));
  state.handle = handle;
}

const void* map_pinned(Stream stream, const void* host) {
  const DeviceGuard guard(stream);
  cudaPointerAttributes attributes;
  check(stream.op, cudaPointerGetAttributes(&attributes, host));
  return attributes.type == cudaMemoryTypeUnregistered ? nullptr : attributes.devicePointer;
}

bool retain_if_capturing(Stream stream, const std::shared_ptr<void>& kept) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph = nullptr;
  check(stream.op, cudaStreamGetCaptureInfo(handle_of(stream), &status, nullptr, &graph));
  if (status != cudaStreamCaptureStatusActive) return false;
  using Reference = std::shared_ptr<void>;
  auto reference = std::make_unique<Reference>(kept);
  const cudaHostFn_t drop = [](void* held) { delete static_cast<Reference*>(held); };
  cudaUserObject_t object;
  check(stream.op,
        cudaUserObjectCreate(&object, reference.get(), drop, 1, cudaUserObjectNoDestructorSync));
  static_cast<void>(reference.release());
  check(stream.op, cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  return true;
}

std::optional<uint64_t> eager_stream_id(Stream stream) {
  const cudaStream_t handle = handle_of(stream);
  std::optional<DeviceGuard> guard;  // These two handles name a stream of the current device.
  if (handle == cudaStreamLegacy || handle == cudaStreamPerThread) guard.emplace(stream);
  const DriverCalls& driver = driver_calls(stream.op);
  CUstreamCaptureStatus status;
  unsigned long long id = 0;
  if (driver.is_capturing(handle, &status) != CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_NONE || driver.get_id(handle, &id) != CUDA_SUCCESS)
    return std::nullopt;
  return id + 1;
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

GpuVendor gpu_vendor() { return GpuVendor::kNvidia; }

}  // namespace ngramops
