// A token's weight is an integer, so that sums do not depend on their order. That is what makes the
// CPU, CUDA and every batch shape agree.
//
// A value has a level: one of 32 bins an octave, and a mantissa. Its weight is the mantissa times a
// step that depends only on the bin, so a histogram of mantissas holds every bin's exact weight.
#pragma once

#include "selection/ranks.h"

namespace ngramops::detail {

/// Below 2^100 for a whole row.
using Weight = __uint128_t;

inline constexpr int kBinsPerOctave = 32;
inline constexpr int kBins = 4096;

/// From the top one down. Lower tokens weigh nothing: 2^22 of them hold less than 2^-18 of a row.
inline constexpr int kOctaves = 41;

inline constexpr float kLog2E = 1.44269504f;
inline constexpr float kLeastProbability = 0x1p-40f;

struct Level {
  uint32_t bin, mantissa;
};

NGRAMOPS_HOST_DEVICE Weight shift_rounding_up(Weight value, int bits) {
  if (value == 0) return 0;
  return bits < 128 ? ((value - 1) >> bits) + 1 : 1;
}

/// `numerator / 2^shift`, from 0 to 1, with a shift of 32 or more.
struct Fraction {
  uint64_t numerator;
  int shift;

  NGRAMOPS_HOST_DEVICE static Fraction of(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value) & 0x7fffffff, exponent = bits >> 23;
    const uint64_t mantissa = (bits & 0x7fffff) | (exponent ? 0x800000 : 0);
    return {mantissa << 9, 159 - static_cast<int>(max_of(exponent, 1u))};
  }

  /// This share of `whole / 2^whole_shift`, rounded up.
  NGRAMOPS_HOST_DEVICE Weight share_of(Weight whole, int whole_shift = 0) const {
    const Weight low = Weight{static_cast<uint32_t>(whole)} * numerator;
    const Weight scaled = (whole >> 32) * numerator + ((low + 0xffffffff) >> 32);
    return shift_rounding_up(scaled, shift - 32 + whole_shift);
  }
};

enum class Source : uint8_t {
  kLogits,
  kFarLogits,  ///< Too large for the fixed point, so the maximum is subtracted first.
  kProbabilities,
};

/// Maps a row's values to levels.
///
/// For logits, one fused multiply-add gives `128 + octaves` in [128, 256), whose bits are a
/// fixed-point number. The bias is whole, so any bias gives the same weights as long as the top 41
/// octaves fit. Within a bin, the weight follows the chord of 2^x, which is off by at most 6e-5.
struct Scale {
  /// 2048 / (2^(1/32) - 1), so that adding the low 11 bits spans one bin.
  static constexpr uint32_t kChordBase = 93528;
  static constexpr float kLargestOctave = 0x1p22f;

  Source source = Source::kLogits;
  float factor = 0;  ///< Octaves for each unit of a logit.
  float bias = 0;
  float origin = 0;
  int top = 0;  ///< The octave of the row's best value.

  /// The scale that puts `value` in the first octave that can be the top one, or just above.
  NGRAMOPS_HOST_DEVICE static Scale around(float value, float factor, bool probabilities) {
    if (probabilities) return {Source::kProbabilities, factor, 0, 0, 127};
    const float octave = value * factor;
    const bool near = __builtin_fabsf(octave) < kLargestOctave;
    Scale scale{near ? Source::kLogits : Source::kFarLogits, factor,
                129 + kOctaves - (near ? __builtin_floorf(octave) : 0), near ? 0 : value};
    scale.top = scale.level(value).bin / kBinsPerOctave;
    return scale;
  }

  /// Makes `best` the top of a scale that was built around a guess. False if it does not fit.
  NGRAMOPS_HOST_DEVICE bool adopt(float best) {
    if (source == Source::kProbabilities) return true;
    const float place = __builtin_fmaf(best, factor, bias);
    top = level(best).bin / kBinsPerOctave;
    return place >= 128 + kOctaves && place < 256 &&
           __builtin_fabsf(best * factor) < kLargestOctave;
  }

