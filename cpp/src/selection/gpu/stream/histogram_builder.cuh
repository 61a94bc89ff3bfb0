// Builds the histogram again: of the elements that top-k or min-p keeps, at another temperature,
// or after the first pass guessed a bad binning.
#pragma once

#include "selection/bins.h"
#include "selection/gpu/shared_memory.cuh"

namespace ngramops::detail {

template <class Source>
class HistogramBuilder {
  using Slice = ThreadSlice<Source>;
  using Value = typename Source::Value;
  using ChunkT = typename Slice::ChunkT;

 public:
  /// For all the cluster's threads. `trims` says that the last histogram had this binning, and a
  /// range that ended later.
  __device__ __noinline__ static void run(const Binning& shared_binning, KeyRange range,
                                          bool trims) {
    const Binning binning = shared_binning;
    const Bins<Value> bins{Slice().codec, binning, range};
    if (trims) return trim(bins);
    const bool whole = memory().search.list.contains(range);
    if (memory().has_histogram) {
      cuda::cluster_sync();  // Other blocks may still be reading the last histogram.
      histogram().clear();
      __syncthreads();
    }
    if (whole) {
      memory().search.list.held().for_each(
          range, [&](SortKey sort_key, uint32_t) { histogram().add(bins.bin_of(sort_key)); });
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

 private:
  __device__ static SelectionMemory& memory() { return SelectionMemory::get(); }
  __device__ static ClusterHistogram& histogram() { return memory().histogram; }

  /// Weighs only the bin in which the range ends, and only if it ends inside.
  __device__ static void trim(const Bins<Value>& bins) {
    const SortKey last = bins.binned_range.last;
    const uint32_t bin = bins.bin_of(last + 1).bin;
    int blocks = 1;
    if (bin >= bins.binning.lowest_bin() && bin == bins.bin_of(last).bin) {
      const KeyRange range = bins.key_range(bin, bin);
      uint64_t own = 0;
      const auto add = [&](BinnedValue binned, uint32_t count) {
        own += binned.bin == bin ? binned.mantissa * count : 0;
      };
      if (memory().search.list.contains(range)) {
        memory().search.list.held().for_each(
            range, [&](SortKey sort_key, uint32_t) { add(bins.bin_of(sort_key), 1); });
      } else {
        blocks = cuda::cluster_size();
        Slice().visit(range, {}, [&](Value value, uint32_t, int count) {
          add(bins.binning.bin_of(to_float(value)), count);
        });
      }
      histogram().keep_of_last_bin(own);
      blocks == 1 ? __syncthreads() : cuda::cluster_sync();
    }
    if (cuda::warp_id() == 0) histogram().trim(bins.binning, bin, blocks);
    __syncthreads();
  }

  __device__ static void add_chunks(const Binning& binning, SortKey limit) {
    const Slice slice;
    const int lowest = binning.lowest_bin();
    const float least = max_of(slice.codec.value(limit), binning.values(lowest, lowest).low);
    const auto add = [&](uint32_t first, bool all_equal, Value top) {
      if (all_equal && slice.span_of(top, first).last <= limit) {
        return histogram().add(binning.bin_of(to_float(top)), ChunkT::kSize);
      }
      ChunkT chunk = slice.row.load(first);
      chunk.mask_after(first, slice.codec, limit);
      // The rule for large logits serves all, and it checks for carries.
      binning.probabilities()
          ? histogram().template add<ScoreKind::kProbabilities>(chunk, false, binning)
          : histogram().template add<ScoreKind::kLargeLogits>(chunk, false, binning);
    };
    slice.for_each_chunk([&](float top) { return top >= least; }, add);
    slice.for_each_edit(least, [&](Value value, uint32_t position) {
      if (slice.codec.encode(value, position) <= limit)
        histogram().add(binning.bin_of(to_float(value)));
    });
  }
};

}  // namespace ngramops::detail
