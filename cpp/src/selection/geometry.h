// How a launch shares rows among blocks.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

inline constexpr int kSelectThreads = 512;
inline constexpr int kSelectWarps = kSelectThreads / 32;
inline constexpr int kSelectBlocksResident = 2;
inline constexpr int kChunkBytes = 64;  ///< What a thread loads in one step.

/// Blocks that share a row: as many as fill `slots`, while each has `least` of it to read.
constexpr int plan_cluster(int64_t rows, int64_t row_bytes, int64_t least, int64_t slots,
                           int max_cluster) {
  int cluster = 1;
  while (2 * cluster <= max_cluster && rows <= slots / (2 * cluster) &&
         row_bytes / (2 * cluster) >= least) {
    cluster *= 2;
  }
  return cluster;
}

/// Each thread keeps `notes` maxima, each of `1 << note_shift` of its steps.
struct SliceGrid {
  int cluster;
  int notes, note_shift;
};

constexpr SliceGrid plan_slices(int64_t rows, int64_t width, int item_bytes, int multiprocessors,
                                int max_cluster) {
  const int64_t row_bytes = width * item_bytes;
  const int most_notes =
      40 / item_bytes;  // More would take memory that L1 needs for loads in flight.
  // One block a multiprocessor: clusters cannot fill two each, and would take a second wave.
  const int cluster = plan_cluster(rows, row_bytes, 8192, multiprocessors, max_cluster);
  // A row starts up to 15 bytes after its first aligned load.
  const int64_t steps = ceil_div<int64_t>(row_bytes + 15, kSelectThreads * kChunkBytes * cluster);
  int shift = 0;
  while (ceil_div(steps, int64_t{1} << shift) > most_notes) ++shift;
  return {cluster, static_cast<int>(ceil_div(steps, int64_t{1} << shift)), shift};
}

}  // namespace ngramops::detail
