#include "sampling/cpu/estimate.h"

#include <algorithm>
#include <cmath>

#include "sampling/cut_then_draw.h"

namespace ngramops::detail {
namespace {

/// Here each token's weight is rounded on its own; in the histogram, each octave's.
constexpr double kRoundingError = 0x1p-24;

double share(Fraction fraction) { return static_cast<double>(fraction.units) * 0x1p-63; }

/// The index of the drawn token, with every error on one `side`: -1 or 1. The true index lies
/// between the two. No token after the sorted ones weighs more than `last_weight`.
int32_t index_drawn(std::span<const Weight> sums, Weight last_weight, WeightRange total,
                    const RowParams& params, int side) {
  const Prefix all{static_cast<int32_t>(sums.size()), side > 0 ? total.most : total.least};
  const auto find = [&](Weight exact) {
    const auto target = static_cast<Weight>(exact * (1 + side * kRoundingError));
    const auto at = static_cast<int32_t>(std::ranges::lower_bound(sums, target) - sums.begin());
    return Prefix{at, at < all.last ? sums[at] : side > 0 ? target + last_weight : target};
  };
  return cut_then_draw(params, all, all, find).drawn;
}

/// Of the row's weight. An early draw seldom depends on the cut, so its head can end before that.
float share_of_head(const RowParams& params) {
  const double u = share(params.u), top_p = share(params.top_p);
  return static_cast<float>(!params.cuts ? u : u < 0.5 ? std::min(top_p, (1 + u) / 2) : top_p);
}

template <class T>
T* at_least(std::vector<T>& scratch, int64_t size) {
  if (std::ssize(scratch) < size) scratch.resize(size);
  return scratch.data();
}

}  // namespace

RowEstimate::RowEstimate(CpuRow& row, const void* logits, const RowParams& params)
    : row_(row), params_(params) {
  stats_ = row.first_pass(logits, params.first_pass_plan(),
                          [this](float* maxima) { return weigh(maxima); });
}

/// The maximum is not known yet, so the binning is guessed from a sample, and so is the head.
RowSummary RowEstimate::weigh(float* maxima) {
  thread_local std::vector<float> values;
  thread_local std::vector<uint32_t> ends;
  const int64_t width = row_.width();
  const int64_t sampled =
      (width + (kSampleStep - 1) * kTileColumns) / kSampleStep / kTileColumns * kTileColumns;
  head_ = {kNaN, at_least(values, width + 2 * kTileColumns), at_least(ends, width / kTileSize + 1)};
  return with_simd_level([&](auto level) {
    using Kernels = EstimateKernels<level>;
    float origin = Kernels::take_sample(row_.values(), sampled, head_.values);
    if (!std::isfinite(origin)) origin = 0;
    binning_ = Binning::around(origin, params_.factor, false);
    head_.least = Kernels::least_of_head(head_.values, sampled, binning_, origin,
                                         share_of_head(params_), head_.values + sampled);
    WeighedRow row = Kernels::weigh(row_.values(), width, binning_, origin, maxima, head_);
    const float best = row.summary.best;
    if (row.summary.has_nan || !std::isfinite(best)) return row.summary;
    const int guessed_top = binning_.top;
    if (binning_.kind == ScoreKind::kLogits && binning_.set_maximum(best)) {
      row.weight = std::ldexp(row.weight, guessed_top - binning_.top);
    } else {
      binning_ = Binning::around(best, params_.factor, false), head_.least = kNaN;
      if (binning_.kind != ScoreKind::kLogits) return row.summary;
      row = Kernels::weigh(row_.values(), width, binning_, best, maxima, head_);
    }
    // A token that weighs nothing adds less than 1 to the estimate, and so does an octave's shift.
    total_ = {static_cast<Weight>(row.weight * (1 - row.error)) - width - kTileSize - kOctaves,
              static_cast<Weight>(row.weight * (1 + row.error))};
    return row.summary;
  });
}

std::optional<SampleResult> RowEstimate::draw() {
  if (total_.most == 0) return {};
  if (const auto drawn = draw_from_first_few()) return drawn;
  return std::isnan(head_.least) ? std::nullopt : draw_from_head();
}

std::optional<SampleResult> RowEstimate::draw_from_first_few() {
  const double drawn_in_best = share(params_.u) * share(params_.top_p) *
                               static_cast<double>(total_.most) /
                               static_cast<double>(binning_.weight(stats_.best));
  SortedTopK& list = row_.sorted_top_k();
  for (const int32_t few : {1, 16, 64, kMaxSortedTopK}) {
    // Tokens fall off quickly, so the first n hardly ever weigh the root of n times the best.
    if (drawn_in_best * drawn_in_best > few) continue;
    const size_t count = row_.locate(binning_, {row_.candidates(few), uint64_t(few)}).inclusive_sum;
    scan_sorted_weights(row_, binning_, static_cast<int>(count));
    const Weight own = binning_.weight(row_.codec().value(list.sort_keys[count - 1]));
    const std::span sums(list.inclusive_sums, count);
    const int32_t index = index_drawn(sums, own, total_, params_, -1);
    if (index < std::ssize(sums) && index == index_drawn(sums, own, total_, params_, 1))
      return token_at(row_, list.sort_keys[index]);
  }
  return {};
}

/// The head is a row of its own, whose tokens rank as they do in the whole.
std::optional<SampleResult> RowEstimate::draw_from_head() const {
  const std::span ends(head_.ends, ceil_div<uint32_t>(row_.width(), kTileSize));
  CpuRow head(ends.back(), DType::kFloat32);
  head.first_pass(head_.values, {});
  const std::optional<SortKey> drawn = draw_top_p(head, params_, binning_, total_);
  if (!drawn) return {};
  const uint32_t place = head.codec().position(*drawn);
  const auto tile = static_cast<uint32_t>(std::ranges::upper_bound(ends, place) - ends.begin());
  uint32_t position = tile * kTileSize, passed = tile > 0 ? ends[tile - 1] : 0;
  while ((passed += row_.values()[position] >= head_.least) <= place) ++position;
  return token_at(row_, row_.codec().encode(row_.values()[position], position));
}

}  // namespace ngramops::detail
