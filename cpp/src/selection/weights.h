// A token's weight is an integer, so that sums do not depend on their order. That is what makes the
// CPU, CUDA and every batch shape agree.
//
// A value has a bin, one of 32 an octave, and a mantissa. Within its octave it weighs the
// mantissa times the bin's multiplier, so a histogram of mantissas holds every bin's exact weight.
// An octave's sum, whole or in part, is then shifted down by its depth below the top octave.
#pragma once

#include "selection/sort_keys.h"

namespace ngramops::detail {

/// Below 2^63 for a whole row.
using Weight = uint64_t;

inline constexpr int kBinsPerOctave = 32;
inline constexpr int kBins = 4096;
inline constexpr int kProbabilityShift = 18;  ///< From a probability's bits to its bin.

/// From the top one down. Lower tokens weigh nothing: 2^22 of them hold less than 2^-18 of a row.
inline constexpr int kOctaves = 41;

inline constexpr float kLog2E = 1.44269504f;
inline constexpr float kMinProbability = 0x1p-40f;

struct BinnedValue {
  uint32_t bin, mantissa;
};

/// From 0 to 1, in units of 2^-63. It is exact for every float that can reach past the first token.
struct Fraction {
  uint64_t units;

  NGRAMOPS_HOST_DEVICE static Fraction of(float value) {
    return {static_cast<uint64_t>(value * 0x1p63f)};
  }

  NGRAMOPS_HOST_DEVICE bool is_whole() const { return units >> 63; }

  NGRAMOPS_HOST_DEVICE Fraction times(Fraction other) const {
    return {high_product(units, other.units) << 1 | units * other.units >> 63};
  }

  /// Rounded up.
  NGRAMOPS_HOST_DEVICE Weight share_of(Weight whole) const {
    return high_product(2 * whole, units) + (2 * whole * units != 0);
  }

  /// What a running weight must reach to hold this share, and a token.
  NGRAMOPS_HOST_DEVICE Weight target_in(Weight whole) const {
    return max_of<Weight>(share_of(whole), 1);
  }
};

enum class ScoreKind : uint8_t {
  kLogits,
  kLargeLogits,  ///< Too large for the fixed point, so the maximum is subtracted first.
  kProbabilities,
};

/// Maps a row's values to bins and mantissas.
///
/// For logits, one fused multiply-add gives `128 + octaves` in [128, 256), whose bits are a
/// fixed-point number. The bias is whole, so any bias gives the same weights as long as the top 41
/// octaves fit. Within a bin, the weight follows the chord of 2^x, which is off by at most 6e-5.
struct Binning {
  /// 2048 / (2^(1/32) - 1), so that adding the low 11 bits spans one bin.
  static constexpr uint32_t kChordBase = 93528, kMaxLogitMantissa = kChordBase + 2047;
  static constexpr float kLargestOctave = 0x1p22f;

  ScoreKind kind = ScoreKind::kLogits;
  float factor = 0;  ///< Octaves for each unit of a logit.
  float bias = 0;
  float origin = 0;
  float inverse = 0;  ///< 4 / factor, which is never denormal, as a thread may flush those.
  int top = 0;        ///< The octave of the row's best value.

  /// The binning that puts `value` in the first octave that can be the top one, or just above.
  NGRAMOPS_HOST_DEVICE static Binning around(float value, float factor, bool probabilities) {
    if (probabilities) return {ScoreKind::kProbabilities, factor, 0, 0, 0, 127};
    const float octave = value * factor;
    const bool near = __builtin_fabsf(octave) < kLargestOctave;
    Binning binning{near ? ScoreKind::kLogits : ScoreKind::kLargeLogits, factor,
                    129 + kOctaves - (near ? __builtin_floorf(octave) : 0), near ? 0 : value,
                    4 / factor};
    binning.top = binning.bin_of(value).bin / kBinsPerOctave;
    return binning;
  }

  /// Makes `best` the top of a binning that was built around a guess. False if it does not fit.
  NGRAMOPS_HOST_DEVICE bool set_maximum(float best) {
    if (kind == ScoreKind::kProbabilities) return true;
    const float place = __builtin_fmaf(best, factor, bias);
    top = bin_of(best).bin / kBinsPerOctave;
    return place >= 128 + kOctaves && place < 256 &&
           __builtin_fabsf(best * factor) < kLargestOctave;
  }

