// How an op runs, how it fails, and the settings of the process.
#pragma once

#include <stdexcept>

namespace ngramops {

/// Whether indices inside arrays are checked. On CUDA the checks synchronise the stream, and are
/// skipped while it is being captured.
enum class ValueChecks {
  kDefault,  ///< As NGRAMOPS_CHECK says; without it, on for the CPU and off for CUDA.
  kOn,
  kOff,
};

struct Context {
  void* stream = nullptr;  ///< A cudaStream_t. Ignored for CPU arrays.
  ValueChecks value_checks = ValueChecks::kDefault;
};

/// An argument has the wrong element type. Other bad arguments throw std::invalid_argument, failed
/// value checks std::out_of_range, and CUDA failures std::runtime_error.
class DTypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Sets how many threads, the caller included, a CPU op may use: 1 to 1,024.
void set_num_threads(int count);
int get_num_threads();

/// The CPU vector instructions in use: "baseline", "avx2" or "avx512".
const char* simd_level();

/// Whether this build holds the CUDA kernels.
bool built_with_cuda();

/// The number of usable GPUs: 0 without a driver, or in a CPU-only build.
int cuda_device_count();

}  // namespace ngramops
