// Top-p by sorting: a team lists each row's candidates, the back end sorts them, and a team walks
// the sorted row.
#pragma once

#include "sampling/args.h"

namespace ngramops::detail {

/// What the first pass leaves for the second. State may have changed by then.
struct CompactedRow {
  RowJob job;
  uint64_t total;  ///< The whole row's weight.
  int32_t count;   ///< Of its candidates.
  float best;
};

/// The workspace. Keys and ids are `[batch, vocab]`; the sort goes back and forth between the two
/// of each. Offsets count from the start of the row's group.
struct SortScratch {
  uint32_t* keys[2];
  int32_t* ids[2];
  int32_t *begins, *ends;
  CompactedRow* rows;
  char* sorter;
  static constexpr int64_t kSorterBytes = 1024;

  /// `take(name, pointer, count)` sets the pointer. Over no buffer, that makes the plan.
  template <class Take>
  SortScratch(int64_t batch, int64_t vocab, const Take& take) {
    take("keys", keys[0], batch * vocab);
    take("spare_keys", keys[1], batch * vocab);
    take("ids", ids[0], batch * vocab);
    take("spare_ids", ids[1], batch * vocab);
    take("begin_offsets", begins, batch);
    take("end_offsets", ends, batch);
    take("rows", rows, batch);
    take("cub", sorter, kSorterBytes);
  }
};

NGRAMOPS_HOST_DEVICE uint64_t weight_of_probability(float probability) {
  return probability > 0 ? static_cast<int64_t>(min_of(probability, 1.0f) * 0x1p40f) : 0;
}

struct SortArgs {
  SampleArgs sample;
  SortScratch scratch;
  Matrix kept_ids;  ///< Empty unless the caller wants them.

  /// Rows that one sort takes, so that it has fewer than 2^31 items.
  NGRAMOPS_HOST_DEVICE int64_t group_rows() const {
    return 0x7fffffff / max_of<int64_t>(sample.in.width, 1);
  }

  /// Positive values have keys without the sign bit.
  int key_bits() const { return 8 * dtype_size(sample.in.dtype) - 1; }

  /// Lists the row's candidates in the order of their ids, which a stable sort keeps among ties.
  template <class Team, class T>
  NGRAMOPS_TEAM void compact(int64_t b, const RowJob& job) const {
    const RowParams& params = job.params;
    const bool usable = params.reads_row() && params.u.units != RowParams::kNoDraw;
    const T* row = sample.in.row<const T>(b);
    const int32_t width = usable ? static_cast<int32_t>(sample.in.width) : 0;
    uint64_t total = 0, best = kMaxSortKey;
    NGRAMOPS_UNROLL_8
    for (int32_t i = Team::rank(); i < width; i += Team::size()) {
      const T stored = row[i];
      const float value = to_float(stored);
      total += weight_of_probability(value);
      best = min_of(best, value != value ? 0 : SortKey{key_of(stored)} << 32 | i);
    }
    Team::exclusive_sum(total, total);
    best = Team::min(best);
    const float first = to_float(value_of_key<T>(best >> 32));
    const Weight target = params.top_p.share_of(total);
    uint32_t* keys = scratch.keys[0] + b * sample.in.width;
    int32_t* ids = scratch.ids[0] + b * sample.in.width;

    int32_t count = first > 0 && !params.refuses(first);
    if (count > 0 && params.top_k != 1 &&
        (params.top_p.is_whole() || weight_of_probability(first) < target)) {
      // Tokens below this weight cannot fill what top-p leaves out, even all together.
      const uint64_t least = params.top_k > 0 ? 0 : (total - target) / width;
      count = list_candidates<Team>(row, width, least, keys, ids);
    } else if (count > 0 && Team::rank() == 0) {
      keys[0] = best >> 32;
      ids[0] = static_cast<int32_t>(best);
    }
    if (Team::rank() != 0) return;
    scratch.rows[b] = {job, total, count, first};
    scratch.begins[b] = static_cast<int32_t>(b % group_rows() * sample.in.width);
    scratch.ends[b] = scratch.begins[b] + (count > 1 ? count : 0);
  }

