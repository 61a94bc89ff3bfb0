// Selection within one row, on a cluster of blocks. selection/search.h describes the members.
//
// The row is streamed once from memory, and never staged. That pass builds the histogram before the
// maximum is known, on a scale guessed from a sample; a bad guess costs a second weighing.
#pragma once

#include "core/gpu/launch.cuh"
#include "selection/bins.h"
#include "selection/gpu/search/cluster_search.cuh"
#include "selection/gpu/stream/histogram.cuh"

namespace ngramops::detail {

/// A kernel's dynamic shared memory: this, then the notes and tags of ThreadSlice.
struct SelectionMemory {
  static constexpr int kGroups = kSelectThreads / 4;
  ClusterHistogram histogram;
  ClusterSearch search;
  /// What the blocks of a cluster tell each other after the first pass.
  struct alignas(16) Report {
    uint32_t best_key = ~0u, bound_key = 0;
    int32_t surplus = 0;
  } report;
  uint32_t cluster_best_key;
  Binning guessed_binning;
  alignas(16) uint32_t groups[kGroups];
  bool has_histogram;  ///< The histogram is not clear.
  bool may_carry;      ///< The first pass adds enough logits to lose a carry.

  __device__ static SelectionMemory& get() { return *cuda::dynamic_shared<SelectionMemory>(); }
};

/// All the cluster's threads call `init`, `scan`, `reduce`, `build_histogram`, `locate` and
/// `find_only_match`; one warp of each block calls `total` and `hits`. Blocks read each other's
/// memory, so a kernel must end with a cluster barrier.
///
/// Its state is all in shared memory, and the phases that can repeat are not inlined, so that
/// nothing stays in a register from one phase to the next. It would be spilled, and after a row has
/// streamed through the cache, each spill costs a trip to L2.
template <class T, RowKind Kind = RowKind::kPlain>
class ClusterRow {
 public:
  using Team = cuda::WarpTeam;
  using Slice = ThreadSlice<T, Kind>;

  /// A barrier must follow.
  __device__ static void init(const ChunkedRow<T>& row, bool prefers_last, const SliceGrid& grid) {
    // A hint may come before the prior kernel has ended: L2 also sees what that one writes later.
    constexpr uint32_t kAhead = 2 * kSelectThreads * Chunk<T>::kSize;
    if (cuda::warp_id() == 0) row.prefetch(cuda::cluster_rank() * kAhead, kAhead);
    memory().search.clear();
    if (threadIdx.x != kSelectThreads - 1) return;
    Slice::init(row, prefers_last, grid, sizeof(SelectionMemory));
    memory().report = {};
  }

  __device__ static SortedTopK& sorted_top_k() { return memory().search.sorted_top_k(); }
  __device__ static KeyCodec<T> codec() { return Slice().codec; }
  __device__ static int32_t id(uint32_t position) { return position - Slice().row.begin; }

  /// The first half of a survey, whose result goes to the second. It waits for the prior kernel.
  /// `meanwhile` runs while the first loads are in flight.
  template <bool kOneBlockPerSm, class Meanwhile>
  __device__ static T scan(const FirstPassPlan plan, const Meanwhile& meanwhile) {
    const Slice slice;
    using ChunkT = Chunk<T>;
    // Every warp guesses the scale from the same sample.
    const uint32_t middle = slice.row.end / 2 / ChunkT::kWarpSpan * ChunkT::kWarpSpan +
                            cuda::lane_id() * ChunkT::kPerPack;
    const bool guesses = plan.factor > 0 && !plan.probabilities;
    ChunkT sample{};
    cuda::pdl_wait_and_trigger();
    if (guesses) sample = slice.row.template load<1>(middle);
    const ChunkT first = slice.row.load(slice.first_of(0));

    meanwhile();
    Binning binning = Binning::around(0, plan.factor, true);
    if (guesses) {
      const float sample_max = to_float(value_of_key<T>(cuda::warp_min(key_of(sample.max(4)))));
      binning = Binning::around(sample_max > -kInfinity ? sample_max : 0, plan.factor, false);
    }
    const uint32_t max_logits = guesses ? slice.max_steps() * kSelectThreads * ChunkT::kSize : 0;
    const bool bins_row = plan.factor > 0 && binning.kind != ScoreKind::kLargeLogits &&
                          max_logits <= OverflowCheck::kMaxLogits;
    if (!bins_row) binning.factor = 0;
    if (threadIdx.x == 0) {
      memory().guessed_binning = binning, memory().has_histogram = bins_row;
      memory().may_carry = max_logits > OverflowCheck::kMinToOverflow;
    }
    const bool probabilities = Kind == RowKind::kTagged || plan.probabilities;
    return Slice::end_scan(
        !bins_row ? slice.template scan<kOneBlockPerSm>(first, [](const ChunkT&, bool) {})
        : probabilities
            ? scan_and_add<kOneBlockPerSm, ScoreKind::kProbabilities>(slice, first, binning)
            : scan_and_add<kOneBlockPerSm, ScoreKind::kLogits>(slice, first, binning));
  }

