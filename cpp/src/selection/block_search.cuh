// `locate` on a cluster. The ranks in question are gathered into a list, and searched there. While
// they are too many for it, radix rounds over the row itself narrow them. Ranks of one value need
// neither.
#pragma once

#include "selection/block_list_search.cuh"
#include "selection/block_ties.cuh"

namespace ngramops::detail {

/// A search that is given to `locate` must have this alignment. Its range and the narrowed one are
/// read through one chosen pointer, and nvcc 13.0 widens that load if either of them allows it.
inline constexpr int kSearchAlignment = 16;

/// Lives in shared memory. Every thread of the cluster makes each call, with the same arguments.
class BlockSearch {
 public:
  /// A barrier must follow.
  __device__ void clear() {
    tallies_.clear();
    in_list_.clear();
    list.clear();
    ties_.clear();
  }

  __device__ const Located& found() const { return found_; }

  /// `best_key` is the row's. The result lasts until the next search, before which there must be a
  /// barrier.
  template <class Slice>
  __device__ const Located& locate(const Scale& scale, const Search& search,
                                   const uint32_t& best_key) {
    if (try_to_end<Slice>(scale, search, true, best_key)) [[likely]]
      return found_;
    for (bool whole = true;; whole = false) {
      narrow_over_row<Slice>(scale, search, whole);
      if (narrowed_.range.empty() || try_to_end<Slice>(scale, search, false, best_key))
        return found_;
    }
  }

  /// As `locate`, among ranks that the caller has listed.
  template <class T>
  __device__ const Located& locate_among(Listed listed, const Ranking<T>& ranking,
                                         const Scale& scale, const Search& search) {
    in_list_.solve(listed, ranking, scale, search, {search.range}, found_);
    return found_;
  }

  __device__ Shortlist& shortlist() { return in_list_.shortlist(); }

  BlockList list;

 private:
  static constexpr uint32_t kListed = BlockList::kCapacity;

  /// `whole` says that the search has not been narrowed yet.
  __device__ Progress progress(const Search& search, bool whole) const {
    return whole ? Progress{search.range, 0, search.mass} : narrowed_;
  }

  __device__ bool may_fit(const Search& search, bool whole) const {
    const bool too_many = whole && search.bin == Search::kCount && search.target > kListed;
    // A member measures up to a 32nd more than the least, and a full list must pass.
    return !too_many && progress(search, whole).has_at_most(kListed * 17 / 16, search);
  }

  /// Sets `found_`, unless the range must be narrowed first. What it needs after a call it reads
  /// again, because a register would be spilled.
  template <class Slice>
  __device__ bool try_to_end(const Scale& scale, const Search& search, bool whole,
                             const uint32_t& best_key) {
    if (const Progress at = progress(search, whole); !list.holds(at.range)) {
      const auto ranking = Slice().ranking;
      // Of a range's values only the row's best is known to occur, and it may be what crowds it.
      const uint32_t key = ranking.key(at.range.first);
      if (ranking.one_value(at.range) || (!may_fit(search, whole) && key == best_key)) {
        Rank* sorted = whole && search.shortlists() && !ranking.flip ? shortlist().ranks : nullptr;
        if (ties_.locate<Slice>(key, scale, search, at.passed, found_, sorted)) return true;
      }
      if (!may_fit(search, whole) ||
          !list.gather<Slice>(progress(search, whole).range, whole ? search.next : RankRange{}))
        return false;
    }
    const Listed held = list.held();
    const bool orders = whole && search.shortlists() &&
                        (search.mass > 0 ? search.mass : held.size) <= ListSearch::kMostToOrder;
    orders ? in_list_.order(held, search, found_) : solve<Slice>(scale, search, whole);
    return true;
  }

  /// A radix round over the row itself. If it leaves an empty range, `found_` is set.
  template <class Slice>
  __device__ __noinline__ void narrow_over_row(const Scale& scale, const Search& search,
                                               bool whole) {
    using T = typename Slice::Element;
    const Slice slice;
    const Progress at = progress(search, whole);
    // The range starts where a key does, so ties stay together.
    const Digits digits(at.range, slice.ranking.position_bits);
    KeySpan span{};
    slice.visit(at.range, {}, [&](T value, uint32_t position, int count) {
      const uint32_t amount = search.measure(scale, to_float(value)) * count;
      if (amount == 0) return;
      tallies_.add(digits.of(slice.ranking.of(value, position)), amount);
      span.widen(KeySpan::of(key_of(value)));
    });
    span = span.over_warp();
    if (cuda::lane_id() == 0) of_warps_[cuda::warp_id()] = span;
    cuda::cluster_sync();
    uint64_t sum = 0;
    if (threadIdx.x < Digits::kCount) {
      cuda::read_blocks(cuda::cluster_size(), of_warps_[cuda::lane_id() % kSelectWarps],
                        [&](KeySpan other) { span.widen(other); });
      cuda::read_blocks(cuda::cluster_size(), tallies_[threadIdx.x],
                        [&](uint64_t part) { sum += part; });
    }
    cuda::cluster_sync();
    if (threadIdx.x < Digits::kCount) tallies_[threadIdx.x] = sum;
    __syncthreads();
    if (cuda::warp_id() == 0) {
      const DigitTallies::Pick pick = tallies_.pick(search, at.passed);
      const RankRange occur = span.over_warp().ranks(slice.ranking);
      if (threadIdx.x == 0) {
        found_ = {search.range.last, at.passed};
        narrowed_ = {pick.digit < 0 ? RankRange{} : occur.within(digits.ranks(pick.digit)),
                     pick.passed, pick.mass};
      }
    }
    __syncthreads();
  }

  template <class Slice>
  __device__ __noinline__ void solve(const Scale& scale, const Search& search, bool whole) {
    in_list_.solve(list.held(), Slice().ranking, scale, search, progress(search, whole), found_);
  }

  BlockTies ties_;
  ListSearch in_list_;
  DigitTallies tallies_;
  alignas(kSearchAlignment) Progress narrowed_;
  Located found_;
  KeySpan of_warps_[kSelectWarps];
};

}  // namespace ngramops::detail
