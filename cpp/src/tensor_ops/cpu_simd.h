// This family's vectorised CPU loops.
#pragma once

#include "core/cpu/simd.h"
#include "tensor_ops/args.h"

namespace ngramops::detail {

/// `count` elements of each operand: `x`, then `other` or else `scale`, then `bias`.
struct MapRun {
  const void *x, *second, *third;
  void* out;
  int64_t count;
  int64_t x_step = 1, out_step = 1;  ///< Only a rule with one operand can have others.
};
using MapLoop = void (*)(const MapRun& run, float factor);

/// Calls `body(row, column, count)` for runs that cover the flat range. It returns how many
/// elements it took, from 1 to `count`.
template <class Body>
[[gnu::always_inline]] inline void for_each_run(int64_t width, int64_t begin, int64_t end,
                                                const Body& body) {
  for (int64_t row = begin / width, column = begin % width; begin < end;) {
    const int64_t taken = body(row, column, min_of(width - column, end - begin));
    begin += taken;
    if ((column += taken) == width) column = 0, ++row;
  }
}

template <SimdLevel Level>
struct TensorKernels {
  /// The loop for the rule that `args` names.
  static MapLoop map_loop(const MapArgs& args);

  /// Elements [begin, end) of every part of an interleaved split, by a part's flat index.
  static void deinterleave(const SplitArgs& args, int64_t begin, int64_t end);

  /// Rows [begin, end), which must have step 1.
  static void argmax(const ArgmaxArgs& args, int64_t begin, int64_t end);
};

}  // namespace ngramops::detail
