// Selection is one primitive: find the element at which a running measure, in rank order, reaches a
// target. Top-k measures 1 an element; top-p and the draw measure mantissas within one bin.
//
// A back end offers it as a row class (CpuRow, BlockRow) with these members:
//
//   survey(plan)          reads the row and returns its maximum, or NaN if it holds one
//   candidates()          ranks among which the first `plan.top_k` lie
//   weigh(factor, limit)  builds the histogram of ranks up to `limit`, and returns their weight
//   spot(target)          the bin of that histogram where the running weight reaches `target`
//   locate(search)        the element itself
#pragma once

#include "selection/weights.h"

namespace ngramops::detail {

struct SurveyPlan {
  bool probabilities = false;
  float factor = 0;   ///< Of a weighing of the whole row that will follow, or 0.
  int32_t top_k = 0;  ///< 0: no candidates are wanted.

  /// Only values above it can be chosen.
  NGRAMOPS_HOST_DEVICE float floor() const { return probabilities ? 0 : -kInfinity; }
};

struct Spot {
  uint32_t bin;
  uint64_t mantissas;  ///< The bin's sum.
  Weight before;       ///< Of the higher bins.
};

struct Search {
  static constexpr int kCount = -1;

  RankRange range;
  uint64_t target;   ///< 1 or more.
  int bin = kCount;  ///< Elements of other bins measure nothing.
  RankRange next{};  ///< Where the following search will look: worth fetching in the same pass.

  NGRAMOPS_HOST_DEVICE uint32_t measure(const Scale& scale, float value) const {
    if (bin == kCount) return 1;
    const Level level = scale.level(value);
    return static_cast<int>(level.bin) == bin ? level.mantissa : 0;
  }
};

/// If the range falls short of the target, this is its last rank.
struct Located {
  Rank rank;
  uint64_t through;  ///< The running measure, this element included.
};

}  // namespace ngramops::detail
