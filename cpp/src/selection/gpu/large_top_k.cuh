// The kth element of a row of logits, for a large k, in one more pass.
//
// Mantissas differ by little, so the first pass's histogram nearly counts the elements, and shows
// a few bins that hold the kth. The pass lists those bins, and counts the elements above them.
#pragma once

#include "core/gpu/block_team.cuh"
#include "selection/bins.h"
#include "selection/gpu/stream/row_values.cuh"

namespace ngramops::detail {

/// For more than this many, the first pass's bound lets too many through for a list. It is tighter
/// where each thread has few chunks.
__device__ inline int32_t most_bounded_top_k() { return cuda::cluster_size() < 4 ? 768 : 1280; }

template <class Source>
class LargeTopK {
  using Slice = ThreadSlice<Source>;
  using Value = typename Source::Value;
  using ChunkT = typename Slice::ChunkT;

 public:
  /// For all the cluster's threads. Returns whether the search has its result.
  __device__ __noinline__ static bool locate(const Binning& binning, const Search& search) {
    const KeyRange range = bins_around(binning, search.target);
    if (range.empty()) return false;
    ClusterSearch& searches = SelectionMemory::get().search;
    uint32_t own_above = 0;
    const bool fits =
        searches.list.gather_by(range, [&](const auto& add) { own_above = read_row(range, add); });
    const uint64_t above = ClusterValues<Source>::sum(own_above);
    const KeyList listed = searches.list.held();
    if (!fits || above >= search.target || above + listed.size < search.target) return false;
    searches.locate_among(listed, Slice().codec, binning, search, {range, above});
    return true;
  }

 private:
  static constexpr uint32_t kEach = 4;  ///< Bins for a thread: the top 64 octaves in all.

  /// Empty if the bins would not fit a list, or the kth lies further down. `locate` checks them.
  __device__ static KeyRange bins_around(const Binning& binning, uint64_t k) {
    struct Edge {
      uint32_t bin;
      uint64_t sum;
    };
    __shared__ Edge edges[2];
    const int highest = (binning.top + 1) * kBinsPerOctave - 1 - kEach * threadIdx.x;
    Pack<uint64_t, kEach> bins{};
    if (highest >= kBinsPerOctave)
      bins = SelectionMemory::get().histogram.rough_mantissas(highest + 1 - kEach);
    uint64_t sums[kEach], own = 0, total;
#pragma unroll
    for (uint32_t i = 0; i < kEach; ++i) sums[i] = own += bins.at[kEach - 1 - i];
    const uint64_t before = cuda::BlockTeam::exclusive_sum(own, total);
    const uint64_t least = k * Binning::kChordBase, most = k * Binning::kMaxLogitMantissa;
    if (total < most) return {};
#pragma unroll
    for (uint32_t i = 0; i < kEach; ++i) {
      const uint64_t from = before + (i > 0 ? sums[i - 1] : 0), to = before + sums[i];
      if (from < least && least <= to) edges[0] = {highest - i, from};
      if (from < most && most <= to) edges[1] = {highest - i, to};
    }
    __syncthreads();
    if (edges[1].sum - edges[0].sum > uint64_t{CandidateList::kCapacity} * Binning::kChordBase)
      return {};
    return make_bins(Slice().codec, binning, {0, kMaxSortKey})
        .key_range(edges[0].bin, edges[1].bin);
  }

  /// Lists this thread's elements of the range, which takes whole values. Counts those above it.
  template <class Add>
  __device__ static uint32_t read_row(KeyRange range, const Add& add) {
    const Slice slice;
    const ValueRange values = slice.codec.values(range);
    const float next = slice.codec.value(range.first - 1);
    const float least_above = rounded_inward<typename Source::Stored>({next, next}).low;
    const auto take = [&](Value value, uint32_t position) {
      if (values.contains(to_float(value))) add(slice.codec.encode(value, position));
    };
    uint32_t above = 0;
    slice.for_each_chunk([&](float top) { return top >= values.low; },
                         [&](uint32_t first, bool, Value) {
                           const ChunkT chunk = slice.row.load(first);
                           above += chunk.count_at_least(least_above);
                           for (uint32_t hits = chunk.hits(values); hits != 0; hits &= hits - 1) {
                             const uint32_t at =
                                 first + ChunkT::offset(ChunkT::index_of_hit(lowest_bit(hits)));
                             if (slice.row.contains(at)) take(slice.row.at(at), at);
                           }
                         });
    slice.for_each_edit(values.low, [&](Value value, uint32_t position) {
      above += to_float(value) > values.high;
      take(value, position);
    });
    return above;
  }
};

}  // namespace ngramops::detail
