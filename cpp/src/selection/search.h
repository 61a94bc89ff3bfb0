// Selection is one primitive: find the element at which a running measure, in rank order, reaches a
// target. Top-k measures 1 an element; top-p and the draw measure mantissas within one bin.
//
// A back end offers it as a row class (CpuRow, BlockRow) with these members:
//
//   survey(...)            reads the row
//   weigh(scale, range)    builds the histogram of those ranks
//   total(scale)           its weight
//   spot(scale, target)    its bin where the running weight reaches `target`; after `total`
//   locate(scale, search)  the element itself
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

struct Survey {
  float best;            ///< The maximum, or NaN if the row holds one.
  RankRange candidates;  ///< The first `top_k` ranks are among them.
  Scale scale;           ///< Unless its factor is 0, the whole row has been weighed on it.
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
