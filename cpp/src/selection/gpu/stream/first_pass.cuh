// The one pass that streams a whole row from memory. It finds the maximum, bounds the top k, and
// builds the histogram. The maximum is not known yet, so the binning is guessed from a sample of
// the row; after a bad guess the histogram is built again.
#pragma once

#include "selection/gpu/shared_memory.cuh"

namespace ngramops::detail {

/// All the cluster's threads call `scan`, and then `reduce` or its two halves.
template <class Source>
class FirstPass {
  using Slice = ThreadSlice<Source>;
  using Value = typename Source::Value;
  using ChunkT = typename Slice::ChunkT;

 public:
  /// Waits for the prior kernel, and returns this thread's maximum. `meanwhile` runs while the
  /// first loads are in flight. NoRider describes the rider.
  template <bool kOneBlockPerSm, class Meanwhile, class Rider = NoRider>
  __device__ static Value scan(const FirstPassPlan plan, const Meanwhile& meanwhile,
                               Rider&& rider = {}) {
    const Slice slice;
    // Every warp guesses the binning from the same sample.
    const uint32_t middle = slice.row.end / 2 / ChunkT::kWarpSpan * ChunkT::kWarpSpan +
                            cuda::lane_id() * ChunkT::kPerPack;
    const bool guesses = plan.factor > 0 && !plan.probabilities;
    ChunkT sample{};
    cuda::pdl_wait_and_trigger();
    if (guesses) sample = slice.row.template load<1>(middle);
    auto first = slice.load_step(0, rider);

    meanwhile();
    Binning binning = Binning::around(0, plan.factor, true);
    if (guesses) {
      const float sample_max =
          to_float(value_of_key<Value>(cuda::warp_min(key_of(Source::as_value(sample.max(4))))));
      binning = Binning::around(sample_max > -kInfinity ? sample_max : 0, plan.factor, false);
    }
    uint32_t max_logits = guesses ? slice.max_steps() * kSelectThreads * ChunkT::kSize : 0;
    if constexpr (Source::kEdited) max_logits += guesses ? Source::edit_count() : 0;
    const bool bins_row = plan.factor > 0 && binning.kind != ScoreKind::kLargeLogits &&
                          max_logits <= OverflowCheck::kMaxLogits;
    if (!bins_row) binning.factor = 0;
    if (threadIdx.x == 0) {
      memory().guessed_binning = binning, memory().has_histogram = bins_row;
      memory().may_carry = max_logits > OverflowCheck::kMinToOverflow;
    }
    const bool probabilities = Source::kTagged || plan.probabilities;
    typename Slice::Scanned scanned;
    // A loop for each kind of score: one loop with a branch in it spills registers.
    const auto stream = [&](int begin, int end) {
      const auto each = [&](const auto& body) {
        slice.template scan<kOneBlockPerSm>(begin, end, first, scanned, rider, body);
      };
      if (!bins_row)
        each([](const ChunkT&, bool) {});
      else if (!Source::kEdited && probabilities)
        each(Adder<ScoreKind::kProbabilities, kOneBlockPerSm>{binning});
      else
        each(Adder<ScoreKind::kLogits, kOneBlockPerSm>{binning});
    };
    if constexpr (Source::kEdited) {
      NGRAMOPS_NO_UNROLL
      for (int begin = 0, end = steps_before_edits(slice);;) {
        stream(begin, end);
        if (begin == 0) scan_edits(binning);
        cuda::keep_loads_here();
        begin = end, end = Slice().steps();
        if (begin == end) return max_or_nan(Slice::end_scan(scanned), Source::best_edit());
        first = {};  // So that it holds no registers while the edits are evaluated.
        if (kOneBlockPerSm) first = slice.load_step(begin, rider);
      }
    } else {
      stream(0, slice.steps());
      return Slice::end_scan(scanned);
    }
  }

  /// In place of `scan`, for a plan with no histogram, if the chunks have their maxima.
  __device__ static Value scan_edits_alone() {
    scan_edits({});
    return max_or_nan(Slice().maximum(), Source::best_edit());
  }

  template <class Use, class OnHistogram>
  __device__ static void reduce(const FirstPassPlan& plan, Value top, const Use& use,
                                const OnHistogram& on_histogram) {
    publish(plan, top);
    summarize(plan, use, on_histogram);
  }

  /// Shows the other blocks what this one has found. It ends with a barrier over the cluster.
  __device__ static void publish(const FirstPassPlan& plan, Value top) {
    atomicMin(&memory().report.best_key, key_or_nan(top));
    if (plan.top_k > 0)
      plan.top_k <= GroupMaxima::kMaxTopK ? memory().groups.add(top) : bound_many(plan.top_k);
    if (plan.factor > 0) {
      __syncthreads();
      const bool may_carry = memory().may_carry;
      histogram().sum_octaves();
      if (may_carry) {
        uint32_t added = Slice().steps() * ChunkT::kSize;
        if constexpr (Source::kEdited) added += Source::own_edit_count();
        const int32_t surplus = cuda::warp_sum(histogram().surplus(added));
        if (cuda::lane_id() == 0) atomicAdd(&memory().report.surplus, surplus);
      }
    }
    cuda::cluster_sync();
  }

  /// The last warp of each block passes the RowStats to `use`. The one before passes the binning
  /// and the maximum of logits to `on_histogram`, which may look bins up. A barrier must follow.
  template <class Use, class OnHistogram>
  __device__ static void summarize(const FirstPassPlan& plan, const Use& use,
                                   const OnHistogram& on_histogram) {
    if (!is_reducing_warp()) return;
    float best = kNaN;
    const bool reports_stats = cuda::warp_id() == kSelectWarps - 1;
    Binning binning = memory().guessed_binning;
    if (reports_stats || !plan.probabilities) {  // Their binning does not depend on the row.
      SelectionMemory::Report report;
      if (cuda::lane_id() < cuda::cluster_size())
        report = bit_cast<SelectionMemory::Report>(
            load_pack(&cuda::map_to_block(cuda::lane_id(), memory().report).best_key));
      const uint32_t best_key = cuda::warp_min(report.best_key);
      const bool overflowed = cuda::warp_any(report.surplus < OverflowCheck::kOverflowed);
      best = to_float(value_of_key<Value>(best_key));
      if (binning.factor == 0 || overflowed || !binning.set_maximum(best)) binning.factor = 0;
      if (reports_stats) {
        if (cuda::lane_id() == 0) memory().cluster_best_key = best_key;
        const uint32_t bound_key = plan.top_k > 1 && plan.top_k <= GroupMaxima::kMaxTopK
                                       ? memory().groups.template find_bound<Value>(plan.top_k).key
                                       : cuda::warp_max(report.bound_key);
        return use(RowStats{best, candidates(best_key, bound_key), binning});
      }
    }
    if (binning.factor != 0) histogram().accumulate(binning, cuda::cluster_size());
    cuda::warp_sync();
    on_histogram(binning, best);
  }

  /// After `reduce`, whose cluster barrier empties L1. The warps that wait read back the chunks
  /// of a short slice that a search is likeliest to need.
  __device__ static void warm_cache() {
    constexpr int kNearOctaves = 11;
    static_assert(cuda::kPortable ||
                  kMaxShortSteps * sizeof(typename Source::Stored) <= kMaxMaximaBytes);
    const Slice slice;
    const Binning& binning = memory().guessed_binning;
    const bool pays = (cuda::cluster_size() > 1) & (slice.max_steps() <= kMaxShortSteps);
    if (is_reducing_warp() | (binning.factor == 0) | !pays) return;
    const float best = to_float(value_of_key<Value>(memory().report.best_key));
    slice.read_again(binning.probabilities() ? best / (1 << kNearOctaves)
                                             : best - kNearOctaves / 4.0f * binning.inverse);
  }

 private:
  using OverflowCheck = ClusterHistogram::OverflowCheck;

  static constexpr int kMaxShortSteps = 3;
  static constexpr uint32_t kLastKey = 2 * (kSignBit<Value> - 1) + 1;

  __device__ static SelectionMemory& memory() { return SelectionMemory::get(); }
  __device__ static ClusterHistogram& histogram() { return memory().histogram; }

  /// The last warps have the least of the row.
  __device__ static bool is_reducing_warp() { return cuda::warp_id() >= kSelectWarps - 2; }

  template <ScoreKind kKind, bool kOneBlockPerSm>
  struct Adder {
    const Binning& binning;

    __device__ void operator()(const ChunkT& chunk, bool all_equal) const {
      histogram().template add<kKind, kOneBlockPerSm>(chunk, all_equal, binning);
    }
  };

  /// In a long slice, each warp evaluates its edits as the pass goes by their logits, which are
  /// then in L2, while the other warps keep the memory busy.
  __device__ static int steps_before_edits(const Slice& slice) {
    const bool pauses = (slice.max_steps() > kMaxShortSteps) & (Source::edit_count() > 0);
    return pauses ? min_of(slice.step_of(slice.row.edits_start()) + 1, slice.steps())
                  : slice.steps();
  }

  __device__ static void scan_edits(const Binning& binning) {
    Slice().row.scan_edits([&](float value) {
      if (binning.factor != 0)
        histogram().add_edit(binning.bin_of<ScoreKind::kLogits>(value, cuda::lane_id()));
    });
  }

  /// Finds a key that this block's share of a large top k reaches. Each thread stands for one or
  /// more of its chunk maxima, and the block bisects over the high 16 bits of those.
  __device__ static void bound_many(int32_t top_k) {
    const int share = ((top_k - 1) >> lowest_bit(cuda::cluster_size())) + 1;
    const int each = ceil_div(share, kSelectThreads / 2), threads = ceil_div(share, each);
    const uint32_t mine = Slice().nth_best_maximum(each);
    uint32_t bound = 0;
    NGRAMOPS_NO_UNROLL
    for (uint32_t bit = 1 << 15; bit != 0; bit /= 2) {
      if (__syncthreads_count(mine < (bound | bit)) < threads) bound |= bit;
    }
    if (threadIdx.x == 0)
      memory().report.bound_key = ((bound + 1) << GroupMaxima::kDroppedBits<Value>)-1;
  }

  __device__ static KeyRange candidates(uint32_t best_key, uint32_t bound_key) {
    uint32_t bound = max_of(bound_key, best_key);
    // Padding looks like -inf, and a NaN hides the maximum of its chunk.
    if (bound == 0 || bound >= key_of(negative_infinity<Value>())) bound = kLastKey;
    return {Slice().codec.first_of_key(best_key), Slice().codec.last_of_key(bound)};
  }
};

}  // namespace ngramops::detail
