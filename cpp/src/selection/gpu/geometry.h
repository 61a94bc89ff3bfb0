// How a launch shares rows among blocks.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

inline constexpr int kSelectThreads = 512;
inline constexpr int kSelectWarps = kSelectThreads / 32;
inline constexpr int kSelectBlocksResident = 2;  ///< Three on a multiprocessor are slower.
inline constexpr int kChunkBytes = 64;           ///< What a thread loads in one step.
inline constexpr int kTagBytes = 16;             ///< What it keeps of them, if the row is tagged.
/// For each thread. More would take memory that L1 needs for loads in flight.
inline constexpr int kMaxMaximaBytes = cuda::kPortable ? 8 : 40;

/// Blocks that share a row: up to `most`, while each has `least` of it to read.
constexpr int plan_cluster(int64_t row_bytes, int64_t least, int64_t most) {
  int cluster = 1;
  while (2 * cluster <= most && row_bytes / (2 * cluster) >= least) cluster *= 2;
  return cluster;
}

/// Each thread keeps `maxima` maxima, each of `1 << maxima_shift` of its steps.
struct SliceGrid {
  int cluster;
  int maxima, maxima_shift;
  int tagged_steps = 0;  ///< And the tags of as many chunks: all of its own, or none.

  constexpr int shared_bytes(int item_bytes) const {
    return (maxima * item_bytes + tagged_steps * kTagBytes) * kSelectThreads;
  }
};

/// A row starts up to 15 bytes after its first aligned load.
constexpr int64_t steps_over(int64_t row_bytes, int cluster) {
  return ceil_div<int64_t>(row_bytes + 15, kSelectThreads * kChunkBytes * cluster);
}

constexpr SliceGrid plan_maxima(int cluster, int64_t steps, int max_count) {
  int shift = 0;
  while (ceil_div(steps, int64_t{1} << shift) > max_count) ++shift;
  return {cluster, static_cast<int>(ceil_div(steps, int64_t{1} << shift)), shift};
}

/// The cluster's size is chosen at launch. Fixing it at compile time gains about 0.3 µs at batch 1
/// with 8 blocks, and 1 µs with 16, but multiplies the kernels. Clusters of 16 also slow rows of
/// equal values, and not every card or partition can launch them.
constexpr SliceGrid plan_slices(int64_t width, int item_bytes, int max_cluster) {
  const int64_t row_bytes = width * item_bytes;
  const int cluster = plan_cluster(row_bytes, 8192, max_cluster);
  return plan_maxima(cluster, steps_over(row_bytes, cluster), kMaxMaximaBytes / item_bytes);
}

/// The `plain` grid of float32 rows with tags, if they pay and fit `room` bytes of shared memory.
/// A cluster grows until they fit: an H100 block holds about 155,000. Short slices are read again
/// from the cache, and need none.
constexpr SliceGrid plan_tags(const SliceGrid& plain, int64_t width, int room, int max_cluster) {
  constexpr int kMinSteps = 5, kMinMaxima = 4;
  constexpr int kMaxSteps = 32;  // A thread flags them in one word.
  for (int cluster = plain.cluster; cluster <= max_cluster; cluster *= 2) {
    const int64_t steps = steps_over(4 * width, cluster);
    const int64_t maxima_bytes =
        min_of<int64_t>(room / kSelectThreads - steps * kTagBytes, kMaxMaximaBytes);
    if (steps < kMinSteps) break;
    if (steps > kMaxSteps || maxima_bytes < 4 * kMinMaxima) continue;
    SliceGrid grid = plan_maxima(cluster, steps, static_cast<int>(maxima_bytes / 4));
    grid.tagged_steps = static_cast<int>(steps);
    return grid;
  }
  return plain;
}

}  // namespace ngramops::detail
