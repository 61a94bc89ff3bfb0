// The segmented radix sort of CUB or rocPRIM, instantiated once because it is slow to compile.
#pragma once

#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {

struct SegmentedSort {
  uint32_t* keys[2];
  int32_t* values[2];
  int32_t items, segments;
  const int32_t *begins, *ends;
  int key_bits;
  void* scratch;
  size_t scratch_bytes;
};

/// Sorts each segment of the first buffers, ascending and stably. Returns which buffers hold the
/// result. Items outside every segment are not moved.
int segmented_sort(Stream stream, const SegmentedSort& sort);

}  // namespace ngramops::detail::cuda
