#include "core/gpu/segmented_sort.h"

#include <rocprim/device/device_segmented_radix_sort.hpp>
#include <rocprim/rocprim_version.hpp>

#include "core/gpu/checked.h"

namespace ngramops::detail::cuda {
namespace {

// With its sort for short segments, rocPRIM would wait for the stream, which a graph cannot
// capture.
using Block = rocprim::kernel_config<256, 15>;
#if ROCPRIM_VERSION_MAJOR >= 4
using Config = rocprim::segmented_radix_sort_config<7, Block, rocprim::DisabledWarpSortConfig>;
#else
using Config = rocprim::segmented_radix_sort_config<7, 6, Block, rocprim::DisabledWarpSortConfig>;
#endif

}  // namespace

int segmented_sort(Stream stream, const SegmentedSort& sort) {
  rocprim::double_buffer<uint32_t> keys(sort.keys[0], sort.keys[1]);
  rocprim::double_buffer<int32_t> values(sort.values[0], sort.values[1]);
  run_with_scratch(stream, sort.scratch, sort.scratch_bytes, [&](void* scratch, size_t& bytes) {
    return rocprim::segmented_radix_sort_pairs<Config>(scratch, bytes, keys, values, sort.items,
                                                       sort.segments, sort.begins, sort.ends, 0,
                                                       sort.key_bits, handle_of(stream));
  });
  return keys.current() == sort.keys[1];
}

}  // namespace ngramops::detail::cuda
