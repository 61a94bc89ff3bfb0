// How an op runs, how it fails, and the settings of the process.
#pragma once

#include <stdexcept>

#include "ngramops/tensor.h"

namespace ngramops {

/// What an op does about a bad value inside an array: an index outside its table, or a parameter
/// outside its range.
enum class ValueChecks {
  /// Unless NGRAMOPS_CHECK says otherwise, the CPU throws before it writes. A kernel gives that row
  /// NaN and token -1, and the next call on its GPU throws.
  kDefault,
  kOn,   ///< CUDA too throws before it writes, which waits for the stream; in a capture, kDefault.
  kOff,  ///< A bad index makes its row padding, and a bad parameter is clamped.
};

struct Context {
  void* stream = nullptr;  ///< A cudaStream_t. Ignored for CPU arrays.
  ValueChecks value_checks = ValueChecks::kDefault;
};

/// An argument has the wrong element type. Other bad arguments throw std::invalid_argument, an
/// index outside its table std::out_of_range, and CUDA failures std::runtime_error.
class DTypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Waits for every GPU that the library has used, and throws for the first bad value that a kernel
/// found there, unless a call has already done so.
void raise_pending_errors();

/// The GPU that was current when that managed memory was allocated.
Device device_of_managed_memory(const void* data);

/// Sets how many threads, the caller included, a CPU op may use: 1 to 1,024.
void set_num_threads(int count);
int get_num_threads();

/// The CPU vector instructions in use: "baseline", "avx2" or "avx512".
const char* simd_level();

enum class GpuVendor { kNone, kNvidia, kAmd };

/// Whose GPUs this build has kernels for. Elsewhere, `cuda` in a name stands for either.
GpuVendor gpu_vendor();

inline bool built_with_cuda() { return gpu_vendor() != GpuVendor::kNone; }

/// The number of usable GPUs: 0 without a driver, or in a CPU-only build.
int cuda_device_count();

}  // namespace ngramops
