#include "core/gpu/segmented_sort.h"

#define CCCL_DISABLE_NVTX
#include <cub/device/device_segmented_radix_sort.cuh>

#include "core/gpu/checked.h"

namespace ngramops::detail::cuda {

int segmented_sort(Stream stream, const SegmentedSort& sort) {
  cub::DoubleBuffer<uint32_t> keys(sort.keys[0], sort.keys[1]);
  cub::DoubleBuffer<int32_t> values(sort.values[0], sort.values[1]);
  run_with_scratch(stream, sort.scratch, sort.scratch_bytes, [&](void* scratch, size_t& bytes) {
    return cub::DeviceSegmentedRadixSort::SortPairs(scratch, bytes, keys, values, sort.items,
                                                    sort.segments, sort.begins, sort.ends, 0,
                                                    sort.key_bits, handle_of(stream));
  });
  return keys.selector;
}

}  // namespace ngramops::detail::cuda
