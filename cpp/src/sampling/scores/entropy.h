// A row's entropy, as an integer sum that is the same in any order.
//
// It is the logarithm of the total weight, plus the tokens' mean depth below the best one. The
// histogram puts each token at the middle of its bin, which is off by up to 0.011 nats. So the
// tokens of the head, the bins that hold 31/32 of the weight, are read again for their exact place,
// unless the histogram tells it.
#pragma once

#include "sampling/softmax.h"

namespace ngramops::detail {

class EntropySum {
 public:
  /// `multipliers` are those of one octave's bins.
  NGRAMOPS_HOST_DEVICE EntropySum(const Binning& binning, const uint32_t* multipliers, float best,
                                  Weight total)
      : binning_(binning),
        multipliers_(multipliers),
        best_(binning.bin_of(best)),
        dropped_(max_of(bit_width(total) - 40, 0)),
        total_(total >> dropped_) {}

  /// The last bin of the head is that in which the inclusive sum reaches this.
  NGRAMOPS_HOST_DEVICE static Weight head_target(Weight total) { return total - total / 32; }

  NGRAMOPS_HOST_DEVICE uint32_t best_bin() const { return best_.bin; }

  /// The term of a bin from the binning's lowest to `best_bin`.
  NGRAMOPS_HOST_DEVICE int64_t of_bin(uint32_t bin, uint64_t mantissas) const {
    return weight(bin, mantissas) * ((best_.bin - bin) * kStepsPerBin);
  }

  /// No head has as many bins: 2^22 tokens that far below the best weigh less than a 32nd of it.
  static constexpr uint32_t kMaxHeadBins = 1024;

  /// Of the bin that many below the best one: about a token's weight, or 0 past the head.
  NGRAMOPS_HOST_DEVICE int32_t coefficient(uint32_t below, uint32_t last_head_bin) const {
    if (below > best_.bin - last_head_bin) return 0;
    return static_cast<int32_t>(weight(best_.bin - below, best_.mantissa) / kCoefficientUnit);
  }

  /// The term of any token, in units of a coefficient. `coefficient(below)` gives that.
  template <class Coefficient>
  NGRAMOPS_HOST_DEVICE int64_t of_token(float value, const Coefficient& coefficient) const {
    const BinnedValue binned = binning_.bin_of<ScoreKind::kLargeLogits>(value, 0);
    return int64_t{coefficient(min_of(best_.bin - binned.bin, kMaxHeadBins - 1))} * height(binned);
  }

  /// The number of tokens whose mantissas have that sum, or -1 if it is not certain. It is for up
  /// to 46 tokens, and for any number if `values`, which hold the bin's, are just one.
  NGRAMOPS_HOST_DEVICE int32_t count_in(uint64_t mantissas, ValueRange values) const {
    const bool alike = values.low == values.high;
    const uint32_t each = alike ? binning_.bin_of(values.low).mantissa : Binning::kChordBase;
    const auto sum = static_cast<uint32_t>(mantissas);
    const uint32_t count = sum / each;
    const bool certain = alike | (uint64_t{count} * Binning::kMaxLogitMantissa <
                                  mantissas + Binning::kMaxLogitMantissa);
    return (certain & (sum == mantissas)) ? static_cast<int32_t>(count) : -1;
  }

  /// The terms of all of one bin's tokens.
  NGRAMOPS_HOST_DEVICE static int64_t of_tokens(int32_t count, uint64_t mantissas,
                                                int32_t coefficient) {
    constexpr int64_t kMiddle = Binning::kChordBase + kStepsPerBin / 2;
    return coefficient * (static_cast<int64_t>(mantissas) - count * kMiddle);
  }

  /// Of the terms of some bins and tokens. Such sums add up.
  NGRAMOPS_HOST_DEVICE static int64_t sum_of(int64_t bins, int64_t tokens) {
    return bins - tokens * kCoefficientUnit;
  }

  /// From the sum of all the terms.
  NGRAMOPS_HOST_DEVICE float entropy(int64_t sum, const Softmax& softmax) const {
    constexpr double kNatsPerStep = 0.6931471805599453 / (kBinsPerOctave * kStepsPerBin);
    double depth = static_cast<double>(sum) / static_cast<double>(total_) + height(best_);
    depth = static_cast<int64_t>(depth * 256) / 256.0;  // So that a lone token's is 0.
    return static_cast<float>(natural_log(softmax.total_in_best) +
                              max_of(depth, 0.0) * kNatsPerStep);
  }

 private:
  static constexpr int32_t kStepsPerBin = 2048, kCoefficientUnit = 1024;

  /// Above the middle of its bin, in steps.
  NGRAMOPS_HOST_DEVICE static int32_t height(BinnedValue binned) {
    return static_cast<int32_t>(binned.mantissa - Binning::kChordBase) - kStepsPerBin / 2;
  }

  /// In units that make the row's less than 2^40, which leaves room for the depth.
  NGRAMOPS_HOST_DEVICE int64_t weight(uint32_t bin, uint64_t mantissas) const {
    const int shift = binning_.top - static_cast<int>(bin / kBinsPerOctave) + dropped_;
    return static_cast<int64_t>(mantissas * multipliers_[bin % kBinsPerOctave] >>
                                min_of(shift, 63));
  }

  Binning binning_;
  const uint32_t* multipliers_;
  BinnedValue best_;
  int dropped_;
  Weight total_;
};

}  // namespace ngramops::detail
