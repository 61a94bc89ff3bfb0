// `locate` on a cluster. The ranks in question are gathered into a list that every block holds
// whole, and narrowed there by radix rounds until they are few enough to order. While they are too
// many for the list, rounds are made over the row itself.
#pragma once

#include "selection/block_slice.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// Lives in shared memory. Every thread of the cluster makes each call, with the same arguments.
class BlockSearch {
 public:
  static constexpr int kListBits = 11;
  static constexpr uint32_t kListSize = 1 << kListBits;

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x < kDigits) digits_[threadIdx.x] = 0;
    if (threadIdx.x != 0) return;
    held_[0] = held_[1] = {};
    own_count_ = 0;
    shared_out_ = false;
  }

  /// Whether the list has every rank of the range.
  __device__ bool holds(RankRange range) const {
    return shared_out_ && (held_[0].covers(range) || held_[1].covers(range));
  }
  __device__ uint32_t size() const { return size_; }
  __device__ const Located& found() const { return found_; }
  __device__ Rank* list() { return list_; }

  template <class Body>
  __device__ void for_each_held(RankRange range, const Body& body) const {
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = threadIdx.x, end = size_; i < end; i += kSelectThreads) {
      if (range.holds(list_[i])) body(list_[i]);
    }
  }

  /// Lists the ranks of both ranges, if they fit.
  template <class Slice>
  __device__ __noinline__ bool gather(RankRange range, RankRange next) {
    using T = typename Slice::Element;
    const Slice slice;
    if (shared_out_) {
      cuda::cluster_sync();  // Other blocks may still be reading the last list.
      if (threadIdx.x == 0) own_count_ = 0;
      __syncthreads();
    }
    slice.visit(range, next, [&](T value, uint32_t position, int count) {
      const uint32_t at = atomicAdd(&own_count_, count);
      if (at + count > kListSize) return;
      const Rank first = slice.ranking.of(value, position);
      list_[at] = first;
      if (count == 1) return;
#pragma unroll 4
      for (uint32_t i = 0; i < Chunk<T>::kSize; ++i) {
        const uint32_t turn =
            (i + threadIdx.x) % Chunk<T>::kSize;            // Lanes write to different banks.
        list_[at + turn] = first ^ Chunk<T>::offset(turn);  // Its bits are clear in `position`.
      }
    });
    cuda::cluster_sync();
    merge_lists(range, next);
    __syncthreads();
    return size_ <= kListSize;
  }

  /// The result lasts until the next search, before which there must be a barrier.
  template <class Slice>
  __device__ const Located& locate(const Scale& scale, const Search& search) {
    bool whole = true;
    while (!holds(progress(search, whole).range)) {
      const Progress at = progress(search, whole);
      const bool too_many = whole && search.bin == Search::kCount && search.target > kListSize;
      // A member measures up to a 32nd more than the least, and a full list must pass.
      if (!too_many && at.has_at_most(kListSize * 17 / 16, search) &&
          gather<Slice>(at.range, whole ? search.next : RankRange{}))
        break;
      narrow_over_row<Slice>(scale, search, whole);
      whole = false;
      if (narrowed_.range.empty()) return found_;
    }
    solve<Slice>(scale, search, whole);
    __syncthreads();
    return found_;
  }

  Shortlist shortlist;

 private:
  static constexpr int kDigits = 256;
  static constexpr int kWarps = kSelectThreads / cuda::kWarpSize;
  static constexpr uint32_t kFew = 48, kFewToList = kShortlist + kShortlist / 4;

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

  /// Some warps for each block. A block's own entries stay first, where others read them.
  __device__ void merge_lists(RankRange range, RankRange next) {
    const int blocks = cuda::cluster_size(), lane = cuda::lane_id(), own = cuda::cluster_rank();
    const int source = cuda::warp_id() & (blocks - 1);
    const int sharing = __ffs(blocks) - 1;
    const uint32_t first = (cuda::warp_id() >> sharing) * cuda::kWarpSize + lane,
                   step = kSelectThreads >> sharing;
    const uint32_t count = lane < blocks ? cuda::in_block(lane, own_count_) : 0;
    const uint32_t total = cuda::warp_sum(count);
    const bool fits = total <= kListSize;
    if (fits && source != own) {
      Rank* target = list_ + cuda::warp_sum(lane < source || lane == own ? count : 0);
      const Rank* theirs = cuda::in_block(source, list_);
      const uint32_t end = cuda::from_lane(count, source);
      constexpr int kAhead = 3;
      NGRAMOPS_NO_UNROLL
      for (uint32_t i = first; i < end; i += kAhead * step) {
        Rank ranks[kAhead];
#pragma unroll
        for (int j = 0; j < kAhead; ++j) {
          if (i + j * step < end) ranks[j] = theirs[i + j * step];
        }
#pragma unroll
        for (int j = 0; j < kAhead; ++j) {
          if (i + j * step < end) target[i + j * step] = ranks[j];
        }
      }
    }
    if (threadIdx.x != 0) return;
    held_[0] = fits ? range : RankRange{};
    held_[1] = fits ? next : RankRange{};
    size_ = total;
    shared_out_ = true;
  }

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
    // A digit this wide fits the list, and holds whole chunks.
    const Digits digits(at.range, __builtin_ctz(Chunk<T>::kWarpSpan));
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
      cuda::read_blocks(cuda::cluster_size(), keys_[cuda::lane_id() % kWarps],
                        [&](Pack<uint32_t, 2> keys) {
                          greatest = max_of(greatest, keys.at[0]),
                          least_inverse = max_of(least_inverse, keys.at[1]);
                        });
      cuda::read_blocks(cuda::cluster_size(), digits_[threadIdx.x],
                        [&](uint64_t part) { own += part; });
      greatest = cuda::warp_max(greatest);
      const uint32_t least = ~cuda::warp_max(least_inverse);
      at.range = at.range.within(
          {Rank{least} << slice.ranking.position_bits, slice.ranking.last_of_key(greatest)});
      if (threadIdx.x == 0) found_ = {search.range.last, at.passed};
      if (least == greatest && !search.needs_rank) {
        // Equal values measure the same, so which of them reaches the target does not matter.
        const uint64_t each = max_of(measure(at.range.first), 1u);
        const uint64_t count =
            ceil_div(search.target - at.passed * search.multiplier, each * search.multiplier);
        if (threadIdx.x == 0) found_ = {at.range.last, at.passed + count * each};
        at.range = {};
      }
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
    if (at.mass == 0) at.mass = size_;
    const bool lists = whole && search.shortlists() && at.has_at_most(kFewToList, search);
    if (threadIdx.x == 0) few_count_ = 0, found_ = {search.range.last, at.passed};
    __syncthreads();
    while (!lists && !at.has_at_most(kFew, search)) {
      const Digits digits(at.range, 0);
      for_each_held(at.range, [&](Rank rank) { tally(digits, rank, measure(rank)); });
      __syncthreads();
      uint64_t own = 0;
      if (threadIdx.x < kDigits) own = digits_[threadIdx.x], digits_[threadIdx.x] = 0;
      pick_digit(digits, own, search, at);
      __syncthreads();
      at = narrowed_;
      if (at.range.empty()) return;
    }

    for_each_held(at.range, [&](Rank rank) {
      const uint32_t amount = measure(rank);
      const uint32_t place = amount > 0 ? atomicAdd(&few_count_, 1) : kFewToList;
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

  Rank list_[kListSize];
  uint64_t digits_[kDigits];  ///< Zero between rounds.
  uint64_t of_warps_[kDigits / cuda::kWarpSize];
  RankRange held_[2];
  Progress narrowed_;
  Located found_;
  Rank few_[kFewToList];
  uint32_t few_measures_[kFewToList];
  Pack<uint32_t, 2> keys_[kWarps];  ///< Of each warp: the greatest, and the inverse of the least.
  uint32_t own_count_, size_, few_count_;
  bool shared_out_;
};

}  // namespace ngramops::detail
