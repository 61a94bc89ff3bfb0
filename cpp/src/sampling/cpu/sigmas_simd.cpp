#include "sampling/sigmas.h"

namespace ngramops::detail {
namespace {

/// A type of this file, so that the rule's instance is this level's own.
struct VectorValues : CpuValues {};

}  // namespace

template <SimdLevel Level>
[[gnu::flatten]] int32_t SigmaKernels<Level>::count_within(const float* values, uint32_t width,
                                                           float sigmas) {
  return count_within_sigmas(VectorValues{{values, width}}, sigmas);
}

template struct SigmaKernels<kCompiledLevel>;

}  // namespace ngramops::detail
