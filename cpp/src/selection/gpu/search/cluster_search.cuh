// `locate` on a cluster. The candidates' sort keys are gathered into a list, and searched there.
// While they are too many for it, radix rounds over the row itself narrow them. Equal values need
// neither.
#pragma once

#include "selection/gpu/search/list_search.cuh"
#include "selection/gpu/search/tie_counter.cuh"

namespace ngramops::detail {

/// A search that is given to `locate` must have this alignment. Its range and the narrowed one are
/// read through one chosen pointer, and nvcc 13.0 widens that load if either of them allows it.
inline constexpr int kSearchAlignment = 16;

/// Lives in shared memory. Every thread of the cluster makes each call, with the same arguments.
class ClusterSearch {
 public:
  /// A barrier must follow.
  __device__ void clear() {
    digit_sums_.clear();
    in_list_.clear();
    list.clear();
    ties_.clear();
  }

  __device__ const SearchResult& found() const { return found_; }

  /// `best_key` is the row's. The result lasts until the next search, before which there must be a
  /// barrier.
  template <class Slice>
  __device__ const SearchResult& locate(const Binning& binning, const Search& search,
                                        const uint32_t& best_key) {
    if (try_to_finish<Slice>(binning, search, true, best_key)) [[likely]]
      return found_;
    for (bool whole = true;; whole = false) {
      narrow_over_row<Slice>(binning, search, whole);
      if (narrowed_.range.empty() || try_to_finish<Slice>(binning, search, false, best_key))
        return found_;
    }
  }

  /// As `locate`, among sort keys that the caller has listed.
  template <class T>
  __device__ const SearchResult& locate_among(KeyList listed, const KeyCodec<T>& codec,
                                              const Binning& binning, const Search& search,
                                              SearchState at) {
    in_list_.radix_select(listed, codec, binning, search, at, found_);
    return found_;
  }

  __device__ SortedTopK& sorted_top_k() { return in_list_.sorted_top_k(); }
  __device__ ShortList& short_list() { return in_list_.short_list(); }

  CandidateList list;

 private:
  static constexpr uint32_t kListed = CandidateList::kCapacity;

  /// `whole` says that the search has not been narrowed yet.
  __device__ SearchState state_of(const Search& search, bool whole) const {
    return whole ? SearchState{search.range, 0, search.mass} : narrowed_;
  }

  __device__ bool may_fit(const Search& search, bool whole) const {
    const bool too_many = whole && search.bin == Search::kCount && search.target > kListed;
    // A member measures up to a 32nd more than the least, and a full list must pass.
    return !too_many && state_of(search, whole).has_at_most(kListed * 17 / 16, search);
  }

  /// Sets `found_`, unless the range must be narrowed first. What it needs after a call it reads
  /// again, because a register would be spilled.
  template <class Slice>
  __device__ bool try_to_finish(const Binning& binning, const Search& search, bool whole,
                                const uint32_t& best_key) {
    if constexpr (Slice::kEdited) {  // Edits have no order, so ties among them are better listed.
      const KeyRange range = state_of(search, whole).range;
      if (Slice().codec.one_value(range) && !list.contains(range) && may_fit(search, whole))
        list.gather<Slice>(range, whole ? search.next : KeyRange{});
    }
    if (const SearchState at = state_of(search, whole); !list.contains(at.range)) {
      const auto codec = Slice().codec;
      // Of a range's values only the row's best is known to occur, and it may be what crowds it.
      const uint32_t key = codec.key(at.range.first);
      if (codec.one_value(at.range) || (!may_fit(search, whole) && key == best_key)) {
        SortKey* sorted =
            whole && search.sorts() && !codec.flip ? sorted_top_k().sort_keys : nullptr;
        if (ties_.locate<Slice>(key, binning, search, at.prefix, found_, sorted)) return true;
      }
      if (!may_fit(search, whole) ||
          !list.gather<Slice>(state_of(search, whole).range, whole ? search.next : KeyRange{}))
        return false;
    }
    const KeyList held = list.held();
    const bool sorts = whole && search.sorts() &&
                       (search.mass > 0 ? search.mass : held.size) <= ListSearch::kMaxToSort;
    sorts ? in_list_.sort(held, search, found_) : radix_select<Slice>(binning, search, whole);
    return true;
  }

  /// A radix round over the row itself. If it leaves an empty range, `found_` is set.
  template <class Slice>
  __device__ __noinline__ void narrow_over_row(const Binning& binning, const Search& search,
                                               bool whole) {
    const Slice slice;
    const SearchState at = state_of(search, whole);
    // The range starts where a key does, so ties stay together.
    const RadixDigits digits(at.range, slice.codec.position_bits);
    KeyMinMax span{};
    slice.visit(at.range, {}, [&](auto value, uint32_t position, int count) {
      const uint32_t amount = search.measure(binning, to_float(value)) * count;
      if (amount == 0) return;
      digit_sums_.add(digits.of(slice.codec.encode(value, position)), amount);
      span.widen(KeyMinMax::of(key_of(value)));
    });
    span = span.over_warp();
    if (cuda::lane_id() == 0) of_warps_[cuda::warp_id()] = span;
    cuda::cluster_sync();
    uint64_t sum = 0;
    if (threadIdx.x < RadixDigits::kCount) {
      cuda::load_from_blocks(cuda::cluster_size(), of_warps_[cuda::lane_id() % kSelectWarps],
                             [&](KeyMinMax other) { span.widen(other); });
      cuda::load_from_blocks(cuda::cluster_size(), digit_sums_[threadIdx.x],
                             [&](uint64_t part) { sum += part; });
    }
    cuda::cluster_sync();
    if (threadIdx.x < RadixDigits::kCount) digit_sums_[threadIdx.x] = sum;
    __syncthreads();
    if (cuda::warp_id() == 0) {
      const DigitHistogram::DigitHit hit = digit_sums_.find_digit(search, at.prefix);
      const KeyRange occur = span.over_warp().key_range(slice.codec);
      if (threadIdx.x == 0) {
        found_ = {search.range.last, at.prefix};
        narrowed_ = {hit.digit < 0 ? KeyRange{} : occur.intersect(digits.key_range(hit.digit)),
                     hit.prefix, hit.mass};
      }
    }
    __syncthreads();
  }

  template <class Slice>
  __device__ __noinline__ void radix_select(const Binning& binning, const Search& search,
                                            bool whole) {
    in_list_.radix_select(list.held(), Slice().codec, binning, search, state_of(search, whole),
                          found_);
  }

  TieCounter ties_;
  ListSearch in_list_;
  DigitHistogram digit_sums_;
  alignas(kSearchAlignment) SearchState narrowed_;
  SearchResult found_;
  KeyMinMax of_warps_[kSelectWarps];
};

}  // namespace ngramops::detail