  /// `side` says which of the two buffers the sort ended in.
  template <class Team, class T>
  NGRAMOPS_TEAM void scan_sorted(int64_t b, int side) const {
    const CompactedRow& row = scratch.rows[b];
    const RowParams& params = row.job.params;
    const uint32_t* keys = scratch.keys[row.count > 1 ? side : 0] + b * sample.in.width;
    const int32_t* ids = scratch.ids[row.count > 1 ? side : 0] + b * sample.in.width;
    const int32_t count = params.top_k > 0 ? min_of(params.top_k, row.count) : row.count;
    const auto find = [&](Weight target) { return find_prefix<Team, T>(keys, count, target); };
    CutAndDraw found{{count - 1}};
    if (count > 1) {
      const Prefix all = params.top_k > 0 ? find(~Weight{0}) : Prefix{count - 1, row.total};
      found = cut_then_draw(params, all, all, find);
    }
    for (int32_t i = Team::rank(); i < kept_ids.width; i += Team::size())
      kept_ids.ids(b).set(i, i <= found.kept.last ? ids[i] : -1);
    const int32_t drawn = found.drawn;
    if (Team::rank() != 0) return;
    sample.finish(b, row.job,
                  count > 0 ? SampleResult{ids[drawn], to_float(value_of_key<T>(keys[drawn]))}
                            : SampleResult{.value = row.best});
  }

 private:
  template <class Team, class T>
  NGRAMOPS_TEAM static int32_t list_candidates(const T* row, int32_t width, uint64_t least,
                                               uint32_t* keys, int32_t* ids) {
    constexpr int kRun = Team::kLoadsAhead;
    int32_t count = 0;
    for (int32_t base = 0; base < width; base += kRun * Team::size()) {
      const int32_t first = base + kRun * Team::rank();
      T values[kRun];
      bool wanted[kRun];
      uint64_t mine = 0, all;
      NGRAMOPS_UNROLL
      for (int i = 0; i < kRun; ++i) {
        values[i] = row[min_of(first + i, width - 1)];
        const float value = to_float(values[i]);
        mine += wanted[i] = first + i < width && value > 0 && weight_of_probability(value) >= least;
      }
      auto at = static_cast<int32_t>(count + Team::exclusive_sum(mine, all));
      NGRAMOPS_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (wanted[i]) keys[at] = key_of(values[i]), ids[at++] = first + i;
      }
      count += static_cast<int32_t>(all);
    }
    return count;
  }

  /// The shortest prefix that reaches `target`, or else all.
  template <class Team, class T>
  NGRAMOPS_TEAM static Prefix find_prefix(const uint32_t* keys, int32_t count, Weight target) {
    constexpr int kRun = Team::kLoadsAhead;
    uint64_t prefix = 0;
    for (int32_t base = 0; base < count; base += kRun * Team::size()) {
      const int32_t first = base + kRun * Team::rank();
      uint64_t inclusive_sums[kRun], mine = 0, all;
      NGRAMOPS_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const float value = first + i < count ? to_float(value_of_key<T>(keys[first + i])) : 0;
        inclusive_sums[i] = mine += weight_of_probability(value);
      }
      const uint64_t before = prefix + Team::exclusive_sum(mine, all);
      if ((prefix += all) < target) continue;
      uint64_t last = ~uint64_t{0}, weight = last;
      NGRAMOPS_UNROLL
      for (int i = kRun - 1; i >= 0; --i) {
        if (before + inclusive_sums[i] >= target)
          last = first + i, weight = before + inclusive_sums[i];
      }
      return {static_cast<int32_t>(Team::min(last)), Team::min(weight)};
    }
    return {count - 1, prefix};
  }
};

void run_cpu(const SortArgs& args);
void run_cuda(const SortArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail
