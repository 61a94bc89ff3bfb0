// Selection is one primitive: find the element at which the inclusive sum of a measure, in order of
// sort key, reaches a target. Top-k measures 1 an element; top-p and the draw measure mantissas
// within one bin.
//
// A back end offers it as a row class (CpuRow, ClusterRow) with these members:
//
//   first_pass(...)           reads the row; on a GPU in two halves, `scan` and `reduce`
//   build_histogram(...)      of the elements in a range
//   total()                   the histogram's weight
//   find_bins(binning, a, b)  its bins in which the inclusive sum reaches each target
//   locate(binning, search)   the element itself
//   sorted_top_k()            the sort keys that a search put in order, and room for their sums
//   codec(), id(position)     how sort keys are made, and the token at a position
//   Team                      the threads that call these together
#pragma once

#include "selection/weights.h"

namespace ngramops::detail {

struct FirstPassPlan {
  bool probabilities = false;
  float factor = 0;   ///< Of the histogram of the whole row, if one is wanted, or 0.
  int32_t top_k = 0;  ///< 0: no candidates are wanted.

  /// Only values above it can be chosen.
  NGRAMOPS_HOST_DEVICE float floor() const { return probabilities ? 0 : -kInfinity; }
};

struct RowStats {
  float best;           ///< The maximum, or NaN if the row holds one.
  KeyRange candidates;  ///< The best `top_k` elements are among them.
  Binning binning;      ///< Unless its factor is 0, it is that of a histogram of the whole row.
};

/// A search by count for at most this many also puts them in order.
inline constexpr int kMaxSortedTopK = 256;

struct Search {
  static constexpr int kCount = -1;

  KeyRange range;
  uint64_t target;    ///< For the inclusive sum times `multiplier`; 1 or more.
  uint64_t mass = 0;  ///< The measure of the whole range, or 0 if that is not known.
  int bin = kCount;   ///< Elements of other bins measure nothing.
  uint32_t multiplier = 1;
  uint32_t least = 1;          ///< That an element of the bin measures.
  bool wants_sort_key = true;  ///< Otherwise only `SearchResult::inclusive_sum` need be set.

  KeyRange next{};  ///< Where the following search will look, for a GPU to fetch at once.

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

  /// Ends the range of a search by count at its result. A search that `sorts`, but had too many
  /// candidates to, can do so then. Returns false if it had been narrowed already.
  NGRAMOPS_HOST_DEVICE bool narrow_to(SortKey result) {
    const bool first = mass == 0;
    range.last = result, mass = target;
    return first;
  }

  NGRAMOPS_HOST_DEVICE uint32_t measure(const Binning& binning, float value) const {
    const BinnedValue binned = binning.bin_of(value);
    return static_cast<int>(binned.bin) == bin ? binned.mantissa : bin == kCount;
  }
};

/// The bin of the histogram in which the inclusive sum reaches a target.
struct BinHit {
  uint32_t bin, multiplier;
  uint32_t least;  ///< Binning::min_mantissa.
  int right_shift;
  uint64_t mantissas;  ///< Their sum.
  Weight above;        ///< Of the higher octaves.
  uint64_t before;     ///< Of its octave's higher bins, before the shift.

  NGRAMOPS_HOST_DEVICE bool has_one_element() const { return mantissas < 2 * least; }

  /// The inclusive sum after that much of the bin.
  NGRAMOPS_HOST_DEVICE Weight inclusive_sum(uint64_t taken) const {
    return above + ((before + taken * multiplier) >> right_shift);
  }

  NGRAMOPS_HOST_DEVICE Weight end() const { return inclusive_sum(mantissas); }

  /// The most that a token of this bin, or of a later one, adds to the inclusive sum.
  NGRAMOPS_HOST_DEVICE Weight heaviest() const {
    return (uint64_t{least + least / 32 + 1} * multiplier >> right_shift) + 1;
  }

  /// The most that the inclusive sum can be through the token that takes it to `target`.
  NGRAMOPS_HOST_DEVICE Weight max_inclusive_sum(Weight target) const {
    return min_of(target + heaviest(), end());
  }

  /// For that token. The caller gives it a range.
  NGRAMOPS_HOST_DEVICE Search search(Weight target) const {
    return {.target = ((target - above) << right_shift) - before,
            .mass = mantissas,
            .bin = static_cast<int>(bin),
            .multiplier = multiplier,
            .least = least};
  }

  /// The inclusive sum through that token, if each one of the bin has this mantissa.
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

/// If the range falls short of the target, this is its last sort key.
struct SearchResult {
  SortKey sort_key;
  uint64_t inclusive_sum;  ///< The measure so far, this element included.
  bool sorted = false;     ///< `sorted_top_k()` holds the first `inclusive_sum` sort keys.
};

}  // namespace ngramops::detail
