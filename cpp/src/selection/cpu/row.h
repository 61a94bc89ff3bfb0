// Selection within one row, on one CPU thread. selection/search.h describes the members.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/cpu/serial_team.h"
#include "selection/cpu/row_simd.h"
#include "selection/search.h"

namespace ngramops::detail {

/// Holds the scratch memory for rows of one width, and serves them one after another.
class CpuRow {
 public:
  using Team = SerialTeam;

  CpuRow(int64_t width, DType dtype, bool prefers_last = false);

  const float* values() const { return values_; }
  uint32_t width() const { return static_cast<uint32_t>(width_); }
  const KeyCodec<float>& codec() const { return codec_; }
  static int32_t id(uint32_t position) { return static_cast<int32_t>(position); }

  RowStats first_pass(const void* row, const FirstPassPlan& plan);
  /// With the caller's own `summarize(maxima)` over `values()`.
  RowStats first_pass(const void* row, const FirstPassPlan& plan,
                      const std::function<RowSummary(float*)>& summarize);

  /// After the first pass: the best `count` elements are among these.
  KeyRange candidates(int32_t count);
  void build_histogram(const Binning& binning, KeyRange range);
  Weight total() const { return octave_prefixes_[kOctaves - 1]; }
  BinHit find_bin(const Binning& binning, Weight target) const;
  BinHitPair find_bins(const Binning& binning, Weight a, Weight b) const {
    return {find_bin(binning, a), find_bin(binning, b)};
  }
  SearchResult locate(const Binning& binning, const Search& search);

  /// The sum of a bin's mantissas.
  uint64_t mantissas(uint32_t bin) const { return bins_[bin]; }
  /// How many elements rank before the one at that position.
  int64_t count_before(uint32_t position) const;

  /// Puts the least `count` of those in order in `sorted_top_k()`. There must be that many.
  SearchResult sort_first(std::span<SortKey> sort_keys, size_t count);
  SortedTopK& sorted_top_k() { return sorted_top_k_; }

  /// The sort keys in the range, in no order. They last until the next call.
  std::span<SortKey> members(KeyRange range);

 private:
  /// As `members`, but it may leave out those that the search does not measure.
  std::span<SortKey> measured_by(const Search& search);
  std::span<SortKey> held_within(KeyRange range);

  int64_t width_, maxima_count_;
  DType dtype_;
  KeyCodec<float> codec_;
  std::unique_ptr<float[]> widened_, maxima_;
  std::unique_ptr<uint32_t[]> positions_;
  std::unique_ptr<uint64_t[]> bins_;
  std::unique_ptr<uint16_t[]> tags_;  ///< Each value's bin, if `is_tagged_`.
  std::vector<float> groups_;
  std::vector<SortKey> members_;

  const float* values_ = nullptr;
  float best_ = 0;
  SortKey last_usable_ = 0;
  bool is_tagged_ = false;
  KeyRange held_;
  int64_t held_count_ = 0;  ///< Of `positions_`, which lists at least those of `held_`.
  Weight octave_prefixes_[kOctaves];
  SortedTopK sorted_top_k_;
};

}  // namespace ngramops::detail
