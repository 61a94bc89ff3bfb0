// Selection within one row, on a cluster of blocks. selection/search.h describes the members.
//
// The row is streamed once from memory, and never staged. That pass builds the histogram before the
// maximum is known, on a scale guessed from a sample; a bad guess costs a second weighing.
#pragma once

#include "core/cuda/launch.cuh"
#include "selection/bins.h"
#include "selection/block_histogram.cuh"
#include "selection/block_search.cuh"

namespace ngramops::detail {

/// A kernel's dynamic shared memory: this, then the notes and tags of BlockSlice.
struct SelectionMemory {
  static constexpr int kGroups = kSelectThreads / 4;
  BlockHistogram histogram;
  BlockSearch search;
  /// What the blocks of a cluster tell each other after the first pass.
  struct alignas(16) Report {
    uint32_t best_key = ~0u, bound_key = 0;
    int32_t balance = 0;
  } report;
  uint32_t cluster_best_key;
  Scale guessed;
  alignas(16) uint32_t groups[kGroups];
  bool weighed;    ///< The histogram is not clear.
  bool may_carry;  ///< The first pass adds enough logits to lose a carry.

  __device__ static SelectionMemory& get() { return *cuda::dynamic_shared<SelectionMemory>(); }
};

/// All the cluster's threads call `open`, `scan`, `conclude`, `weigh`, `locate` and `pluck`; one
/// warp of each block calls `total` and `spots`. Blocks read each other's memory, so a kernel must
/// end with a cluster barrier.
///
/// Its state is all in shared memory, and the phases that can repeat are not inlined, so that
/// nothing stays in a register from one phase to the next. It would be spilled, and after a row has
/// streamed through the cache, each spill costs a trip to L2.
template <class T, RowKind Kind = RowKind::kPlain>
class BlockRow {
 public:
  using Team = cuda::WarpTeam;
  using Slice = BlockSlice<T, Kind>;

  /// A barrier must follow.
  __device__ static void open(const ChunkedRow<T>& row, bool prefers_last, const SliceGrid& grid) {
    // A hint may come before the prior kernel has ended: L2 also sees what that one writes later.
    constexpr uint32_t kAhead = 2 * kSelectThreads * Chunk<T>::kSize;
    if (cuda::warp_id() == 0) row.prefetch(cuda::cluster_rank() * kAhead, kAhead);
    memory().search.clear();
    if (threadIdx.x != kSelectThreads - 1) return;
    Slice::describe(row, prefers_last, grid, sizeof(SelectionMemory));
    memory().report = {};
  }

  __device__ static Shortlist& shortlist() { return memory().search.shortlist(); }
  __device__ static Ranking<T> ranking() { return Slice().ranking; }
  __device__ static int32_t id(uint32_t position) { return position - Slice().row.begin; }

  /// The first half of a survey, whose result goes to the second. It waits for the prior kernel.
  /// `meanwhile` runs while the first loads are in flight.
  template <bool Roomy, class Meanwhile>
  __device__ static T scan(const SurveyPlan plan, const Meanwhile& meanwhile) {
    const Slice slice;
    using Part = Chunk<T>;
    // Every warp guesses the scale from the same sample.
    const uint32_t middle =
        slice.row.end / 2 / Part::kWarpSpan * Part::kWarpSpan + cuda::lane_id() * Part::kPerPack;
    const bool guesses = plan.factor > 0 && !plan.probabilities;
    Part sample{};
    cuda::take_turn();
    if (guesses) sample = slice.row.template load<1>(middle);
    const Part first = slice.row.load(slice.first_of(0));

    meanwhile();
    Scale scale = Scale::around(0, plan.factor, true);
    if (guesses) {
      const float seen = to_float(value_of_key<T>(cuda::warp_min(key_of(sample.max(4)))));
      scale = Scale::around(seen > -kInfinity ? seen : 0, plan.factor, false);
    }
    const uint32_t most_logits = guesses ? slice.most_steps() * kSelectThreads * Part::kSize : 0;
    const bool weighs = plan.factor > 0 && scale.source != Source::kFarLogits &&
                        most_logits <= Balance::kMostLogits;
    if (!weighs) scale.factor = 0;
    if (threadIdx.x == 0) {
      memory().guessed = scale, memory().weighed = weighs;
      memory().may_carry = most_logits > Balance::kFewestToCarry;
    }
    const bool probabilities = Kind == RowKind::kTagged || plan.probabilities;
    return Slice::end_scan(!weighs ? slice.template scan<Roomy>(first, [](const Part&, bool) {})
                           : probabilities
                               ? scan_and_add<Roomy, Source::kProbabilities>(slice, first, scale)
                               : scan_and_add<Roomy, Source::kLogits>(slice, first, scale));
  }

