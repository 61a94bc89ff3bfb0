// Error checks and the device guard, for the files of core/ that call the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include "core/cuda/runtime.h"
#include "core/errors.h"

namespace ngramops::detail::cuda {

inline void check(const char* op, cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so not again by the next call.
  fail<std::runtime_error>(op, "CUDA failed with ", cudaGetErrorName(status), ": ",
                           cudaGetErrorString(status));
}

inline cudaStream_t handle_of(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

class DeviceGuard {
 public:
  explicit DeviceGuard(Stream stream) : wanted_(stream.device) {
    check(stream.op, cudaGetDevice(&previous_));
    if (previous_ != wanted_) check(stream.op, cudaSetDevice(wanted_));
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ != wanted_) cudaSetDevice(previous_);
  }

 private:
  int wanted_;
  int previous_ = 0;
};

/// The newest architecture of this build that a card of `capability` (90 for Hopper) can run, or 0.
int compiled_architecture(int capability);

}  // namespace ngramops::detail::cuda
