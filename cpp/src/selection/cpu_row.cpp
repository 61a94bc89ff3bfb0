#include "selection/cpu_row.h"

#include <algorithm>
#include <cmath>

#include "selection/cpu_simd.h"

namespace ngramops::detail {

float row_maximum(SerialTeam, const Matrix& rows, int64_t r) {
  return with_simd_level([&](auto level) { return SelectionKernels<level>::maximum(rows, r); });
}

CpuRow::CpuRow(int64_t width, DType dtype, bool prefers_last)
    : width_(width),
      maxima_count_(ceil_div<int64_t>(width, kTileSize) * kTileColumns),
      dtype_(dtype),
      ranking_(static_cast<uint32_t>(width), prefers_last),
      widened_(std::make_unique_for_overwrite<float[]>(dtype == DType::kFloat32 ? 0 : width)),
      maxima_(std::make_unique_for_overwrite<float[]>(maxima_count_)),
      positions_(std::make_unique_for_overwrite<uint32_t[]>(width)),
      bins_(std::make_unique_for_overwrite<uint64_t[]>(kBins)) {}

Survey CpuRow::survey(const void* row, const SurveyPlan& plan, bool estimates) {
  values_ = dtype_ == DType::kFloat32 ? static_cast<const float*>(row) : widened_.get();
  if (dtype_ != DType::kFloat32) {
    with_simd_level(
        [&](auto level) { SelectionKernels<level>::widen(row, dtype_, width_, widened_.get()); });
  }
  held_[0] = held_[1] = {};
  last_usable_ = ranking_.last_above(plan.floor());

  // Weights are estimated relative to the first tile's best, which is seldom far below the row's.
  float origin = -kInfinity;
  for (int at = 0; estimates && at < std::min<int64_t>(width_, kTileSize); ++at)
    origin = max_of(origin, values_[at]);
  if (origin == -kInfinity) origin = 0;
  const RowSummary summary = with_simd_level([&](auto level) {
    return SelectionKernels<level>::summarize(values_, width_, origin, estimates ? plan.factor : 0,
                                              maxima_.get());
  });
  best_ = summary.best;
  const double octaves = (static_cast<double>(best_) - origin) * plan.factor;
  estimated_weight_ = estimates && !summary.has_nan && std::abs(octaves) < 60
                          ? summary.powers * std::exp2(-octaves)
                          : kNaN;
  return {summary.has_nan ? kNaN : best_, candidates(plan.top_k), {}};
}

RankRange CpuRow::candidates(int32_t count) {
  // The kth largest of a few times k groups' maxima is a close lower bound on the kth value.
  const int64_t groups =
      std::min(round_up<int64_t>(4 * int64_t{count} + 1, kTileColumns), maxima_count_);
  float bound = count <= 1 ? best_ : -kInfinity;
  if (count > 1 && count <= groups) {
    groups_.resize(groups);
    bound = with_simd_level([&](auto level) {
      SelectionKernels<level>::fold(maxima_.get(), maxima_count_, groups, groups_.data());
      return SelectionKernels<level>::kth_largest(groups_.data(), groups, count);
    });
  }
  return ranking_.covering({bound == -kInfinity ? kNaN : bound, best_});
}

std::span<Rank> CpuRow::members(RankRange range, RankRange next) {
  if (!held_[0].covers(range) && !held_[1].covers(range)) {
    held_[0] = range;
    held_[1] = next;
    held_count_ = with_simd_level([&](auto level) {
      return SelectionKernels<level>::collect(values_, width_, maxima_.get(),
                                              ranking_.values(range), ranking_.values(next),
                                              positions_.get());
    });
  }
  if (std::ssize(members_) < held_count_) members_.resize(held_count_);
  size_t count = 0;
  for (const uint32_t position : std::span(positions_.get(), held_count_)) {
    members_[count] = ranking_.of(values_[position], position);
    count += range.holds(members_[count]);
  }
  return {members_.data(), count};
}

void CpuRow::weigh(const Scale& scale, RankRange range) {
  uint64_t* bins = bins_.get();
  const int lowest = scale.lowest_bin();
  std::fill(bins + (scale.probabilities() ? lowest - kBinsPerOctave : 0),
            bins + (scale.top + 1) * kBinsPerOctave, 0);

  if (range.last == last_usable_ && scale.source != Source::kFarLogits) {
    with_simd_level(
        [&](auto level) { SelectionKernels<level>::add_levels(values_, width_, scale, bins); });
  } else {
    range.last = std::min(range.last, ranking_.last_with(scale.values(lowest, lowest).low));

    for (const Rank rank : members(range)) {
      const Level level = scale.level(ranking_.value(rank));
      bins[level.bin] += level.mantissa;
    }
  }
  uint32_t multipliers[kBinsPerOctave];
  for (int i = 0; i < kBinsPerOctave; ++i)
    multipliers[i] = Scale::multiplier_within_octave(i, scale.probabilities());
  Weight total = 0;
  for (int depth = 0; depth < kOctaves; ++depth) {
    const int octave = scale.top - depth;
    uint64_t sum = 0;
    for (int i = 0; i < kBinsPerOctave; ++i)
      sum += bins[octave * kBinsPerOctave + i] * multipliers[i];
    running_[depth] = total += sum << scale.lift(octave) >> scale.drop(octave);
  }
}

Spot CpuRow::spot(const Scale& scale, Weight target) const {
  const int depth = std::lower_bound(running_, running_ + kOctaves - 1, target) - running_;
  const int octave = scale.top - depth;
  Spot spot{.drop = scale.drop(octave), .above = depth ? running_[depth - 1] : 0};
  for (spot.bin = (octave + 1) * kBinsPerOctave - 1;; --spot.bin) {
    spot.multiplier = scale.multiplier(spot.bin);
    spot.least = scale.least_mantissa(spot.bin);
    spot.mantissas = bins_[spot.bin];
    if (spot.end() >= target || spot.bin % kBinsPerOctave == 0) return spot;
    spot.before += spot.mantissas * spot.multiplier;
  }
}

Located CpuRow::locate(const Scale& scale, const Search& search) {
  std::span<Rank> ranks = members(search.range, search.next);
  if (search.shortlists()) {
    const size_t count = std::min<size_t>(search.target, ranks.size());
    if (ranks.size() > 2 * count) {
      std::ranges::nth_element(ranks, ranks.begin() + count);
      ranks = ranks.first(count);
    }
    with_simd_level([&](auto level) {
      SelectionKernels<level>::order(ranks.data(), std::ssize(ranks), count, shortlist_.ranks);
    });
    return {count == search.target ? shortlist_.ranks[count - 1] : search.range.last, count, true};
  }
  const auto measure = [&](Rank rank) { return search.measure(scale, ranking_.value(rank)); };
  uint64_t passed = 0;
  // Halve the ranks until they are in order, as equal values are from the start.
  while (!std::ranges::is_sorted(ranks)) {
    const size_t half = ranks.size() / 2;
    std::ranges::nth_element(ranks, ranks.begin() + half);
    uint64_t through = passed;
    for (const Rank rank : ranks.first(half)) through += measure(rank);
    ranks = search.reaches(through) ? ranks.first(half) : ranks.subspan(half);
    if (!search.reaches(through)) passed = through;
  }
  for (const Rank rank : ranks) {
    if (search.reaches(passed += measure(rank))) return {rank, passed};
  }
  return {search.range.last, passed};
}

}  // namespace ngramops::detail