  /// Values that weigh nothing, NaN among them, sink into an octave that is never read. `spread`,
  /// below 32, picks their bin there, so that neighbours do not queue for one counter.
  template <Source kSource>
  NGRAMOPS_HOST_DEVICE Level level(float value, uint32_t spread) const {
    if constexpr (kSource == Source::kProbabilities) {
      const float sink = bit_cast<float>((127 - kOctaves) << 23 | spread << 18);
      const auto bits = bit_cast<uint32_t>(min_of(at_least(value, sink), 1.0f));
      const int dropped = max_of(110 - static_cast<int>(bits >> 23), 0);
      return {bits >> 18, ((bits & 0x7fffff) | 0x800000) >> dropped};
    } else {
      if constexpr (kSource == Source::kFarLogits) value = value == origin ? 0 : value - origin;
      const float sink = bit_cast<float>(134 << 23 | spread << 11);
      const auto bits = bit_cast<uint32_t>(at_least(__builtin_fmaf(value, factor, bias), sink));
      return {bits >> 11 & (kBins - 1), kChordBase + (bits & 0x7ff)};
    }
  }

  NGRAMOPS_HOST_DEVICE Level level(float value, uint32_t spread = 0) const {
    // With an origin of 0, the far rule is the near one.
    return source == Source::kProbabilities ? level<Source::kProbabilities>(value, spread)
                                            : level<Source::kFarLogits>(value, spread);
  }

  /// A bin's step is `multiplier(bin) << shift(depth)`, where `depth` counts octaves from the top.
  NGRAMOPS_HOST_DEVICE uint32_t multiplier(uint32_t bin) const {
    if (source == Source::kProbabilities) return 1;
    return static_cast<uint32_t>(0x1p20f * (bin & 1 ? 1.02189715f : 1) *
                                 (bin & 2 ? 1.04427378f : 1) * (bin & 4 ? 1.09050773f : 1) *
                                 (bin & 8 ? 1.18920712f : 1) * (bin & 16 ? 1.41421356f : 1));
  }
  NGRAMOPS_HOST_DEVICE int shift(int depth) const {
    return max_of((source == Source::kProbabilities ? 17 : kOctaves - 1) - depth, 0);
  }

  NGRAMOPS_HOST_DEVICE int depth(uint32_t bin) const { return top - bin / kBinsPerOctave; }
  NGRAMOPS_HOST_DEVICE int lowest_bin() const { return (top - kOctaves + 1) * kBinsPerOctave; }

  NGRAMOPS_HOST_DEVICE Weight weight(uint32_t bin, uint64_t mantissas) const {
    return Weight{mantissas * multiplier(bin)} << shift(depth(bin));
  }

  /// The least sum of the bin's mantissas that weighs `wanted` or more.
  NGRAMOPS_HOST_DEVICE uint64_t mantissas_for(uint32_t bin, Weight wanted) const {
    const auto steps = static_cast<uint64_t>(shift_rounding_up(wanted, shift(depth(bin))));
    return ceil_div<uint64_t>(steps, multiplier(bin));
  }

  /// No token of the bin has a smaller mantissa, and none exceeds it by more than a 32nd, plus 1.
  NGRAMOPS_HOST_DEVICE uint32_t least_mantissa(uint32_t bin) const {
    if (source != Source::kProbabilities) return kChordBase;
    return level<Source::kProbabilities>(bit_cast<float>(bin << 18), 0).mantissa;
  }

  /// Holds every value of the bins from `high` down to `low`, and perhaps a few more.
  NGRAMOPS_HOST_DEVICE ValueRange values(uint32_t high, uint32_t low) const {
    if (source == Source::kProbabilities) {
      const float edge = bit_cast<float>(((high + 1) << 18) - 1);
      return {bit_cast<float>(low << 18), edge > 1 ? kInfinity : edge};
    }
    const double first = 128.0 - bias, unit = 1.0 / factor;
    return {static_cast<float>((first + low / 32.0 - 0x1p-15) * unit + origin),
            static_cast<float>((first + (high + 1) / 32.0 + 0x1p-15) * unit + origin)};
  }

 private:
  NGRAMOPS_HOST_DEVICE static float at_least(float value, float floor) {
#ifdef __CUDA_ARCH__
    return fmaxf(value, floor);
#else
    return value > floor ? value : floor;
#endif
  }
};

}  // namespace ngramops::detail
