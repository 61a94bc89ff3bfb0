// A search among equal values. They rank by position, so they are counted where they lie, and need
// no list however many there are. In a row of bfloat16 logits, most bins hold just one value.
#pragma once

#include "selection/gpu/stream/thread_slice.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// Lives in shared memory. Every thread of the cluster makes each call, with the same arguments.
class TieCounter {
 public:
  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x < kParts) own_[threadIdx.x] = 0;
    if (threadIdx.x == 0) counted_ = kNothing;
  }

  /// Goes on with a search whose measure before `key` is `prefix`. Returns false, with
  /// `found` untouched, if the elements of that key fall short. Given a `list`, it fills that too.
  template <class Slice>
  __device__ __noinline__ bool locate(uint32_t key, const Binning& binning, const Search& search,
                                      uint64_t prefix, SearchResult& found, SortKey* list) {
    const Ties<Slice> ties(key);
    if (counted_ != key) count(ties);
    if (threadIdx.x < kParts) {
      uint32_t sum = 0;
      cuda::load_from_blocks(cuda::cluster_size(), own_[threadIdx.x],
                             [&](uint32_t n) { sum += n; });
      inclusive_[threadIdx.x] = cuda::warp_inclusive_sum(sum);
    } else if (threadIdx.x == kParts) {
      const uint32_t each = search.measure(binning, ties.value);
      needed_ = each > 0 ? search.count_to_reach(prefix, each) : kNothing;
      reached_ = prefix + needed_ * each;
    }
    __syncthreads();

    // Each of the first 16 lanes takes a part, so that neighbouring parts go to different warps.
    const int lane = cuda::lane_id(), part = lane % kSelectWarps * kSelectWarps + cuda::warp_id();
    const uint32_t group =
        lane < kSelectWarps && lane % 2 ? inclusive_[lane * kSelectWarps + kSelectWarps - 1] : 0;
    const uint32_t groups = cuda::warp_inclusive_sum(group);
    const uint32_t total = cuda::shuffle(groups, kSelectWarps - 1);
    const uint32_t before = groups - group + (part % cuda::kWarpSize ? inclusive_[part - 1] : 0);
    const uint32_t inclusive = groups - group + inclusive_[part];

    if (needed_ > total) return false;
    if (!search.wants_sort_key) {
      if (threadIdx.x == 0) found.inclusive_sum = reached_;
      __syncthreads();
      return true;
    }
    const auto needed = static_cast<uint32_t>(needed_);
    const uint32_t last = ties.slice.codec.flip ? total + 1 - needed : needed;
    const uint32_t first = list ? 1 : last;
    const bool wanted =
        lane < kSelectWarps && before < min_of(inclusive, last) && inclusive >= first;
    for (uint32_t lanes = cuda::warp_ballot(wanted); lanes != 0; lanes &= lanes - 1) {
      const int source = lowest_bit(lanes);
      const auto take = [&](uint32_t ordinal, uint32_t position) {
        const SortKey sort_key = ties.sort_key(position);
        if (list) list[ordinal - 1] = sort_key;
        if (ordinal == last) found = {sort_key, reached_, list != nullptr};
      };
      enumerate(ties, cuda::shuffle(part, source), cuda::shuffle(before, source), first, last,
                take);
    }
    __syncthreads();
    return true;
  }

 private:
  static constexpr int kParts = kSelectWarps * kSelectWarps;
  static constexpr uint64_t kNothing = ~uint64_t{0};

  /// The elements of one key, in a row that is cut into kParts parts of whole warp spans.
  template <class Slice>
  struct Ties {
    using ChunkT = typename Slice::ChunkT;

    __device__ explicit Ties(uint32_t wanted)
        : key(wanted),
          value(to_float(value_of_key<typename Slice::Value>(key))),
          shift(max_of(slice.codec.position_bits - __builtin_ctz(kParts),
                       __builtin_ctz(ChunkT::kWarpSpan))) {}

    __device__ SortKey sort_key(uint32_t position) const {
      return slice.codec.encode_key(key, position);
    }

    /// One bit for each of them in the lane's chunk, in order.
    __device__ uint32_t in_chunk(uint32_t first) const {
      if (value > -kInfinity) [[likely]]
        return slice.equal_in_chunk(first, value);
      uint32_t bits = 0;  // Padding looks like -inf, and NaN equals nothing.
      NGRAMOPS_NO_UNROLL
      for (int i = 0; i < ChunkT::kSize; ++i) {
        const uint32_t position = first + ChunkT::offset(i);
        if (slice.row.contains(position) && key_of(slice.row.at(position)) == key) bits |= 1u << i;
      }
      return bits;
    }

    const Slice slice;
    const uint32_t key;
    const float value;
    const int shift;
  };

  template <class Slice>
  __device__ void count(const Ties<Slice>& ties) {
    if (counted_ != kNothing) {
      cuda::cluster_sync();  // Other blocks may still be reading the last counts.
      if (threadIdx.x < kParts) own_[threadIdx.x] = 0;
      __syncthreads();
    }
    const auto count_chunk = [&](uint32_t first, bool all_equal, auto top) {
      const uint32_t count = !all_equal                ? __popc(ties.in_chunk(first))
                             : key_of(top) == ties.key ? Slice::ChunkT::kSize
                                                       : 0;
      if (count > 0) atomicAdd(own_ + (first >> ties.shift), count);
    };
    ties.slice.for_each_chunk([&](float top) { return !(top < ties.value); }, count_chunk);
    ties.slice.for_each_edit(ties.value, [&](auto value, uint32_t position) {
      if (to_float(value) == ties.value) atomicAdd(own_ + (position >> ties.shift), 1);
    });
    cuda::cluster_sync();
    if (threadIdx.x == 0) counted_ = ties.key;
  }

  /// For one warp. Calls `take(ordinal, position)` for the part's ties that are numbered from
  /// `first` to `last`, when `before` of them precede it.
  template <class Slice, class Take>
  __device__ static void enumerate(const Ties<Slice>& ties, uint32_t part, uint32_t before,
                                   uint32_t first, uint32_t last, const Take& take) {
    using ChunkT = typename Slice::ChunkT;
    const uint32_t end = min_of((part + 1) << ties.shift, ties.slice.row.end);
    NGRAMOPS_NO_UNROLL
    for (uint32_t span = part << ties.shift; span < end && before < last;
         span += ChunkT::kWarpSpan) {
      uint32_t start = span + cuda::lane_id() * ChunkT::kPerPack, bits = ties.in_chunk(start);
      if constexpr (Slice::kEdited) bits |= ties.slice.row.equal_edits(span, ties.value);
      NGRAMOPS_NO_UNROLL
      for (int pack = 0; pack < ChunkT::kPacks && before < last; ++pack) {
        uint32_t mine = bits & ((1 << ChunkT::kPerPack) - 1);
        const uint32_t all = cuda::warp_sum(__popc(mine));
        if (all > 0 && before + all >= first) {
          uint32_t ordinal = before + cuda::warp_inclusive_sum(__popc(mine)) - __popc(mine);
          for (; mine != 0 && ++ordinal <= last; mine &= mine - 1) {
            if (ordinal >= first) take(ordinal, start + lowest_bit(mine));
          }
        }
        before += all, bits >>= ChunkT::kPerPack, start += ChunkT::offset(ChunkT::kPerPack);
      }
    }
  }

  uint32_t own_[kParts];        ///< This block's count in each part.
  uint32_t inclusive_[kParts];  ///< The cluster's running count, within each group of 32 parts.
  uint64_t counted_;            ///< Their key.
  uint64_t needed_, reached_;   ///< How many ties the search takes, and its measure then.
};

}  // namespace ngramops::detail
