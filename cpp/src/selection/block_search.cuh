// `locate` on a cluster. The ranks in question are gathered into a list, and narrowed there by
// radix rounds until they are few enough to order. While they are too many for the list, rounds are
// made over the row itself. Ranks of one value need neither.
#pragma once

#include "selection/block_list.cuh"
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
    if (threadIdx.x < kDigits) digits_[threadIdx.x] = 0;
    list.clear();
    ties_.clear();
  }

  __device__ const Located& found() const { return found_; }

  /// `best_key` is the row's. The result lasts until the next search, before which there must be a
  /// barrier.
  template <class Slice>
  __device__ const Located& locate(const Scale& scale, const Search& search, uint32_t best_key) {
    bool whole = true;
    while (!list.holds(progress(search, whole).range)) {
      const Progress at = progress(search, whole);
      const auto ranking = Slice().ranking;
      const bool too_many = whole && search.bin == Search::kCount && search.target > kListed;
      // A member measures up to a 32nd more than the least, and a full list must pass.
      const bool may_fit = !too_many && at.has_at_most(kListed * 17 / 16, search);
      // Of a range's values only the row's best is known to occur, and it may be what crowds it.
      const uint32_t key = ranking.key(at.range.first);
      if (ranking.one_value(at.range) || (!may_fit && key == best_key)) {
        Rank* sorted = whole && search.shortlists() && !ranking.flip ? shortlist.ranks : nullptr;
        if (ties_.locate<Slice>(key, scale, search, at.passed, found_, sorted)) return found_;
      }
      if (may_fit && list.gather<Slice>(at.range, whole ? search.next : RankRange{})) break;
      narrow_over_row<Slice>(scale, search, whole);
      whole = false;
      if (narrowed_.range.empty()) return found_;
    }
    solve<Slice>(scale, search, whole);
    __syncthreads();
    return found_;
  }

  BlockList list;
  Shortlist shortlist;

 private:
  static constexpr int kDigits = 256;
  static constexpr uint32_t kListed = BlockList::kCapacity;
  static constexpr uint32_t kFew = 128, kFewToList = kShortlist + kShortlist / 4;

  struct Progress {
    RankRange range;
    uint64_t passed;  ///< The measure before the range.
    uint64_t mass;    ///< And within it, or 0.

    __device__ bool has_at_most(uint32_t members, const Search& search) const {
      return mass <= uint64_t{members} * search.least;
    }
  };

  /// `whole` says that the search has not been narrowed yet.
  __device__ Progress progress(const Search& search, bool whole) const {
    return whole ? Progress{search.range, 0, search.mass} : narrowed_;
  }

  /// Cuts a range into at most kDigits aligned parts.
  struct Digits {
    __device__ Digits(RankRange range, int least_shift)
        : shift(max_of(bit_width((range.last - range.first) / (kDigits - 1)), least_shift)),
          lowest(range.first >> shift) {}

    int shift;
    Rank lowest;
  };

  __device__ void tally(const Digits& digits, Rank rank, uint32_t amount) {
    auto* halves = reinterpret_cast<uint32_t*>(digits_ + ((rank >> digits.shift) - digits.lowest));
    if (atomicAdd(halves, amount) + amount < amount) atomicAdd(halves + 1, 1);
  }

  /// Each of the first kDigits threads brings its digit's sum. After a barrier, `narrowed_` is the
  /// digit that reaches the target; its range is empty if none does.
  __device__ void pick_digit(const Digits& digits, uint64_t own, const Search& search,
                             const Progress& at) {
    uint64_t through = 0;
    if (threadIdx.x < kDigits) {
      through = cuda::warp_running_sum(own);
      if (cuda::lane_id() == cuda::kWarpSize - 1) of_warps_[cuda::warp_id()] = through;
    }
    __syncthreads();
    if (threadIdx.x >= kDigits) return;
    through += at.passed;
#pragma unroll
    for (int warp = 0; warp < kDigits / cuda::kWarpSize - 1; ++warp) {
      if (warp < cuda::warp_id()) through += of_warps_[warp];
    }
    const Rank first = (digits.lowest + threadIdx.x) << digits.shift;
    if (!search.reaches(through)) {
      if (threadIdx.x == kDigits - 1) narrowed_.range = {};
    } else if (!search.reaches(through - own)) {
      narrowed_ = {at.range.within({first, first + (Rank{1} << digits.shift) - 1}), through - own,
                   own};
    }
  }

  /// A radix round over the row itself. If it leaves an empty range, `found_` is set.
  template <class Slice>
  __device__ __noinline__ void narrow_over_row(const Scale& scale, const Search& search,
                                               bool whole) {
    using T = typename Slice::Element;
    const Slice slice;
    const auto measure = [&](Rank rank) {
      return search.measure(scale, slice.ranking.value(rank));
    };
    Progress at = progress(search, whole);
    const Digits digits(at.range, slice.ranking.position_bits);  // Ties stay together.
    uint32_t greatest = 0, least_inverse = 0;
    slice.visit(at.range, {}, [&](T value, uint32_t position, int count) {
      const Rank rank = slice.ranking.of(value, position);
      const uint32_t amount = measure(rank) * count;
      if (amount == 0) return;
      tally(digits, rank, amount);
      greatest = max_of(greatest, key_of(value));
      least_inverse = max_of(least_inverse, ~key_of(value));
    });
    const Pack<uint32_t, 2> of_warp{cuda::warp_max(greatest), cuda::warp_max(least_inverse)};
    if (cuda::lane_id() == 0) keys_[cuda::warp_id()] = of_warp;
    cuda::cluster_sync();
    uint64_t own = 0;
    if (threadIdx.x < kDigits) {
      cuda::read_blocks(cuda::cluster_size(), keys_[cuda::lane_id() % kSelectWarps],
                        [&](Pack<uint32_t, 2> keys) {
                          greatest = max_of(greatest, keys.at[0]),
                          least_inverse = max_of(least_inverse, keys.at[1]);
                        });
      cuda::read_blocks(cuda::cluster_size(), digits_[threadIdx.x],
                        [&](uint64_t part) { own += part; });
      greatest = cuda::warp_max(greatest);
      const uint32_t least = ~cuda::warp_max(least_inverse);
      at.range =
          at.range.within({slice.ranking.first_of_key(least), slice.ranking.last_of_key(greatest)});
      if (threadIdx.x == 0) found_ = {search.range.last, at.passed};
    }
    pick_digit(digits, own, search, at);
    cuda::cluster_sync();
    if (threadIdx.x < kDigits) digits_[threadIdx.x] = 0;
    __syncthreads();
  }

  /// Sets `found_` from the list.
  template <class Slice>
  __device__ __noinline__ void solve(const Scale& shared_scale, const Search& shared_search,
                                     bool whole) {
    const Scale scale = shared_scale;
    const Search search = shared_search;
    const auto ranking = Slice().ranking;
    const auto measure = [&](Rank rank) { return search.measure(scale, ranking.value(rank)); };
    Progress at = progress(search, whole);
    if (at.mass == 0) at.mass = list.size();
    const bool lists = whole && search.shortlists() && at.has_at_most(kFewToList, search);
    if (threadIdx.x == 0) few_count_ = 0, found_ = {search.range.last, at.passed};
    __syncthreads();
    while (!lists && !at.has_at_most(kFew, search)) {
      const Digits digits(at.range, 0);
      list.for_each_held(at.range, [&](Rank rank) { tally(digits, rank, measure(rank)); });
      __syncthreads();
      uint64_t own = 0;
      if (threadIdx.x < kDigits) own = digits_[threadIdx.x], digits_[threadIdx.x] = 0;
      pick_digit(digits, own, search, at);
      __syncthreads();
      at = narrowed_;
      if (at.range.empty()) return;
    }

    list.for_each_held(at.range, [&](Rank rank) {
      const uint32_t amount = measure(rank);
      const uint32_t place = amount > 0 ? cuda::take_ticket(few_count_) : kFewToList;
      if (place < kFewToList) few_[place] = rank, few_measures_[place] = amount;
    });
    __syncthreads();
    // Four neighbouring threads find the running measure at each of the few.
    const uint32_t count = min_of(few_count_, uint32_t{kFewToList});
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = threadIdx.x / 4; i - cuda::lane_id() / 4 < count; i += kSelectThreads / 4) {
      const Rank rank = few_[min_of(i, count - 1)];
      uint32_t running = 0;
#pragma unroll 4
      for (uint32_t j = threadIdx.x % 4; j < count; j += 4)
        running += few_[j] <= rank ? few_measures_[j] : 0;
      running += __shfl_xor_sync(cuda::kAllLanes, running, 1);
      running += __shfl_xor_sync(cuda::kAllLanes, running, 2);
      const uint64_t through = at.passed + running;
      if (threadIdx.x % 4 != 0 || i >= count || search.reaches(through - few_measures_[i]))
        continue;
      if (lists) shortlist.ranks[running - 1] = rank;
      if (search.reaches(through)) found_ = {rank, through, lists};
    }
    if (lists && count < search.target && threadIdx.x == 0)
      found_ = {search.range.last, count, true};
  }

  BlockTies ties_;
  uint64_t digits_[kDigits];  ///< Zero between rounds.
  uint64_t of_warps_[kDigits / cuda::kWarpSize];
  alignas(kSearchAlignment) Progress narrowed_;
  Located found_;
  Rank few_[kFewToList];
  uint32_t few_measures_[kFewToList];
  /// Of each warp: the greatest, and the inverse of the least.
  Pack<uint32_t, 2> keys_[kSelectWarps];
  uint32_t few_count_;
};

}  // namespace ngramops::detail
