// Scoring one row on a cluster.
#pragma once

#include "core/gpu/block_team.cuh"
#include "sampling/scores/entropy.h"
#include "sampling/scores/outputs.h"
#include "selection/gpu/cluster_row.cuh"

namespace ngramops::detail {

/// Every thread of the cluster makes each call, with the same arguments. The first block stores.
template <class Source>
class RowScorer {
  using Row = ClusterRow<Source>;
  using Slice = ThreadSlice<Source>;
  using Value = typename Source::Value;

 public:
  /// The first pass, with a histogram at that temperature unless it is 0. The best `top` tokens
  /// can be listed afterwards.
  template <bool kOneBlockPerSm>
  __device__ static void read_row(float temperature, int top) {
    if (threadIdx.x == 0) memory().softmax.temperature = temperature;
    const FirstPassPlan plan{false, temperature > 0 ? factor_at(temperature) : 0,
                             max_of(top, +kLeastListed)};
    list_and_summarize(plan, Row::template scan<kOneBlockPerSm>(plan, [] {}));
  }

  /// Without `read_row`, the row must have had some other first pass, and only ranks can be stored.
  __device__ explicit RowScorer(bool has_read_row = true)
      : listed_(has_read_row ? memory().listed : 0) {}

  /// After a first pass with a histogram.
  __device__ static Softmax softmax() {
    Memory& own = memory();
    Softmax made{own.stats.best, own.softmax.temperature, 1};
    if (!made.has_tokens()) return made;
    if (own.stats.binning.factor == 0) [[unlikely]] {
      __syncthreads();
      if (threadIdx.x == 0)
        own.stats.binning = Binning::around(made.best, factor_at(made.temperature), false);
      __syncthreads();
      Row::build_histogram(own.stats.binning, above_negative_infinity(), false);
    }
    made.total_in_best = ratio_of(Row::total(), own.stats.binning.weight(made.best));
    return made;
  }

  /// Stores the first `count` tokens, as far as the sort key `last`.
  __device__ void store_top_tokens(const Softmax& softmax, int count, const ScoreOutputs& out,
                                   int64_t b, SortKey last = kMaxSortKey) {
    Row row;
    if (count > 0 && listed_ == 0) [[unlikely]]
      listed_ = sort_top(count, last);
    count = min_of(count, last == kMaxSortKey ? listed_ : count_listed_before(last + 1));
    if (cuda::cluster_rank() == 0 && cuda::warp_id() == 1)  // The first has other results to store.
      out.store_top<cuda::WarpTeam>(b, row, softmax, count);
  }

  /// The token is negative, or in the row, and has that logit.
  __device__ void store_score(const Softmax& softmax, int32_t token, float logit,
                              const ScoreOutputs& out, int64_t b, int64_t column = 0) {
    const int64_t rank = token < 0 ? 0 : 1 + count_before(logit, token + Slice().row.begin);
    if (is_first()) out.store(b, column, token < 0 ? kNaN : softmax.log_prob(logit), rank);
  }

  __device__ void store_entropy(const Softmax& softmax, const Floats& out, int64_t b) {
    static_assert(!Source::kEdited);
    const Binning binning = memory().stats.binning;
    const ClusterHistogram& histogram = SelectionMemory::get().histogram;
    if (cuda::warp_id() == 0) {
      const Weight target = EntropySum::head_target(Row::total());
      const BinHitPair& hits = Row::find_bins(binning, target, target);
      if (threadIdx.x == 0) memory().last_head_bin = hits.a.bin, memory().reads_head = false;
    }
    const EntropySum terms(binning, histogram.multipliers(), softmax.best, Row::total());
    __syncthreads();
    const uint32_t threads = cuda::cluster_size() * kSelectThreads, last = memory().last_head_bin;
    int64_t of_bins = 0, of_tokens = 0;
    NGRAMOPS_NO_UNROLL
    for (uint32_t below =
             (cuda::warp_id() * cuda::cluster_size() + cuda::cluster_rank()) * cuda::kWarpSize +
             cuda::lane_id();
         below <= terms.best_bin() - binning.lowest_bin(); below += threads) {
      const uint32_t bin = terms.best_bin() - below;
      const uint64_t mantissas = histogram.mantissas(bin);
      of_bins += terms.of_bin(bin, mantissas);
      if (bin < last) continue;
      const int32_t count = terms.count_in(mantissas, Row::values(binning, bin));
      if (count < 0) memory().reads_head = true;
      of_tokens +=
          EntropySum::of_tokens(max_of(count, 0), mantissas, terms.coefficient(below, last));
    }
    int64_t sum = cluster_sum(EntropySum::sum_of(of_bins, of_tokens));
    const int block = cuda::lane_id() & (cuda::cluster_size() - 1);
    if (cuda::warp_any(cuda::map_to_block(block, memory().reads_head))) {
      const float least = min_of(binning.values(last, last).low, softmax.best);
      sum = cluster_sum(EntropySum::sum_of(of_bins, read_head(terms, least)));
    }
    if (is_first()) out.set(b, terms.entropy(sum, softmax));
  }