  /// Values that weigh nothing, NaN among them, sink into octaves that are never read. `spread`,
  /// below 32, picks the bin of those at the very bottom, so that they do not queue for one
  /// counter.
  template <ScoreKind kKind>
  NGRAMOPS_HOST_DEVICE BinnedValue bin_of(float value, uint32_t spread) const {
    if constexpr (kKind == ScoreKind::kProbabilities) {
#if NGRAMOPS_PTX
      // Integer instructions and comparisons are the scarcer kind. The sink is too small to change
      // a value that weighs anything, and a product that is denormal shifts the mantissa.
      const float sink = bit_cast<float>((127 - kOctaves - 26) << 23 | spread << kProbabilityShift);
      const float kept = __saturatef(value) + sink;
      const auto bits = bit_cast<uint32_t>(kept);
      return {bits >> kProbabilityShift,
              min_of(cuda::significand(bits), bit_cast<uint32_t>(__fmul_rz(kept, 0x1p-109f)))};
#else
      const float sink = bit_cast<float>((127 - kOctaves) << 23 | spread << kProbabilityShift);
      const auto bits = bit_cast<uint32_t>(min_of(at_least(value, sink), 1.0f));
      const int dropped = max_of(110 - static_cast<int>(bits >> 23), 0);
      return {bits >> kProbabilityShift, ((bits & 0x7fffff) | 0x800000) >> dropped};
#endif
    } else {
      if constexpr (kKind == ScoreKind::kLargeLogits) value = value == origin ? 0 : value - origin;
      const float sink = bit_cast<float>(134 << 23 | spread << 11);
      const auto bits = bit_cast<uint32_t>(at_least(__builtin_fmaf(value, factor, bias), sink));
      return {bits >> 11 & (kBins - 1), kChordBase + (bits & 0x7ff)};
    }
  }

  NGRAMOPS_HOST_DEVICE BinnedValue bin_of(float value, uint32_t spread = 0) const {
    // With an origin of 0, the rule for large logits is the usual one.
    const BinnedValue a = bin_of<ScoreKind::kProbabilities>(value, spread);
    const BinnedValue b = bin_of<ScoreKind::kLargeLogits>(value, spread);
    return {probabilities() ? a.bin : b.bin, probabilities() ? a.mantissa : b.mantissa};
  }

  /// For logits, 2^23 times 2^(bin % 32 / 32).
  NGRAMOPS_HOST_DEVICE static uint32_t multiplier_within_octave(uint32_t bin, bool probabilities) {
    const float power = 0x1p23f * (bin & 1 ? 1.02189715f : 1) * (bin & 2 ? 1.04427378f : 1) *
                        (bin & 4 ? 1.09050773f : 1) * (bin & 8 ? 1.18920712f : 1) *
                        (bin & 16 ? 1.41421356f : 1);
    return probabilities ? 1 : static_cast<uint32_t>(power);
  }

  /// Probabilities weigh `floor(p * 2^40)` exactly: their octaves are shifted up, not down.
  NGRAMOPS_HOST_DEVICE int left_shift(int octave) const {
    return probabilities() ? max_of(octave - 110, 0) : 0;
  }
  NGRAMOPS_HOST_DEVICE int right_shift(int octave) const {
    return probabilities() ? 0 : top - octave;
  }

  NGRAMOPS_HOST_DEVICE uint32_t multiplier(uint32_t bin) const {
    return multiplier_within_octave(bin, probabilities()) << left_shift(bin / kBinsPerOctave);
  }

  NGRAMOPS_HOST_DEVICE bool probabilities() const { return kind == ScoreKind::kProbabilities; }
  NGRAMOPS_HOST_DEVICE uint32_t lowest_bin() const { return (top - kOctaves + 1) * kBinsPerOctave; }

  /// Of one token on its own.
  NGRAMOPS_HOST_DEVICE Weight weight(float value) const {
    const BinnedValue of = bin_of(value);
    return of.bin < lowest_bin()
               ? 0
               : uint64_t{of.mantissa} * multiplier(of.bin) >> right_shift(of.bin / kBinsPerOctave);
  }

  /// No token of the bin has a smaller mantissa, and none exceeds it by more than a 32nd, plus 1.
  NGRAMOPS_HOST_DEVICE uint32_t min_mantissa(uint32_t bin) const {
    if (kind != ScoreKind::kProbabilities) return kChordBase;
    return bin_of<ScoreKind::kProbabilities>(bit_cast<float>(bin << kProbabilityShift), 0).mantissa;
  }

  /// Holds every value of the bins from `high` down to `low`, and perhaps a few more.
  NGRAMOPS_HOST_DEVICE ValueRange values(uint32_t high, uint32_t low) const {
    const float edge = bit_cast<float>(((high + 1) << kProbabilityShift) - 1);
    // In units of four octaves.
    const float first = 32 - bias * 0.25f, margin = (__builtin_fabsf(first) + 32) * 0x1p-21f;
    const float least = (first + static_cast<float>(low) * 0x1p-7f - margin) * inverse + origin;
    const float most = (first + static_cast<float>(high + 1) * 0x1p-7f + margin) * inverse + origin;
    return {probabilities() ? bit_cast<float>(low << kProbabilityShift) : least,
            probabilities() ? (edge > 1 ? kInfinity : edge) : most};
  }

 private:
  NGRAMOPS_HOST_DEVICE static float at_least(float value, float floor) {
#if NGRAMOPS_PTX
    return fmaxf(value, floor);
#else
    return value > floor ? value : floor;
#endif
  }
};

}  // namespace ngramops::detail
