#include "core/gpu/segmented_sort.h"

#define CCCL_DISABLE_NVTX
#include <cub/device/device_segmented_radix_sort.cuh>

#include "core/gpu/checked.h"

namespace ngramops::detail::cuda {

int segmented_sort(Stream stream, const SegmentedSort& sort) {
  const DeviceGuard guard(stream);
  cub::DoubleBuffer<uint32_t> keys(sort.keys[0], sort.keys[1]);
  cub::DoubleBuffer<int32_t> values(sort.values[0], sort.values[1]);
  size_t bytes = 0;
  const auto run = [&](void* scratch) {
    check(stream.op, cub::DeviceSegmentedRadixSort::SortPairs(
                         scratch, bytes, keys, values, sort.items, sort.segments, sort.begins,
                         sort.ends, 0, sort.key_bits, handle_of(stream)));
  };
  // CUB would return, and clear, an error that one of the caller's own CUDA calls has left behind.
  cudaGetLastError();
  run(nullptr);  // CUB's size query.
  if (bytes > sort.scratch_bytes) {
    fail<std::runtime_error>(stream.op, "CUB asks for ", bytes, " bytes, but the plan gives it ",
                             sort.scratch_bytes);
  }
  run(sort.scratch);
  return keys.selector;
}

}  // namespace ngramops::detail::cuda
