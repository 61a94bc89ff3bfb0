// Selection is one primitive: find the element at which a running measure, in rank order, reaches a
// target. Top-k measures 1 an element; top-p and the draw measure mantissas within one bin.
//
// A back end offers it as a row class (CpuRow, ClusterRow) with these members:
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

struct FirstPassPlan {
  bool probabilities = false;
  float factor = 0;   ///< Of a weighing of the whole row that will follow, or 0.
  int32_t top_k = 0;  ///< 0: no candidates are wanted.

  /// Only values above it can be chosen.
  NGRAMOPS_HOST_DEVICE float floor() const { return probabilities ? 0 : -kInfinity; }
};

struct RowStats {
  float best;           ///< The maximum, or NaN if the row holds one.
  KeyRange candidates;  ///< The first `top_k` ranks are among them.
  Binning binning;      ///< Unless its factor is 0, the whole row has been weighed on it.
};

/// A search by count for at most this many also puts them in order.
inline constexpr int kMaxSortedTopK = 256;

struct Search {
  static constexpr int kCount = -1;

  KeyRange range;
  uint64_t target;    ///< For the running measure times `multiplier`; 1 or more.
  uint64_t mass = 0;  ///< The measure of the whole range, or 0 if that is not known.
  int bin = kCount;   ///< Elements of other bins measure nothing.
  uint32_t multiplier = 1;
  uint32_t least = 1;          ///< That an element of the bin measures.
  bool wants_sort_key = true;  ///< Otherwise only `SearchResult::inclusive_sum` need be set.

  KeyRange next{};  ///< Where the following search will look: worth fetching in the same pass.

  NGRAMOPS_HOST_DEVICE bool reaches(uint64_t measure) const {
    return measure * multiplier >= target;
  }
  /// How many elements that measure `each` must follow `prefix` to reach the target.
  /// `each` is not 0, and `prefix` falls short.
  NGRAMOPS_HOST_DEVICE uint64_t count_to_reach(uint64_t prefix, uint32_t each) const {
    // A GPU divides 64-bit integers slowly. The guess is low, by less than 2 in a million.
    const uint64_t lacking = target - prefix * multiplier, step = uint64_t{each} * multiplier;
    auto count =
        static_cast<uint64_t>(static_cast<float>(lacking) / static_cast<float>(step) * 0.999999f);
    while (count * step < lacking) ++count;
    return count;
  }
  NGRAMOPS_HOST_DEVICE bool sorts() const { return bin == kCount && target <= kMaxSortedTopK; }

  NGRAMOPS_HOST_DEVICE uint32_t measure(const Binning& binning, float value) const {
    const BinnedValue binned = binning.bin_of(value);
    return static_cast<int>(binned.bin) == bin ? binned.mantissa : bin == kCount;
  }
};

/// A bin of the histogram.
struct BinHit {
  uint32_t bin, multiplier;
  uint32_t least;  ///< Binning::least_mantissa.
  int right_shift;
  uint64_t mantissas;  ///< Their sum.
  Weight above;        ///< Of the higher octaves.
  uint64_t before;     ///< Of its octave's higher bins, before the drop.

  NGRAMOPS_HOST_DEVICE bool has_one_element() const { return mantissas < 2 * least; }

  /// The running weight after that much of the bin.
  NGRAMOPS_HOST_DEVICE Weight inclusive_sum(uint64_t taken) const {
    return above + ((before + taken * multiplier) >> right_shift);
  }

  NGRAMOPS_HOST_DEVICE Weight end() const { return inclusive_sum(mantissas); }

  /// The most that the running weight can be through the token that takes it to `target`.
  NGRAMOPS_HOST_DEVICE Weight max_inclusive_sum(Weight target) const {
    const Weight heaviest = (uint64_t{least + least / 32 + 1} * multiplier >> right_shift) + 1;
    return min_of(target + heaviest, end());
  }

  /// For that token. The caller gives it a range.
  NGRAMOPS_HOST_DEVICE Search search(Weight target) const {
    return {.target = ((target - above) << right_shift) - before,
            .mass = mantissas,
            .bin = static_cast<int>(bin),
            .multiplier = multiplier,
            .least = least};
  }

  /// The running weight through that token, if each one of the bin has this mantissa.
  NGRAMOPS_HOST_DEVICE Weight inclusive_sum_of_ties(Weight target, uint32_t each) const {
    return inclusive_sum(search(target).count_to_reach(0, each) * each);
  }
};

struct BinHitPair {
  BinHit a, b;
};

struct SortedTopK {
  SortKey sort_keys[kMaxSortedTopK];
  Weight inclusive_sums[kMaxSortedTopK];
};

/// If the range falls short of the target, this is its last rank.
struct SearchResult {
  SortKey sort_key;
  uint64_t inclusive_sum;  ///< The running measure, this element included.

  /// `sorted_top_k()` holds the first `inclusive` ranks in order. If a search that shortlists could
  /// not do that, it can once its range ends at `sort_key` and its mass is the target.
  bool sorted = false;
};

}  // namespace ngramops::detail
