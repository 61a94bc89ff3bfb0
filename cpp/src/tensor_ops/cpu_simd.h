// This family's vectorised CPU loops.
#pragma once

#include "core/cpu/simd.h"
#include "tensor_ops/args.h"

namespace ngramops::detail {

template <SimdLevel Level>
struct TensorKernels {
  /// Elements [begin, end) by flat index. The cycles must be contiguous.
  static void map(const MapArgs& args, int64_t begin, int64_t end);

  /// Elements [begin, end) of every part of an interleaved split, by a part's flat index.
  static void deinterleave(const SplitArgs& args, int64_t begin, int64_t end);

  /// Rows [begin, end), which must have step 1.
  static void argmax(const ArgmaxArgs& args, int64_t begin, int64_t end);
};

}  // namespace ngramops::detail