 private:
  /// A token among the listed ones needs no pass for its rank, and a few more cost nothing.
  static constexpr int kLeastListed = 32;

  struct Memory {
    alignas(kSearchAlignment) Search search;
    RowStats stats;
    Softmax softmax;
    int listed;  ///< 0 if the short list has failed.
    uint32_t last_head_bin;
    bool reads_head;  ///< The histogram does not tell the entropy's terms of this block's bins.
    /// Sums take the two in turn, so that one barrier each is enough.
    int64_t of_warps[2][kSelectWarps];
  };

  __device__ static Memory& memory() {
    NGRAMOPS_SHARED(Memory, own);
    return own;
  }
  __device__ static bool is_first() { return threadIdx.x == 0 && cuda::cluster_rank() == 0; }

  __device__ static KeyRange above_negative_infinity() {
    return {memory().stats.candidates.first, Row::codec().last_above(-kInfinity)};
  }

  __device__ __noinline__ static void list_and_summarize(const FirstPassPlan plan, Value top) {
    Row::publish(plan, top);
    const KeyList list =
        ShortList::suits(Slice(), plan.top_k) ? Row::list_top(plan.top_k, top) : KeyList{};
    if (threadIdx.x == 0) memory().listed = min_of<int>(list.size, kMaxSortedTopK);
    if (list.size > 0) {
      rank_keys(list, [](SortKey sort_key, uint32_t place) {
        if (place < kMaxSortedTopK) Row::sorted_top_k().sort_keys[place] = sort_key;
      });
    }
    Row::summarize(
        plan,
        [](const RowStats& stats) {
          if (cuda::lane_id() == 0) memory().stats = stats;
        },
        [](const Binning&, float) {});
    __syncthreads();
  }

  /// The entropy's terms of this thread's tokens. Those below `least` have none.
  __device__ static int64_t read_head(const EntropySum& terms, float least) {
    __shared__ int32_t coefficients[EntropySum::kMaxHeadBins];
    for (uint32_t below = threadIdx.x; below < EntropySum::kMaxHeadBins; below += kSelectThreads)
      coefficients[below] = terms.coefficient(below, memory().last_head_bin);
    __syncthreads();
    const auto coefficient = [&](uint32_t below) { return coefficients[below]; };
    const Slice slice;
    int64_t sum = 0;
    slice.for_each_chunk([&](float top) { return top >= least; },
                         [&](uint32_t first, bool, Value) {
                           const auto chunk = slice.row.load(first);
#pragma unroll
                           for (int i = 0; i < chunk.kSize; ++i)
                             sum += terms.of_token(chunk[i], coefficient);
                         });
    return sum;
  }

  __device__ int count_listed_before(SortKey sort_key) const {
    return __syncthreads_count(threadIdx.x < listed_ &&
                               Row::sorted_top_k().sort_keys[threadIdx.x] < sort_key);
  }

  /// Returns how many there are.
  __device__ __noinline__ static int sort_top(int count, SortKey last) {
    Search& search = memory().search;
    if (threadIdx.x == 0) {
      const KeyRange range = above_negative_infinity().intersect({0, last});
      search = {memory().stats.candidates.intersect(range), static_cast<uint64_t>(count)};
    }
    for (bool narrowed = false;; narrowed = true) {
      __syncthreads();
      const SearchResult& found = Row::locate(memory().stats.binning, search);
      if (found.sorted || narrowed) return static_cast<int>(found.inclusive_sum);
      __syncthreads();
      if (threadIdx.x == 0) search.narrow_to(found.sort_key);
    }
  }

  /// Only the first thread's result counts.
  __device__ int64_t count_before(float logit, uint32_t position) {
    const SortKey sort_key = Row::codec().encode(from_float<Value>(logit), position);
    if (listed_ > 0 && sort_key <= Row::sorted_top_k().sort_keys[listed_ - 1])
      return count_listed_before(sort_key);
    return cluster_sum(Slice().count_before(logit, position));
  }

  /// Only the first thread's result counts.
  __device__ int64_t cluster_sum(int64_t own) {
    int64_t* const of_warps = memory().of_warps[turn_ ^= 1];
    own = cuda::warp_inclusive_sum(own);
    if (cuda::lane_id() == cuda::kWarpSize - 1) of_warps[cuda::warp_id()] = own;
    cuda::cluster_sync();
    if (cuda::warp_id() != 0 || cuda::cluster_rank() != 0) return 0;
    int64_t sum = 0;
    cuda::load_from_blocks(cuda::cluster_size(), of_warps[cuda::lane_id() % kSelectWarps],
                           [&](int64_t part) { sum += part; });
    return cuda::shuffle(cuda::warp_inclusive_sum(sum), kSelectWarps - 1);
  }

  int listed_;  ///< Of the row's sorted keys.
  int turn_ = 0;
};

}  // namespace ngramops::detail
