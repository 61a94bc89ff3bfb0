// Error checks and scope guards, for the files of core/ that call the CUDA runtime.
#pragma once

#ifdef NGRAMOPS_HIP
#include "core/gpu/amd/names.h"
#else
#include <cuda_runtime_api.h>
#endif

#include <memory>
#include <mutex>
#include <optional>

#include "core/checks/errors.h"
#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {

inline void clear_last_error() { static_cast<void>(cudaGetLastError()); }

inline void check(const char* op, cudaError_t status) {
  if (status == cudaSuccess) return;
  clear_last_error();  // Reported here, so not again by the next call.
  fail<std::runtime_error>(op, "CUDA failed with ", cudaGetErrorName(status), ": ",
                           cudaGetErrorString(status));
}

inline cudaStream_t handle_of(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

/// Makes the stream's device current, and then restores the thread's context, or its lack of one.
/// Restoring the device would create a context on GPU 0 in a thread that has never used it.
class DeviceGuard {
 public:
  explicit DeviceGuard(Stream stream);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  std::optional<uintptr_t> previous_;  ///< If it has switched.
};

/// Lets this thread allocate and poll while a stream, its own or another thread's, is captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange(); }

 private:
  void exchange() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct EventDeleter {
  void operator()(cudaEvent_t event) const { static_cast<void>(cudaEventDestroy(event)); }
};
using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, EventDeleter>;

inline Event make_event(const char* op) {
  cudaEvent_t event = nullptr;
  check(op, cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Event(event);
}

/// Needs a RelaxedCapture.
inline bool has_completed(const char* op, const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status != cudaErrorNotReady) check(op, status);
  return status == cudaSuccess;
}

inline int attribute(Stream stream, cudaDeviceAttr which) {
  int value = 0;
  check(stream.op, cudaDeviceGetAttribute(&value, which, stream.device));
  return value;
}

/// For a call of CUB or rocPRIM, `run(scratch, bytes)`, which sets `bytes` if `scratch` is null.
template <class Run>
void run_with_scratch(Stream stream, void* scratch, size_t planned, const Run& run) {
  const DeviceGuard guard(stream);
  clear_last_error();  // They would return one that the caller's own calls have left behind.
  size_t bytes = 0;
  check(stream.op, run(nullptr, bytes));
  if (bytes > planned) {
    fail<std::runtime_error>(stream.op, "the sort asks for ", bytes,
                             " bytes, but the plan gives it ", planned);
  }
  check(stream.op, run(scratch, bytes));
}

// Each vendor defines these four. The stream's device must be current.

DeviceFacts query_device(Stream stream);

void enqueue_kernel(Stream stream, const void* kernel, const Geometry& geometry, const void* args,
                    KernelState& state);

/// Returns whether the stream is being captured. Its graph then holds a reference.
bool retain_if_capturing(Stream stream, const std::shared_ptr<void>& kept);

/// Above 0. A handle may be reused, and an id is not. There is none during a capture, or on HIP.
/// It needs no DeviceGuard.
std::optional<uint64_t> eager_stream_id(Stream stream);

/// A value for each GPU, made at its first use, so that no other GPU gets a context. It is never
/// destroyed, because CUDA may shut down first.
template <class T>
class PerDevice {
 public:
  /// Null before the first `get`.
  T* find(int device) const {
    return device >= 0 && device < kMaxDevices ? values_[device].load() : nullptr;
  }

  /// Calls `make` with the device current, even during a capture.
  template <class Make>
  T& get(Stream stream, const Make& make) {
    if (T* value = find(stream.device)) return *value;
    require_device(stream.op, stream.device);
    const std::lock_guard lock(mutex_);
    const DeviceGuard guard(stream);
    const RelaxedCapture relaxed;
    if (find(stream.device) == nullptr) values_[stream.device] = new T(make());
    return *find(stream.device);
  }

 private:
  std::mutex mutex_;
  std::atomic<T*> values_[kMaxDevices] = {};
};

}  // namespace ngramops::detail::cuda
