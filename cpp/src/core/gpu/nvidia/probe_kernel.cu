#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {
namespace {

__global__ void empty_kernel() {}

}  // namespace

const void* probe_kernel() { return reinterpret_cast<const void*>(empty_kernel); }

}  // namespace ngramops::detail::cuda