  /// The second half. The last warp of each block passes the Survey to `use`. The one before
  /// passes its scale to `weighed`, which may call `total` and `spots`. A barrier must follow.
  template <class Use, class Weighed>
  __device__ static void conclude(const SurveyPlan& plan, T top, const Use& use,
                                  const Weighed& weighed) {
    atomicMin(&memory().report.best_key, key_or_nan(top));
    if (plan.top_k > 1) bound_candidates(plan.top_k, top);
    if (plan.factor > 0) {
      __syncthreads();
      const bool may_carry = memory().may_carry;
      histogram().sum_octaves();
      if (may_carry) {
        const int32_t balance =
            cuda::warp_sum(histogram().balance(Slice().steps() * Chunk<T>::kSize));
        if (cuda::lane_id() == 0) atomicAdd(&memory().report.balance, balance);
      }
    }
    cuda::cluster_sync();
    if (!concludes()) return;
    const bool surveys = cuda::warp_id() == kSelectWarps - 1;
    Scale scale = memory().guessed;
    if (surveys || !plan.probabilities) {  // Their scale does not depend on the row.
      SelectionMemory::Report report;
      if (cuda::lane_id() < cuda::cluster_size())
        report = bit_cast<SelectionMemory::Report>(
            load_pack(&cuda::in_block(cuda::lane_id(), memory().report).best_key));
      const uint32_t best_key = cuda::warp_min(report.best_key);
      const bool lost = __any_sync(cuda::kAllLanes, report.balance < Balance::kLost);
      const float best = to_float(value_of_key<T>(best_key));
      if (scale.factor == 0 || lost || !scale.adopt(best)) scale.factor = 0;
      if (surveys) {
        if (cuda::lane_id() == 0) memory().cluster_best_key = best_key;
        return use(Survey{best, candidates(best_key, cuda::warp_max(report.bound_key)), scale});
      }
    }
    if (scale.factor != 0) histogram().accumulate(scale, cuda::cluster_size());
    __syncwarp();
    weighed(scale);
  }

  /// After `conclude`, whose cluster barrier empties L1. The warps that wait read back the chunks
  /// of a short slice that a search is likeliest to need.
  __device__ static void warm_cache() {
    constexpr int kMostSteps = 3, kNearOctaves = 11;
    static_assert(kMostSteps * sizeof(T) <= kMostNoteBytes);
    const Slice slice;
    const Scale& scale = memory().guessed;
    const bool pays = (cuda::cluster_size() > 1) & (slice.most_steps() <= kMostSteps);
    if (concludes() | (scale.factor == 0) | !pays) return;
    const float best = to_float(value_of_key<T>(memory().report.best_key));
    slice.read_again(scale.probabilities() ? best / (1 << kNearOctaves)
                                           : best - kNearOctaves / 4.0f * scale.inverse);
  }

  /// `trims` says that the last weighing had this scale, and a range that ended later.
  __device__ __noinline__ static void weigh(const Scale& shared_scale, RankRange range,
                                            bool trims) {
    const Scale scale = shared_scale;
    const Bins<T> bins{ranking(), scale, range};
    const bool whole = memory().search.list.holds(range);
    trims = trims && !whole && histogram().blocks() == cuda::cluster_size();
    const uint32_t stale = trims ? bins.level(range.last + 1).bin : kBins - 1;
    if (memory().weighed) {
      cuda::cluster_sync();  // Other blocks may still be reading the last histogram.
      histogram().clear_through(stale);
      __syncthreads();
    }
    if (whole) {
      memory().search.list.held().for_each(
          range, [&](Rank rank, uint32_t) { histogram().add(bins.level(rank)); });
    } else if (trims) {
      if (stale >= scale.lowest_bin() && stale == bins.level(range.last).bin)
        weigh_bin(bins, stale);
    } else {
      weigh_chunks(scale, range.last);
    }
    __syncthreads();
    if (threadIdx.x == 0) memory().weighed = true;
    histogram().sum_octaves();
    whole ? __syncthreads() : cuda::cluster_sync();
    if (cuda::warp_id() == 0) histogram().accumulate(scale, whole ? 1 : cuda::cluster_size());
    __syncthreads();
  }

