#include "sampling/cpu/estimate.h"

#include <algorithm>

#include "sampling/cut_then_draw.h"

namespace ngramops::detail {
namespace {

/// More than the estimate's own error, 2e-4, and twice that of a weight's chord, 7e-5.
constexpr double kRowError = 0x1p-11;
/// Here each token's weight is rounded on its own; in the histogram, each octave's.
constexpr double kRoundingError = 0x1p-24;

double share(Fraction fraction) { return static_cast<double>(fraction.units) * 0x1p-63; }

/// The index of the drawn token, with every error on one `side`: -1 or 1. The true index lies
/// between the two. No token after the sorted ones weighs more than `last_weight`.
int32_t index_drawn(std::span<const Weight> sums, Weight last_weight, double total,
                    const RowParams& params, int side) {
  const Prefix all{static_cast<int32_t>(sums.size()), Weight(total * (1 + side * kRowError))};
  const auto find = [&](Weight exact) {
    const auto target = static_cast<Weight>(exact * (1 + side * kRoundingError));
    const auto at = static_cast<int32_t>(std::ranges::lower_bound(sums, target) - sums.begin());
    return Prefix{at, at < all.last ? sums[at] : side > 0 ? target + last_weight : target};
  };
  return cut_then_draw(params, all, all, find).drawn;
}

}  // namespace

std::optional<SampleResult> draw_by_estimate(CpuRow& row, const RowParams& params, float best) {
  const double in_best = row.estimated_weight();
  if (!(in_best > 0)) return {};
  const Binning binning = Binning::around(best, params.factor, false);
  const double total = in_best * static_cast<double>(binning.weight(best));
  SortedTopK& list = row.sorted_top_k();
  for (const int32_t few : {1, 16, 64, kMaxSortedTopK}) {
    // Tokens fall off quickly, so the first n hardly ever weigh the root of n times the best.
    const double drawn_in_best = share(params.u) * share(params.top_p) * in_best;
    if (drawn_in_best * drawn_in_best > few) continue;
    const size_t count = row.locate(binning, {row.candidates(few), uint64_t(few)}).inclusive_sum;
    scan_sorted_weights(row, binning, static_cast<int>(count));
    const Weight own = binning.weight(row.codec().value(list.sort_keys[count - 1]));
    const std::span sums(list.inclusive_sums, count);
    const int32_t index = index_drawn(sums, own, total, params, -1);
    if (index < std::ssize(sums) && index == index_drawn(sums, own, total, params, 1))
      return token_at(row, list.sort_keys[index]);
  }
  return {};
}

}  // namespace ngramops::detail
