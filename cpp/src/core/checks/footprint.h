// Which bytes a view covers, to tell whether two arguments overlap.
#pragma once

#include <cstdint>

#include "ngramops/tensor.h"

namespace ngramops::detail {

/// Every byte of the view is in [begin, end), and within `run` bytes after `begin` plus a multiple
/// of `pitch`. That tells the columns of one matrix apart, although their ranges interleave.
struct Footprint {
  uintptr_t begin, end;
  uint64_t run, pitch;
  uint64_t outer_run, outer_pitch;  ///< The same, going by the largest stride alone.

  friend bool operator==(const Footprint&, const Footprint&) = default;
};

Footprint footprint_of(const ConstTensorView& view);

bool overlap(const Footprint& a, const Footprint& b);

/// Whether two elements of the view may share memory, as those of a broadcast do.
bool overlaps_itself(const ConstTensorView& view);

/// Whether the two views name the same elements in the same order.
bool same_elements(const ConstTensorView& a, const ConstTensorView& b);

}  // namespace ngramops::detail
