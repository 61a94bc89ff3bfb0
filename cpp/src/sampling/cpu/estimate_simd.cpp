#include "sampling/cpu/estimate_simd.h"

#include "selection/cpu/tiles.h"

namespace ngramops::detail {
namespace {

constexpr int kSums = 4;  ///< Of a tile's weights. Each adds few, so that it rounds little.

#if NGRAMOPS_SIMD_LEVEL > 0
/// Follows Binning to the bit, but rounds each weight to a float.
class Weigher {
 public:
  /// A rounding for each term of a sum and each round of adding those up, and for AVX2's table.
  static constexpr double kError =
      (kTileSize / kLanes / kSums + 3 + (kLanes == 8 ? 4 : 0)) * 0x1p-24;

  Weigher(const Binning& binning, float) : factor_(binning.factor), bias_(binning.bias) {
    const auto multiplier = [](uint32_t bin) {
      return static_cast<float>(Binning::multiplier_within_octave(bin, false)) * 0x1p-23f;
    };
    // `scale_of` adds a bin's bits to these. They then are its multiplier times 2^(octave - 64).
    const auto less_bin = [&](uint32_t bin, uint32_t bits) {
      return bit_cast<uint32_t>(multiplier(bin) * 0x1p-64f) - ((kFirstBin + bits) << 18);
    };
    for (uint32_t i = 0; i < kLanes; ++i) {
      low_[i] = kLanes == 16 ? less_bin(i, i) : bit_cast<uint32_t>(multiplier(i));
      high_[i] = kLanes == 16 ? less_bin(i + 16, i + 16) : less_bin(i % 4 * 8, i % 4 * 8);
    }
  }

  /// What the binning's weight is for each unit of a sum.
  static double unit(const Binning& binning, float) { return __builtin_ldexp(1, 87 - binning.top); }

  FloatVector add(FloatVector sum, FloatVector x) const {
    const auto bits =
        bit_cast<WordVector>(greater_of(multiply_add(x, splat(factor_), splat(bias_)), splat(128)));
    const FloatVector mantissa =
        bit_cast<FloatVector>((bits & 0x7ff) | bit_cast<uint32_t>(0x1p23f)) -
        (0x1p23f - Binning::kChordBase);
    return multiply_add(scale_of(bits), mantissa, sum);
  }

 private:
  static constexpr uint32_t kFirstBin = 134 << 12;  ///< The bits of 128, less the low 11.

  FloatVector scale_of(WordVector bits) const {
#if NGRAMOPS_SIMD_LEVEL == 2
    const WordVector bin = bits >> 11;
    const auto found = _mm512_permutex2var_epi32(bit_cast<__m512i>(low_), bit_cast<__m512i>(bin),
                                                 bit_cast<__m512i>(high_));
    return bit_cast<FloatVector>(bit_cast<WordVector>(found) + (bin << 18));
#else
    const WordVector eighth = bits >> 14;
    return bit_cast<FloatVector>(look_up_among_four(high_, eighth) + (eighth << 21)) *
           bit_cast<FloatVector>(look_up(low_, bits >> 11));
#endif
  }

  float factor_, bias_;
  WordVector low_{}, high_{};
};
#else
/// With four lanes a table is slow, so this takes a cubic for each power of 2.
class Weigher {
 public:
  /// More than the cubic's own error, 1.1e-4, and twice that of a weight's chord, 7e-5.
  static constexpr double kError = 0x1p-11;

  Weigher(const Binning& binning, float origin) : factor_(binning.factor), origin_(origin) {}

  static double unit(const Binning& binning, float origin) {
    return static_cast<double>(binning.weight(origin));
  }

  FloatVector add(FloatVector sum, FloatVector value) const {
    const FloatVector x = greater_of((value - origin_) * factor_, splat(-120));
    const FloatVector shifted = x + 0x1.8p23f;  // Its low bits are the nearest integer.
    const FloatVector rest = x - (shifted - 0x1.8p23f);
    FloatVector power = splat(0.05500893f);
    for (const float term : {0.24221096f, 0.69328293f, 1.0f})
      power = multiply_add(power, rest, splat(term));
    return sum + bit_cast<FloatVector>(bit_cast<WordVector>(power) +
                                       (bit_cast<WordVector>(shifted) << 23));
  }

