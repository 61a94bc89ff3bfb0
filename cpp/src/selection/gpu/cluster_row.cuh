// Selection within one row, on a cluster of blocks. selection/search.h describes the members.
//
// What follows the first pass is serial, at 5 to 8 cycles an instruction, and at small batches it
// is most of the time. So measure any change to it at batch 1 as well as at batch 256.
#pragma once

#include "selection/gpu/large_top_k.cuh"
#include "selection/gpu/stream/first_pass.cuh"
#include "selection/gpu/stream/histogram_builder.cuh"

namespace ngramops::detail {

/// One warp of each block calls `total` and `find_bins`, and all the cluster's threads call the
/// rest. Blocks read each other's memory, so a kernel must end with a cluster barrier.
template <class Source>
class ClusterRow : public FirstPass<Source> {
 public:
  using Team = cuda::WarpTeam;
  using Slice = ThreadSlice<Source>;
  using Value = typename Source::Value;

  /// A hint may come before the prior kernel has ended: L2 also sees what that one writes later.
  __device__ static void prefetch_start(const Source& row) {
    constexpr uint32_t kAhead = 2 * kSelectThreads * Slice::ChunkT::kSize;
    if (cuda::warp_id() == 0) row.prefetch(cuda::cluster_rank() * kAhead, kAhead);
  }

  /// A barrier must follow.
  __device__ static void init(const Source& row, bool prefers_last, const SliceGrid& grid) {
    prefetch_start(row);
    memory().search.clear(), memory().groups.clear();
    if (threadIdx.x != kSelectThreads - 1) return;
    Slice::init(row, prefers_last, grid, sizeof(SelectionMemory));
    memory().report = {}, memory().guessed_binning.factor = 0, memory().has_histogram = false;
  }

  __device__ static SortedTopK& sorted_top_k() { return memory().search.sorted_top_k(); }
  __device__ static KeyCodec<Value> codec() { return Slice().codec; }
  __device__ static int32_t id(uint32_t position) { return position - Slice().row.begin; }

  /// After `publish`, for a `top_k` that ShortList suits, with this thread's maximum. Lists at
  /// least the top k of the elements above -inf, or nothing if the row has a NaN or too many ties.
  __device__ static KeyList list_top(int32_t top_k, Value top) {
    if (cuda::warp_id() == 0) memory().groups.template find_bound<Value>(top_k);
    __syncthreads();
    const GroupMaxima::Bound bound = memory().groups.bound();
    float least = bound.least<Value>();
    const Slice slice;
    ShortList& list = memory().search.short_list();
    if (bound.crowded) [[unlikely]] {
      if (!list.add_leading_ties(slice, top_k, least)) return {};
    }
    list.queue_chunks(slice, least, to_float(top));
    slice.for_each_edit(least,
                        [&](Value value, uint32_t at) { list.add(slice.codec.encode(value, at)); });
    __syncthreads();
    list.add_queued(slice, least);
    cuda::cluster_sync();
    list.fetch();
    __syncthreads();
    const KeyList keys = list.gathered();
    if (keys.size == 0) cuda::cluster_sync();  // A search may now write over the list.
    return keys;
  }

  __device__ static void build_histogram(const Binning& binning, KeyRange range, bool trims) {
    HistogramBuilder<Source>::run(binning, range, trims);
  }

  __device__ static Weight total() { return memory().histogram.total(); }

  __device__ static const BinHitPair& find_bins(const Binning& binning, Weight a, Weight b) {
    return memory().histogram.find_bins(binning, a, b);
  }

  /// Holds every value of the bin, and seldom more.
  __device__ static ValueRange values(const Binning& binning, uint32_t bin) {
    return rounded_inward<Value>(binning.values(bin, bin));
  }

  /// Of a bin of the first pass's histogram, given its `values`. They are fewer if it has no edit.
  __device__ static ValueRange unedited_values(uint32_t bin, ValueRange values) {
    if (!Source::kEdited || sizeof(typename Source::Stored) == 4 ||
        memory().histogram.has_edit(bin))
      return values;
    return rounded_inward<typename Source::Stored>(values);
  }

  __device__ static const SearchResult& locate(const Binning& binning, const Search& search) {
    return memory().search.template locate<Slice>(binning, search, memory().cluster_best_key);
  }

  /// A quicker try at `locate`, for a search by count. The binning is that of a histogram of the
  /// whole row, unless its factor is 0. Returns whether the search has its result.
  __device__ static bool locate_by_histogram(const Binning& binning, const Search& search) {
    return !Source::kTagged && binning.factor != 0 && binning.kind == ScoreKind::kLogits &&
           LargeTopK<Source>::locate(binning, search);
  }

  /// For a bin that holds just one element up to `last`, whose value is among `values`. Only the
  /// thread that has that element gets its sort key; the others get kMaxSortKey.
  __device__ static SortKey find_only_match(const Binning& binning, const uint32_t& bin,
                                            ValueRange values, SortKey last = kMaxSortKey) {
    const Slice slice;
    SortKey found = kMaxSortKey;
    slice.visit_values(values, {}, [&](Value value, uint32_t position) {
      const SortKey sort_key = slice.codec.encode(value, position);
      if (binning.bin_of(to_float(value)).bin == bin && sort_key <= last) found = sort_key;
    });
    return found;
  }

 private:
  __device__ static SelectionMemory& memory() { return SelectionMemory::get(); }
};

}  // namespace ngramops::detail
