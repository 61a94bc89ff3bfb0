// The vectorised loops of CpuRow.
#pragma once

#include "core/cpu/simd.h"
#include "selection/row_maximum.h"
#include "selection/weights.h"

namespace ngramops::detail {

/// A row is cut into tiles of 16 x 16 values, and each column of a tile has one maximum.
inline constexpr int kTileColumns = 16;
inline constexpr int kTileSize = 256;

struct RowSummary {
  float best;  ///< Ignoring NaN.
  bool has_nan;
};

template <SimdLevel Level>
struct SelectionKernels {
  static void widen(const void* source, DType dtype, int64_t count, float* target);

  /// NaN if a value is.
  static float maximum(const Matrix& rows, int64_t r);

  /// Writes the maxima, which ignore NaN.
  static RowSummary summarize(const float* values, int64_t count, float* maxima);

  /// Writes the maxima of every `groups`th value. Both counts are multiples of kTileColumns.
  static void fold(const float* values, int64_t count, int64_t groups, float* folded);

  /// At most the kth largest of a few values, none of them NaN; hardly any more values reach it.
  /// `count` is a multiple of kTileColumns.
  static float bound_on_largest(const float* values, int64_t count, int64_t k);

  /// Writes the positions of the values that the range may hold, and returns their number.
  static int64_t collect(const float* values, int64_t count, const float* maxima, ValueRange range,
                         uint32_t* positions);

  /// How many of the values, none of them NaN, rank before the one at `position`.
  static int64_t count_before(const float* values, int64_t count, int64_t position);

  /// Writes the least `wanted` of a few distinct sort keys, in order.
  static void sort(const SortKey* sort_keys, int64_t count, int64_t wanted, SortKey* sorted);

  /// Adds every value's mantissa to its bin, and writes that bin as the value's tag. `tags` has
  /// room for whole tiles. Not for ScoreKind::kLargeLogits.
  static void add_to_histogram(const float* values, int64_t count, const Binning& binning,
                               uint64_t* bins, uint16_t* tags);

  /// Writes the positions with that tag, and returns their number. The bin has a weight.
  static int64_t collect_bin(const uint16_t* tags, int64_t count, uint16_t bin,
                             uint32_t* positions);
};

}  // namespace ngramops::detail