 private:
  float factor_, origin_;
};
#endif

template <bool kFillsHead>
WeighedRow weigh_as(const float* values, int64_t count, const Binning& binning, float origin,
                    float* maxima, const RowHead head) {
  const Weigher weigher(binning, origin);
  FloatVector sums[kSums] = {};
  double totals[kLanes] = {};
  int64_t held = 0;
  const RowSummary summary = summarize_tiles(
      values, count, maxima,
      [&](FloatVector x, int i) {
        sums[i % kSums] = weigher.add(sums[i % kSums], x);
#if NGRAMOPS_SIMD_LEVEL > 0
        if (kFillsHead)
          held += store_lanes(head.values + held, x, lanes_not_below(x, splat(head.least)));
#endif
      },
      [&](int64_t first) {
        const FloatVector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (int lane = 0; lane < kLanes; ++lane) totals[lane] += sum[lane];
        for (FloatVector& each : sums) each = FloatVector{};
        if (kFillsHead) head.ends[first / kTileSize] = static_cast<uint32_t>(held);
      });
  double total = 0;
  for (const double each : totals) total += each;
  return {summary, total * Weigher::unit(binning, origin), Weigher::kError};
}

}  // namespace

template <SimdLevel Level>
float EstimateKernels<Level>::take_sample(const float* values, int64_t size, float* sample) {
  FloatVector best = splat(-kInfinity);
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t column = i % kTileColumns;
    const FloatVector x = load_vector(values + (i - column) * kSampleStep + column);
    store_vector(sample + i, x), best = greater_of(x, best);
  }
  return max_of_lanes(best);
}

template <SimdLevel Level>
float EstimateKernels<Level>::least_of_head(const float* sample, int64_t size,
                                            const Binning& binning, float best, float share,
                                            float* weights) {
  if (Level == SimdLevel::kBaseline) return kNaN;
  const Weigher weigher(binning, best);
  FloatVector all{};
  for (int64_t i = 0; i < size; i += kLanes) {
    const FloatVector weight = weigher.add(FloatVector{}, load_vector(sample + i));
    store_vector(weights + i, weight), all += weight;
  }
  // The best one would make the sum too large in the few samples that have a very heavy token.
  const float heaviest = weigher.add(FloatVector{}, splat(best))[0],
              others = sum_of_lanes(all) - heaviest;
  if (!(others > 3 * heaviest)) return kNaN;
  const float tail = 0.8f * (1 - share) * others;  // With a margin for the sample's error.
  float least = best - 32 / binning.factor;
  for (float octaves = 16; octaves > 0.1f; octaves /= 2) {
    const float bound = least + octaves / binning.factor;
    const auto weights_below = [&](int64_t i) -> FloatVector {
      return load_vector(sample + i) < bound ? load_vector(weights + i) : 0;
    };
    FloatVector below{};
    for (int64_t first = 0; first < size; first += kTileColumns) {
      FloatVector run = weights_below(first);
      for (int i = kLanes; i < kTileColumns; i += kLanes) run += weights_below(first + i);
      below += run;  // Each of these waits for the last.
    }
    if (sum_of_lanes(below) <= tail) least = bound;
  }
  int32_t held = 0;
  for (int64_t i = 0; i < size; ++i) held += sample[i] >= least;
  return held > 0 && held < size / 2 ? least : kNaN;
}

template <SimdLevel Level>
WeighedRow EstimateKernels<Level>::weigh(const float* values, int64_t count, const Binning& binning,
                                         float origin, float* maxima, const RowHead& head) {
  return (head.least == head.least ? weigh_as<true> : weigh_as<false>)(values, count, binning,
                                                                       origin, maxima, head);
}

template struct EstimateKernels<kCompiledLevel>;

}  // namespace ngramops::detail
