// Selection is one primitive: find the element at which a running measure, in rank order, reaches a
// target. Top-k measures 1 an element; top-p and the draw measure mantissas within one bin.
//
// A back end offers it as a row class (CpuRow, BlockRow) with these members:
//
//   survey(...)            reads the row; on a GPU, in two halves: scan and conclude
//   weigh(scale, range)    builds the histogram of those ranks
//   total()                its weight
//   spots(scale, a, b)     its bins where the running weight reaches each target
//   locate(scale, search)  the element itself
//   shortlist()            the ranks that a search put in order, and room for as many weights
//   ranking(), id(at)      how ranks are made, and the token at a position
//   Team                   the threads that call these together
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

/// A search by count for at most this many also puts them in order.
inline constexpr int kShortlist = 256;

struct Search {
  static constexpr int kCount = -1;

  RankRange range;
  uint64_t target;    ///< For the running measure times `multiplier`; 1 or more.
  uint64_t mass = 0;  ///< The measure of the whole range, or 0 if that is not known.
  int bin = kCount;   ///< Elements of other bins measure nothing.
  uint32_t multiplier = 1;
  uint32_t least = 1;      ///< That an element of the bin measures.
  bool wants_rank = true;  ///< Otherwise only `Located::through` need be set.

  RankRange next{};  ///< Where the following search will look: worth fetching in the same pass.

  NGRAMOPS_HOST_DEVICE bool reaches(uint64_t measure) const {
    return measure * multiplier >= target;
  }
  /// How many elements that measure `each` must follow `passed` to reach the target.
  /// `each` is not 0, and `passed` falls short.
  NGRAMOPS_HOST_DEVICE uint64_t count_to_reach(uint64_t passed, uint32_t each) const {
    // A GPU divides 64-bit integers slowly. The guess is low, by less than 2 in a million.
    const uint64_t lacking = target - passed * multiplier, step = uint64_t{each} * multiplier;
    auto count =
        static_cast<uint64_t>(static_cast<float>(lacking) / static_cast<float>(step) * 0.999999f);
    while (count * step < lacking) ++count;
    return count;
  }
  NGRAMOPS_HOST_DEVICE bool shortlists() const { return bin == kCount && target <= kShortlist; }

  NGRAMOPS_HOST_DEVICE uint32_t measure(const Scale& scale, float value) const {
    const Level level = scale.level(value);
    return static_cast<int>(level.bin) == bin ? level.mantissa : bin == kCount;
  }
};

/// A bin of the histogram.
struct Spot {
  uint32_t bin, multiplier;
  uint32_t least;  ///< Scale::least_mantissa.
  int drop;
  uint64_t mantissas;  ///< Their sum.
  Weight above;        ///< Of the higher octaves.
  uint64_t before;     ///< Of its octave's higher bins, before the drop.

  NGRAMOPS_HOST_DEVICE bool holds_one() const { return mantissas < 2 * least; }

  /// The running weight after that much of the bin.
  NGRAMOPS_HOST_DEVICE Weight through(uint64_t taken) const {
    return above + ((before + taken * multiplier) >> drop);
  }

  NGRAMOPS_HOST_DEVICE Weight end() const { return through(mantissas); }

  /// The most that the running weight can be through the token that takes it to `target`.
  NGRAMOPS_HOST_DEVICE Weight most_through(Weight target) const {
    const Weight heaviest = (uint64_t{least + least / 32 + 1} * multiplier >> drop) + 1;
    return min_of(target + heaviest, end());
  }

  /// For that token. The caller gives it a range.
  NGRAMOPS_HOST_DEVICE Search search(Weight target) const {
    return {.target = ((target - above) << drop) - before,
            .mass = mantissas,
            .bin = static_cast<int>(bin),
            .multiplier = multiplier,
            .least = least};
  }

  /// The running weight through that token, if each one of the bin has this mantissa.
  NGRAMOPS_HOST_DEVICE Weight through_ties(Weight target, uint32_t each) const {
    return through(search(target).count_to_reach(0, each) * each);
  }
};

struct Spots {
  Spot a, b;
};

struct Shortlist {
  Rank ranks[kShortlist];
  Weight running[kShortlist];
};

/// If the range falls short of the target, this is its last rank.
struct Located {
  Rank rank;
  uint64_t through;  ///< The running measure, this element included.

  /// `shortlist()` holds the first `through` ranks in order. If a search that shortlists could not
  /// do that, it can once its range ends at `rank` and its mass is the target.
  bool listed = false;
};

}  // namespace ngramops::detail
