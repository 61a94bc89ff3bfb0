#include "selection/cpu/row.h"

#include <algorithm>

namespace ngramops::detail {

float row_maximum(SerialTeam, const Matrix& rows, int64_t r) {
  return with_simd_level([&](auto level) { return SelectionKernels<level>::maximum(rows, r); });
}

CpuRow::CpuRow(int64_t width, DType dtype, bool prefers_last)
    : width_(width),
      maxima_count_(ceil_div<int64_t>(width, kTileSize) * kTileColumns),
      dtype_(dtype),
      codec_(static_cast<uint32_t>(width), prefers_last),
      widened_(std::make_unique_for_overwrite<float[]>(dtype == DType::kFloat32 ? 0 : width)),
      maxima_(std::make_unique_for_overwrite<float[]>(maxima_count_)),
      positions_(std::make_unique_for_overwrite<uint32_t[]>(width)),
      bins_(std::make_unique_for_overwrite<uint64_t[]>(kBins)),
      tags_(std::make_unique_for_overwrite<uint16_t[]>(round_up<int64_t>(width, kTileSize))) {}

RowStats CpuRow::first_pass(const void* row, const FirstPassPlan& plan) {
  return first_pass(row, plan, [this](float* maxima) {
    return with_simd_level(
        [&](auto level) { return SelectionKernels<level>::summarize(values_, width_, maxima); });
  });
}

RowStats CpuRow::first_pass(const void* row, const FirstPassPlan& plan,
                            const std::function<RowSummary(float*)>& summarize) {
  values_ = dtype_ == DType::kFloat32 ? static_cast<const float*>(row) : widened_.get();
  if (dtype_ != DType::kFloat32) {
    with_simd_level(
        [&](auto level) { SelectionKernels<level>::widen(row, dtype_, width_, widened_.get()); });
  }
  held_ = {}, is_tagged_ = false;
  last_usable_ = codec_.last_above(plan.floor());
  const RowSummary summary = summarize(maxima_.get());
  best_ = summary.best;
  return {summary.has_nan ? kNaN : best_, candidates(plan.top_k), {}};
}

KeyRange CpuRow::candidates(int32_t count) {
  // The kth largest of a few times k groups' maxima is a close lower bound on the kth value.
  const int64_t groups =
      std::min(round_up<int64_t>(4 * int64_t{count} + 1, kTileColumns), maxima_count_);
  float bound = count <= 1 ? best_ : -kInfinity;
  if (count > 1 && count <= groups) {
    groups_.resize(groups);
    bound = with_simd_level([&](auto level) {
      SelectionKernels<level>::fold(maxima_.get(), maxima_count_, groups, groups_.data());
      return SelectionKernels<level>::bound_on_largest(groups_.data(), groups, count);
    });
  }
  return codec_.covering({bound == -kInfinity ? kNaN : bound, best_});
}

std::span<SortKey> CpuRow::members(KeyRange range) {
  if (!held_.covers(range)) {
    held_ = range;
    held_count_ = with_simd_level([&](auto level) {
      return SelectionKernels<level>::collect(values_, width_, maxima_.get(), codec_.values(range),
                                              positions_.get());
    });
  }
  return held_within(range);
}

std::span<SortKey> CpuRow::measured_by(const Search& search) {
  if (!is_tagged_ || search.bin == Search::kCount) return members(search.range);
  held_ = {};
  held_count_ = with_simd_level([&](auto level) {
    return SelectionKernels<level>::collect_bin(
        tags_.get(), width_, static_cast<uint16_t>(search.bin), positions_.get());
  });
  return held_within(search.range);
}

std::span<SortKey> CpuRow::held_within(KeyRange range) {
  if (std::ssize(members_) < held_count_) members_.resize(held_count_);
  size_t count = 0;
  for (const uint32_t position : std::span(positions_.get(), held_count_)) {
    members_[count] = codec_.encode(values_[position], position);
    count += range.contains(members_[count]);
  }
  return {members_.data(), count};
}

void CpuRow::build_histogram(const Binning& binning, KeyRange range) {
  uint64_t* bins = bins_.get();
  const int lowest = binning.lowest_bin();
  std::fill(bins + (binning.probabilities() ? lowest - kBinsPerOctave : 0),
            bins + (binning.top + 1) * kBinsPerOctave, 0);

  is_tagged_ = range.last == last_usable_ && binning.kind != ScoreKind::kLargeLogits;
  if (is_tagged_) {
    with_simd_level([&](auto level) {
      SelectionKernels<level>::add_to_histogram(values_, width_, binning, bins, tags_.get());
    });
  } else {
    range.last = std::min(range.last, codec_.last_with(binning.values(lowest, lowest).low));

    for (const SortKey sort_key : members(range)) {
      const BinnedValue binned = binning.bin_of(codec_.value(sort_key));
      bins[binned.bin] += binned.mantissa;
    }
  }
  uint32_t multipliers[kBinsPerOctave];
  for (int i = 0; i < kBinsPerOctave; ++i)
    multipliers[i] = Binning::multiplier_within_octave(i, binning.probabilities());
  Weight total = 0;
  for (int depth = 0; depth < kOctaves; ++depth) {
    const int octave = binning.top - depth;
    uint64_t sum = 0;
    for (int i = 0; i < kBinsPerOctave; ++i)
      sum += bins[octave * kBinsPerOctave + i] * multipliers[i];
    octave_prefixes_[depth] = total +=
        sum << binning.left_shift(octave) >> binning.right_shift(octave);
  }
}

BinHit CpuRow::find_bin(const Binning& binning, Weight target) const {
  const int depth = std::lower_bound(octave_prefixes_, octave_prefixes_ + kOctaves - 1, target) -
                    octave_prefixes_;
  const int octave = binning.top - depth;
  BinHit hit{.right_shift = binning.right_shift(octave),
             .above = depth ? octave_prefixes_[depth - 1] : 0};
  for (hit.bin = (octave + 1) * kBinsPerOctave - 1;; --hit.bin) {
    hit.multiplier = binning.multiplier(hit.bin);
    hit.least = binning.min_mantissa(hit.bin);
    hit.mantissas = bins_[hit.bin];
    if (hit.end() >= target || hit.bin % kBinsPerOctave == 0) return hit;
    hit.before += hit.mantissas * hit.multiplier;
  }
}

int64_t CpuRow::count_before(uint32_t position) const {
  return with_simd_level(
      [&](auto level) { return SelectionKernels<level>::count_before(values_, width_, position); });
}

SearchResult CpuRow::sort_first(std::span<SortKey> sort_keys, size_t count) {
  // The sort compares every pair. Partitioning a key costs as much as about 64 of those.
  if (sort_keys.size() * sort_keys.size() > count * count + 64 * sort_keys.size()) {
    std::ranges::nth_element(sort_keys, sort_keys.begin() + count);
    sort_keys = sort_keys.first(count);
  }
  with_simd_level([&](auto level) {
    SelectionKernels<level>::sort(sort_keys.data(), std::ssize(sort_keys), count,
                                  sorted_top_k_.sort_keys);
  });
  return {sorted_top_k_.sort_keys[count - 1], count, true};
}

SearchResult CpuRow::locate(const Binning& binning, const Search& search) {
  std::span<SortKey> sort_keys = measured_by(search);
  if (search.sorts()) {
    if (sort_keys.size() >= search.target) return sort_first(sort_keys, search.target);
    if (!sort_keys.empty()) sort_first(sort_keys, sort_keys.size());
    return {search.range.last, sort_keys.size(), true};
  }
  const auto measure = [&](SortKey sort_key) {
    return search.measure(binning, codec_.value(sort_key));
  };
  uint64_t prefix = 0;
  // Halve the list until they are in order, as equal values are from the start.
  while (!std::ranges::is_sorted(sort_keys)) {
    const size_t half = sort_keys.size() / 2;
    std::ranges::nth_element(sort_keys, sort_keys.begin() + half);
    uint64_t inclusive = prefix;
    for (const SortKey sort_key : sort_keys.first(half)) inclusive += measure(sort_key);
    sort_keys = search.reaches(inclusive) ? sort_keys.first(half) : sort_keys.subspan(half);
    if (!search.reaches(inclusive)) prefix = inclusive;
  }
  for (const SortKey sort_key : sort_keys) {
    if (search.reaches(prefix += measure(sort_key))) return {sort_key, prefix};
  }
  return {search.range.last, prefix};
}

}  // namespace ngramops::detail
