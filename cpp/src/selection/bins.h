// The ranks that the bins of a weighing hold.
#pragma once

#include "selection/weights.h"

namespace ngramops::detail {

/// A copy of all that this takes, which a kernel can keep in registers.
template <class T>
struct Bins {
  Ranking<T> ranking;
  Scale scale;
  RankRange weighed;

  NGRAMOPS_HOST_DEVICE Level level(Rank rank) const { return scale.level(ranking.value(rank)); }

  /// Holds the bins from `high` down to `low`. For 16-bit types it seldom holds more.
  NGRAMOPS_HOST_DEVICE RankRange ranks(uint32_t high, uint32_t low) const {
    const RankRange all = ranking.covering(scale.values(high, low)).within(weighed);
    const Rank mask = ranking.mask();
    return {level(all.first).bin > high ? (all.first | mask) + 1 : all.first,
            level(all.last).bin < low ? (all.last & ~mask) - 1 : all.last};
  }
};

template <class T>
Bins(Ranking<T>, Scale, RankRange) -> Bins<T>;

}  // namespace ngramops::detail
