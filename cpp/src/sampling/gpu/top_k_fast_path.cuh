// The other usual request on a GPU: a small top-k, or the greedy token. It gives the
// SamplingStateMachine's result from a short list of the row's best tokens.
#pragma once

#include "sampling/cut_then_draw.h"
#include "selection/gpu/cluster_row.cuh"

namespace ngramops::detail {

/// For every thread of the block.
template <class Row>
class TopKFastPath {
 public:
  __device__ static bool serves(const RowParams& params) {
    return ShortList::suits(typename Row::Slice(), params.top_k) & params.starts_with_top_k() &
           !params.probabilities & (params.u.units != RowParams::kNoDraw);
  }

  /// The list has the row's top k, or all its tokens. The first warp sets `drawn`, and the others
  /// return sooner. A barrier must follow.
  __device__ static void draw(KeyList list, const RowParams& params, SampleResult& drawn) {
    SortedTopK& sorted = Row::sorted_top_k();
    const auto codec = Row::codec();
    const uint32_t count = min_of<uint32_t>(params.top_k, list.size);
    uint32_t best_key = ~0u;
    NGRAMOPS_ASSUME_SHARED(list.sort_keys);
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = cuda::lane_id(); i < list.size; i += cuda::kWarpSize)
      best_key = min_of(best_key, codec.key(list.sort_keys[i]));
    const float best = codec.value(codec.first_of_key(cuda::warp_min(best_key)));
    const Binning binning = Binning::around(best, params.factor, false);
    rank_keys(list, [&](SortKey sort_key, uint32_t place) {
      if (place >= count) return;
      sorted.sort_keys[place] = sort_key;
      sorted.inclusive_sums[place] = binning.weight(codec.value(sort_key));
    });
    __syncthreads();
    if (cuda::warp_id() != 0) return;
    const int32_t index = cut_and_draw(sorted, count, params, last_of_min_p(codec, params, best));
    if (threadIdx.x != 0) return;
    SampleResult made = token_at(Row(), sorted.sort_keys[index]);
    made.kept = {best, params.temperature, 1}, made.sorted = index + 1;
    drawn = made;
  }

 private:
  static constexpr int kEach = GroupMaxima::kCount / cuda::kWarpSize;

  /// For one warp, whose lanes each hold a few of the sums. They start as single weights.
  __device__ static int32_t cut_and_draw(SortedTopK& sorted, int32_t count, const RowParams& params,
                                         SortKey min_p_last) {
    const int32_t first = kEach * cuda::lane_id();
    Weight sums[kEach], own = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      sums[i] = own += first + i < count ? sorted.inclusive_sums[first + i] : 0;
    Weight total;
    const Weight before = cuda::WarpTeam::exclusive_sum(own, total);
#pragma unroll
    for (int i = 0; i < kEach; ++i) sorted.inclusive_sums[first + i] = sums[i] += before;
    cuda::warp_sync();
    const auto count_of = [](const auto& passes) {
      uint32_t passing = 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) passing += passes(i);
      return static_cast<int32_t>(cuda::warp_sum(passing));
    };
    const auto prefix = [&](int32_t last) { return Prefix{last, sorted.inclusive_sums[last]}; };
    const Prefix all{count - 1, total};
    Prefix limit = all;
    if (min_p_last != kMaxSortKey) [[unlikely]] {
      limit = prefix(count_of([&](int i) {
                       return first + i < count && sorted.sort_keys[first + i] <= min_p_last;
                     }) -
                     1);
    }
    const auto find = [&](Weight target) {
      return prefix(count_of([&](int i) { return sums[i] < target; }));
    };
    return cut_then_draw(params, all, limit, find).drawn;
  }
};

}  // namespace ngramops::detail
