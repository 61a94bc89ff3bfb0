// Launches a kernel that selects within rows.
#pragma once

#include "selection/gpu/cluster_row.cuh"

namespace ngramops::detail {

template <class Args>
struct SelectionLaunch {
  Args args;
  SliceGrid grid;
};

/// What a kernel with tags may have in static shared memory, beside that of its slice.
inline constexpr int kOwnStaticBytes = 7 * 1024;

// scripts/check_code_objects.py holds their static shared memory to the other 16 KiB.
static_assert(!cuda::kPortable ||
              sizeof(SelectionMemory) + kMaxMaximaBytes * kSelectThreads <= 48 * 1024);

inline SliceGrid plan_selection(cuda::Stream stream, int64_t rows, int64_t width, DType dtype,
                                bool probabilities = false) {
  const cuda::DeviceFacts facts = cuda::device_facts(stream);
  const SliceGrid grid = plan_slices(width, dtype_size(dtype), facts.cluster_for(rows));
  if (!probabilities || dtype != DType::kFloat32) return grid;
  constexpr int kDriverBytes = 1024;  // For each block.
  const int room = facts.shared_bytes - kDriverBytes - kOwnStaticBytes -
                   ThreadSlice<TaggedRow>::static_bytes() - sizeof(SelectionMemory);
  return plan_tags(grid, width, room, facts.max_cluster);
}

/// A grid without tags, changed so that at least two blocks share a row if it is long.
inline SliceGrid split_long_rows(cuda::Stream stream, const SliceGrid& grid, int64_t width,
                                 DType dtype) {
  constexpr int64_t kLongRowBytes = 224 * 1024;
  const cuda::DeviceFacts facts = cuda::device_facts(stream);
  const bool splits = grid.cluster == 1 && facts.max_cluster > 1 && facts.has_paired_kernels &&
                      width * dtype_size(dtype) >= kLongRowBytes;
  return splits ? plan_slices(width, dtype_size(dtype), 2) : grid;
}

/// Where two blocks never fit one multiprocessor, both kernels of a launch can be the same.
inline constexpr bool kAlwaysOneBlockPerSm = cuda::kPortable;

/// A kernel returns at once if it is, which leaves it empty.
template <bool kOneBlockPerSm>
inline constexpr bool kNeverLaunched = !kOneBlockPerSm && !cuda::kHasPairedKernels;

/// Launches one cluster a row. The second kernel is for when each block has a multiprocessor to
/// itself.
template <auto Kernel, auto OneBlockPerSmKernel, class Args>
void launch_selection(cuda::Stream stream, const Args& args, int64_t rows, DType dtype,
                      const SliceGrid& grid) {
  const cuda::DeviceFacts facts = cuda::device_facts(stream);
  const int bytes = sizeof(SelectionMemory) + grid.shared_bytes(dtype_size(dtype));
  cuda::Geometry geometry{rows * grid.cluster, kSelectThreads, bytes, grid.cluster};
  const SelectionLaunch<Args> packed{args, grid};
  const bool two_fit = facts.has_paired_kernels && 2 * bytes < facts.shared_bytes;
  if (two_fit && geometry.blocks > facts.multiprocessors)
    return cuda::launch<Kernel>(stream, geometry, packed);
  // So that no two blocks are put together.
  geometry.shared_bytes = max_of(bytes, facts.shared_bytes / 2);
  cuda::launch<OneBlockPerSmKernel>(stream, geometry, packed);
}

}  // namespace ngramops::detail
