// Error checks and scope guards, for the files of core/ that call the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>

#include "core/checks/errors.h"
#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {

inline void check(const char* op, cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so not again by the next call.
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
  bool switched_ = false;
  void* previous_context_ = nullptr;
};

/// Lets this thread allocate and poll while a stream, its own or another thread's, is captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct EventDeleter {
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using Event = std::unique_ptr<CUevent_st, EventDeleter>;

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
