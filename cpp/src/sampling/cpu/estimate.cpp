#include "sampling/cpu/estimate.h"

#include <algorithm>

#include "sampling/state_machine.h"

namespace ngramops::detail {
namespace {

/// More than the estimate's own error, 2e-4, and twice that of a weight's chord, 7e-5.
constexpr double kRowError = 0x1p-11;
/// Here each token's weight is rounded on its own; in the histogram, each octave's.
constexpr double kRoundingError = 0x1p-24;

double share(Fraction fraction) { return static_cast<double>(fraction.units) * 0x1p-63; }

/// Of the first token whose running weight reaches the draw, with every error on one `side`: -1 or
/// 1. The true place lies between the two.
size_t place_drawn(std::span<const Weight> inclusive_sums, double last_weight, double total,
                   const RowParams& params, int side) {
  const auto reaching = [&](double target) -> size_t {
    return std::lower_bound(inclusive_sums.begin(), inclusive_sums.end(), target) -
           inclusive_sums.begin();
  };
  double kept = total * (1 + side * kRowError);
  if (params.cuts) {
    kept *= share(params.top_p);
    const size_t cut = reaching(kept);
    kept = cut < inclusive_sums.size() ? inclusive_sums[cut] : side > 0 ? kept + last_weight : kept;
  }
  return reaching(share(params.u) * kept * (1 + side * kRoundingError));
}

}  // namespace

std::optional<SampleResult> draw_by_estimate(CpuRow& row, const RowParams& params, float best) {
  const double in_best = row.estimated_weight();
  if (!(in_best > 0)) return {};
  const Binning binning = Binning::around(best, params.factor, false);
  const double total = in_best * static_cast<double>(binning.weight(best));
  SortedTopK& list = row.sorted_top_k();
  for (const int32_t few : {1, 16, kMaxSortedTopK}) {
    // Tokens fall off quickly, so the first n hardly ever weigh the root of n times the best.
    const double drawn_in_best = share(params.u) * share(params.top_p) * in_best;
    if (drawn_in_best * drawn_in_best > few) continue;
    const size_t count = row.locate(binning, {row.candidates(few), uint64_t(few)}).inclusive_sum;
    scan_sorted_weights(row, binning, static_cast<int>(count));
    const Weight own = binning.weight(row.codec().value(list.sort_keys[count - 1]));
    const size_t place = place_drawn({list.inclusive_sums, count}, own, total, params, -1);
    if (place < count &&
        place == place_drawn({list.inclusive_sums, count}, own, total, params, 1)) {
      const SortKey sort_key = list.sort_keys[place];
      return SampleResult{row.id(row.codec().position(sort_key)), row.codec().value(sort_key)};
    }
  }
  return {};
}

}  // namespace ngramops::detail
