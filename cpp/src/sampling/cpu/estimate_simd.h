// The vectorised loops of RowEstimate.
#pragma once

#include "selection/cpu/row_simd.h"

namespace ngramops::detail {

/// One value in this many is in a row's sample.
inline constexpr int kSampleStep = 2 * kTileSize / kTileColumns;

/// A copy of a row's values from `least` up, in their order.
struct RowHead {
  float least;
  float* values;   ///< With room for the row and a vector.
  uint32_t* ends;  ///< How many of them come up to the end of each tile.
};

struct WeighedRow {
  RowSummary summary;
  double weight;  ///< In the units of the binning, unless the best value does not fit that.
  double error;   ///< The most that it is off, as a share of it.
};

template <SimdLevel Level>
struct EstimateKernels {
  /// Copies the sample, in whole runs of kTileColumns, and returns its maximum, which ignores NaN.
  static float take_sample(const float* values, int64_t size, float* sample);

  /// A value above which about that share of the row's weight lies, or a little more. It is NaN if
  /// it takes only a few tokens or most of them, or if this level would copy no quicker than it
  /// bins. The binning is around `best`, the sample's maximum, and `weights` is scratch of the
  /// sample's size.
  static float least_of_head(const float* sample, int64_t size, const Binning& binning, float best,
                             float share, float* weights);

  /// As SelectionKernels::summarize. The binning is around `origin`. It fills in the head, unless
  /// its `least` is NaN.
  static WeighedRow weigh(const float* values, int64_t count, const Binning& binning, float origin,
                          float* maxima, const RowHead& head);
};

}  // namespace ngramops::detail