  /// The second half. The last warp of each block passes the RowStats to `use`. The one before
  /// passes its scale to `has_histogram`, which may call `total` and `hits`. A barrier must follow.
  template <class Use, class OnHistogram>
  __device__ static void reduce(const FirstPassPlan& plan, T top, const Use& use,
                                const OnHistogram& on_histogram) {
    atomicMin(&memory().report.best_key, key_or_nan(top));
    if (plan.top_k > 1) bound_candidates(plan.top_k, top);
    if (plan.factor > 0) {
      __syncthreads();
      const bool may_carry = memory().may_carry;
      histogram().sum_octaves();
      if (may_carry) {
        const int32_t surplus =
            cuda::warp_sum(histogram().surplus(Slice().steps() * Chunk<T>::kSize));
        if (cuda::lane_id() == 0) atomicAdd(&memory().report.surplus, surplus);
      }
    }
    cuda::cluster_sync();
    if (!is_reducing_warp()) return;
    const bool reports_stats = cuda::warp_id() == kSelectWarps - 1;
    Binning binning = memory().guessed_binning;
    if (reports_stats || !plan.probabilities) {  // Their scale does not depend on the row.
      SelectionMemory::Report report;
      if (cuda::lane_id() < cuda::cluster_size())
        report = bit_cast<SelectionMemory::Report>(
            load_pack(&cuda::map_to_block(cuda::lane_id(), memory().report).best_key));
      const uint32_t best_key = cuda::warp_min(report.best_key);
      const bool overflowed =
          __any_sync(cuda::kAllLanes, report.surplus < OverflowCheck::kOverflowed);
      const float best = to_float(value_of_key<T>(best_key));
      if (binning.factor == 0 || overflowed || !binning.set_maximum(best)) binning.factor = 0;
      if (reports_stats) {
        if (cuda::lane_id() == 0) memory().cluster_best_key = best_key;
        return use(RowStats{best, candidates(best_key, cuda::warp_max(report.bound_key)), binning});
      }
    }
    if (binning.factor != 0) histogram().accumulate(binning, cuda::cluster_size());
    __syncwarp();
    on_histogram(binning);
  }

  /// After `reduce`, whose cluster barrier empties L1. The warps that wait read back the chunks
  /// of a short slice that a search is likeliest to need.
  __device__ static void warm_cache() {
    constexpr int kMaxSteps = 3, kNearOctaves = 11;
    static_assert(kMaxSteps * sizeof(T) <= kMaxMaximaBytes);
    const Slice slice;
    const Binning& binning = memory().guessed_binning;
    const bool pays = (cuda::cluster_size() > 1) & (slice.max_steps() <= kMaxSteps);
    if (is_reducing_warp() | (binning.factor == 0) | !pays) return;
    const float best = to_float(value_of_key<T>(memory().report.best_key));
    slice.read_again(binning.probabilities() ? best / (1 << kNearOctaves)
                                             : best - kNearOctaves / 4.0f * binning.inverse);
  }

  /// `trims` says that the last weighing had this scale, and a range that ended later.
  __device__ __noinline__ static void build_histogram(const Binning& shared_binning, KeyRange range,
                                                      bool trims) {
    const Binning binning = shared_binning;
    const Bins<T> bins{codec(), binning, range};
    const bool whole = memory().search.list.contains(range);
    trims = trims && !whole && histogram().blocks() == cuda::cluster_size();
    const uint32_t stale = trims ? bins.bin_of(range.last + 1).bin : kBins - 1;
    if (memory().has_histogram) {
      cuda::cluster_sync();  // Other blocks may still be reading the last histogram.
      histogram().clear_through(stale);
      __syncthreads();
    }
    if (whole) {
      memory().search.list.held().for_each(
          range, [&](SortKey sort_key, uint32_t) { histogram().add(bins.bin_of(sort_key)); });
    } else if (trims) {
      if (stale >= binning.lowest_bin() && stale == bins.bin_of(range.last).bin)
        add_bin(bins, stale);
    } else {
      add_chunks(binning, range.last);
    }
    __syncthreads();
    if (threadIdx.x == 0) memory().has_histogram = true;
    histogram().sum_octaves();
    whole ? __syncthreads() : cuda::cluster_sync();
    if (cuda::warp_id() == 0) histogram().accumulate(binning, whole ? 1 : cuda::cluster_size());
    __syncthreads();
  }

  __device__ static Weight total() { return histogram().total(); }

  __device__ static const BinHitPair& find_bins(const Binning& binning, Weight a, Weight b) {
    return histogram().find_bins(binning, a, b);
  }

  /// Holds every value of the bin, and seldom more.
  __device__ static ValueRange values(const Binning& binning, uint32_t bin) {
    return rounded_inward<T>(binning.values(bin, bin));
  }

  __device__ static const SearchResult& locate(const Binning& binning, const Search& search) {
    return memory().search.template locate<Slice>(binning, search, memory().cluster_best_key);
  }

