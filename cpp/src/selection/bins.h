// From the bins of a histogram to ranges of sort keys.
#pragma once

#include "selection/weights.h"

namespace ngramops::detail {

/// A copy of all that this takes, which a kernel can keep in registers.
template <class T>
struct Bins {
  KeyCodec<T> codec;
  Binning binning;
  KeyRange binned_range;

  NGRAMOPS_HOST_DEVICE BinnedValue bin_of(SortKey sort_key) const {
    return binning.bin_of(codec.value(sort_key));
  }

  /// Holds the bins from `high` down to `low`. For 16-bit types it seldom holds more.
  NGRAMOPS_HOST_DEVICE KeyRange key_range(uint32_t high, uint32_t low) const {
    const KeyRange all = codec.covering(binning.values(high, low)).intersect(binned_range);
    const SortKey mask = codec.mask();
    return {bin_of(all.first).bin > high ? (all.first | mask) + 1 : all.first,
            bin_of(all.last).bin < low ? (all.last & ~mask) - 1 : all.last};
  }
};

template <class T>
NGRAMOPS_HOST_DEVICE Bins<T> make_bins(KeyCodec<T> codec, Binning binning, KeyRange binned_range) {
  return {codec, binning, binned_range};
}

}  // namespace ngramops::detail