  __device__ static Weight total() { return histogram().total(); }

  __device__ static const Spots& spots(const Scale& scale, Weight a, Weight b) {
    return histogram().spots(scale, a, b);
  }

  /// Holds every value of the bin, and seldom more.
  __device__ static ValueRange values(const Scale& scale, uint32_t bin) {
    return rounded_inward<T>(scale.values(bin, bin));
  }

  __device__ static const Located& locate(const Scale& scale, const Search& search) {
    return memory().search.template locate<Slice>(scale, search, memory().cluster_best_key);
  }

  /// For a search in whose range just one element measures anything. Only the thread that has that
  /// element gets its rank; the others get kLastRank.
  __device__ static Rank pluck(const Scale& scale, const Search& search) {
    const Slice slice;
    Rank found = kLastRank;
    slice.visit(search.range, {}, [&](T value, uint32_t position, int) {
      if (search.measure(scale, to_float(value)) > 0) found = ranking().of(value, position);
    });
    return found;
  }

 private:
  using Balance = BlockHistogram::Balance;

  static constexpr uint32_t kLastKey = 2 * (kSignBit<T> - 1) + 1;

  __device__ static SelectionMemory& memory() { return SelectionMemory::get(); }
  __device__ static BlockHistogram& histogram() { return memory().histogram; }

  /// The last warps have the least of the row.
  __device__ static bool concludes() { return cuda::warp_id() >= kSelectWarps - 2; }

  /// A loop for each source: one loop with a branch in it spills registers.
  template <bool Roomy, Source kSource>
  __device__ static auto scan_and_add(const Slice& slice, const Chunk<T>& first,
                                      const Scale& scale) {
    return slice.template scan<Roomy>(first, [&](const Chunk<T>& chunk, bool uniform) {
      histogram().template add<kSource, Roomy>(chunk, uniform, scale);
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
      const uint32_t mine = Slice().nth_note(each);
      NGRAMOPS_NO_UNROLL
      for (uint32_t bit = 1 << 15; bit != 0; bit /= 2) {
        if (__syncthreads_count(mine < (bound | bit)) < threads) bound |= bit;
      }
    }
    if (publishes) memory().report.bound_key = ((bound + 1) << kDropped) - 1;
  }

  __device__ static RankRange candidates(uint32_t best_key, uint32_t bound_key) {
    uint32_t bound = max_of(bound_key, best_key);
    // Padding looks like -inf, and a NaN hides the maximum of its chunk.
    if (bound == 0 || bound >= key_of(negative_infinity<T>())) bound = kLastKey;
    return {ranking().first_of_key(best_key), ranking().last_of_key(bound)};
  }

  __device__ static void weigh_bin(const Bins<T>& bins, uint32_t bin) {
    Slice().visit(bins.ranks(bin, bin), {}, [&](T value, uint32_t, int count) {
      const Level level = bins.scale.level(to_float(value));
      if (level.bin == bin) histogram().add(level, count);
    });
  }

  __device__ static void weigh_chunks(const Scale& scale, Rank limit) {
    const Slice slice;
    const int lowest = scale.lowest_bin();
    const float least = max_of(slice.ranking.value(limit), scale.values(lowest, lowest).low);
    const auto add = [&](uint32_t first, bool uniform, T top) {
      if (uniform && slice.span_of(top, first).last <= limit) {
        return histogram().add(scale.level(to_float(top)), Chunk<T>::kSize);
      }
      Chunk<T> chunk = slice.row.load(first);
      chunk.ban_after(first, slice.ranking, limit);
      // The far rule serves all logits, and it checks for carries.
      scale.probabilities() ? histogram().template add<Source::kProbabilities>(chunk, false, scale)
                            : histogram().template add<Source::kFarLogits>(chunk, false, scale);
    };
    slice.for_each_chunk([&](float top) { return top >= least; }, add);
  }
};

}  // namespace ngramops::detail