  /// For a search in whose range just one element measures anything. Only the thread that has that
  /// element gets its rank; the others get kMaxSortKey.
  __device__ static SortKey find_only_match(const Binning& binning, const Search& search) {
    const Slice slice;
    SortKey found = kMaxSortKey;
    slice.visit(search.range, {}, [&](T value, uint32_t position, int) {
      if (search.measure(binning, to_float(value)) > 0) found = codec().encode(value, position);
    });
    return found;
  }

 private:
  using OverflowCheck = ClusterHistogram::OverflowCheck;

  static constexpr uint32_t kLastKey = 2 * (kSignBit<T> - 1) + 1;

  __device__ static SelectionMemory& memory() { return SelectionMemory::get(); }
  __device__ static ClusterHistogram& histogram() { return memory().histogram; }

  /// The last warps have the least of the row.
  __device__ static bool is_reducing_warp() { return cuda::warp_id() >= kSelectWarps - 2; }

  /// A loop for each source: one loop with a branch in it spills registers.
  template <bool kOneBlockPerSm, ScoreKind kKind>
  __device__ static auto scan_and_add(const Slice& slice, const Chunk<T>& first,
                                      const Binning& binning) {
    return slice.template scan<kOneBlockPerSm>(first, [&](const Chunk<T>& chunk, bool all_equal) {
      histogram().template add<kKind, kOneBlockPerSm>(chunk, all_equal, binning);
    });
  }

  /// Finds a key that this block's share of the top k reaches. Only its high 16 bits are compared.
  __device__ static void bound_candidates(int32_t top_k, T top) {
    constexpr int kGroups = SelectionMemory::kGroups, kDropped = 8 * sizeof(T) - 16;
    const int share = ((top_k - 1) >> lowest_bit(cuda::cluster_size())) + 1;
    uint32_t bound = 0;
    bool publishes = threadIdx.x == 0;
    if (share <= kGroups * 3 / 4) {
      // Each group of four threads counts the groups whose maximum is better than its own.
      uint32_t tag = key_of(top) >> kDropped << 8 | threadIdx.x / 4, better = 0;
      tag = min_of(tag, __shfl_xor_sync(cuda::kAllLanes, tag, 1));
      tag = min_of(tag, __shfl_xor_sync(cuda::kAllLanes, tag, 2));
      if (threadIdx.x % 4 == 0) memory().groups[threadIdx.x / 4] = tag;
      __syncthreads();
#pragma unroll 2
      for (int i = threadIdx.x % 4 * 4; i < kGroups; i += 16) {
#pragma unroll
        for (const uint32_t other : load_pack(memory().groups + i).at)
          better += (other - tag) >> 31;
      }
      better += __shfl_xor_sync(cuda::kAllLanes, better, 1);
      better += __shfl_xor_sync(cuda::kAllLanes, better, 2);
      bound = tag >> 8;
      publishes = better + 1 == share && threadIdx.x % 4 == 0;
    } else {
      // Each thread vouches for several of its notes, and the block bisects over them.
      const int each = ceil_div(share, kSelectThreads / 2), threads = ceil_div(share, each);
      const uint32_t mine = Slice().nth_best_maximum(each);
      NGRAMOPS_NO_UNROLL
      for (uint32_t bit = 1 << 15; bit != 0; bit /= 2) {
        if (__syncthreads_count(mine < (bound | bit)) < threads) bound |= bit;
      }
    }
    if (publishes) memory().report.bound_key = ((bound + 1) << kDropped) - 1;
  }

  __device__ static KeyRange candidates(uint32_t best_key, uint32_t bound_key) {
    uint32_t bound = max_of(bound_key, best_key);
    // Padding looks like -inf, and a NaN hides the maximum of its chunk.
    if (bound == 0 || bound >= key_of(negative_infinity<T>())) bound = kLastKey;
    return {codec().first_of_key(best_key), codec().last_of_key(bound)};
  }

  __device__ static void add_bin(const Bins<T>& bins, uint32_t bin) {
    Slice().visit(bins.key_range(bin, bin), {}, [&](T value, uint32_t, int count) {
      const BinnedValue binned = bins.binning.bin_of(to_float(value));
      if (binned.bin == bin) histogram().add(binned, count);
    });
  }

  __device__ static void add_chunks(const Binning& binning, SortKey limit) {
    const Slice slice;
    const int lowest = binning.lowest_bin();
    const float least = max_of(slice.codec.value(limit), binning.values(lowest, lowest).low);
    const auto add = [&](uint32_t first, bool all_equal, T top) {
      if (all_equal && slice.span_of(top, first).last <= limit) {
        return histogram().add(binning.bin_of(to_float(top)), Chunk<T>::kSize);
      }
      Chunk<T> chunk = slice.row.load(first);
      chunk.mask_after(first, slice.codec, limit);
      // The far rule serves all logits, and it checks for carries.
      binning.probabilities()
          ? histogram().template add<ScoreKind::kProbabilities>(chunk, false, binning)
          : histogram().template add<ScoreKind::kLargeLogits>(chunk, false, binning);
    };
    slice.for_each_chunk([&](float top) { return top >= least; }, add);
  }
};

}  // namespace ngramops::detail
