// `locate` on a cluster. The ranks in question are gathered into a list that every block holds
// whole, and narrowed there by radix rounds until one warp can order them. While they are too many
// for the list, rounds are made over the row itself.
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
    if (threadIdx.x != 0) return;
    held_[0] = held_[1] = {};
    own_count_ = 0;
    shared_out_ = false;
  }

  /// Whether the list has every rank of the range.
  __device__ bool holds(RankRange range) const {
    return held_[0].covers(range) || held_[1].covers(range);
  }
  __device__ uint32_t size() const { return size_; }
  __device__ Rank* list() { return list_; }

  template <class Body>
  __device__ void for_each_held(RankRange range, const Body& body) const {
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = threadIdx.x; i < size_; i += kSelectThreads) {
      if (range.holds(list_[i])) body(list_[i]);
    }
  }

  /// Lists the ranks of both ranges, if they fit.
  template <class T>
  __device__ bool gather(const BlockSlice<T>& slice, RankRange range, RankRange next) {
    if (shared_out_) {
      cuda::cluster_sync();  // Other blocks may still be reading the last list.
      if (threadIdx.x == 0) own_count_ = 0;
      __syncthreads();
    }
    slice.visit(range, next, [&](T value, uint32_t position, int count) {
      const uint32_t at = atomicAdd(&own_count_, count);
      NGRAMOPS_NO_UNROLL
      for (int i = 0; i < count && at + count <= kListSize; ++i) {
        list_[at + i] = slice.ranking.of(value, position + Chunk<T>::offset(i));
      }
    });
    cuda::cluster_sync();

    const int blocks = cuda::cluster_size(), lane = cuda::lane_id(), own = cuda::cluster_rank();
    const uint32_t count = lane < blocks ? cuda::read_block(lane, own_count_) : 0;
    const uint32_t total = cuda::warp_sum(count);
    const bool fits = total <= kListSize;
    const int source = cuda::warp_id() & (blocks - 1), sharing = __ffs(blocks) - 1;
    if (fits && source != own) {  // A block's own entries stay first, where others read them.
      const uint32_t start = cuda::warp_sum(lane < source || lane == own ? count : 0);
      const uint32_t theirs = cuda::from_lane(count, source);
      NGRAMOPS_NO_UNROLL
      for (uint32_t i = (cuda::warp_id() >> sharing) * cuda::kWarpSize + lane; i < theirs;
           i += kSelectThreads >> sharing) {
        list_[start + i] = cuda::read_block(source, list_[i]);
      }
    }
    if (threadIdx.x == 0) {
      held_[0] = fits ? range : RankRange{};
      held_[1] = fits ? next : RankRange{};
      size_ = total;
      shared_out_ = true;
    }
    __syncthreads();
    return fits;
  }

  template <class T>
  __device__ Located locate(const BlockSlice<T>& slice, const Scale& scale, const Search& search) {
    const auto measure = [&](Rank rank) {
      return search.measure(scale, slice.ranking.value(rank));
    };
    RankRange range = search.range;
    uint64_t passed = 0, mass = search.mass;
    for (bool whole = true;; whole = false) {
      const auto at_most = [&](uint32_t members) {
        return mass <= uint64_t{members} * search.least;
      };
      // A member measures up to a 32nd more than the least, and a full list must pass.
      const bool held = holds(range) || (at_most(kListSize * 17 / 16) &&
                                         gather(slice, range, whole ? search.next : RankRange{}));
      if (mass == 0) mass = size_;
      const bool lists = whole && search.shortlists();
      const bool few = held && at_most(lists ? kFew : kFew / 5);

      __syncthreads();
      if (threadIdx.x < kDigits) digits_[threadIdx.x] = 0;
      if (threadIdx.x == 0)
        few_count_ = 0, keys_[0] = keys_[1] = 0, found_ = {search.range.last, passed};
      __syncthreads();
      if (few) return order_few(range, search, measure, passed, lists);

      // A digit as wide as the list always fits it, and holds whole chunks.
      const int shift =
          max_of(bit_width((range.last - range.first) / (kDigits - 1)), held ? 0 : kListBits);
      const Rank lowest = range.first >> shift;
      const auto add = [&](Rank rank, uint32_t amount) {
        auto* halves = reinterpret_cast<uint32_t*>(digits_ + ((rank >> shift) - lowest));
        if (atomicAdd(halves, amount) + amount < amount) atomicAdd(halves + 1, 1);
      };
      if (held) {
        for_each_held(range, [&](Rank rank) { add(rank, measure(rank)); });
        __syncthreads();
      } else {
        range = range.within(tally_row(slice, range, measure, add));
        const int bits = slice.ranking.position_bits;
        if (!search.needs_rank && range.first >> bits == range.last >> bits) {
          // Equal values measure the same, so which of them reaches the target does not matter.
          const uint64_t each = max_of(measure(range.first), 1u);
          const uint64_t count =
              ceil_div(search.target - passed * search.multiplier, each * search.multiplier);
          __syncthreads();
          return {range.last, passed + count * each};
        }
      }
      const uint64_t* sums = held ? digits_ : merged_;
      const int digit = find_digit(sums, search, passed);
      if (digit < 0) {
        __syncthreads();
        return found_;
      }
      mass = sums[digit];
      range = range.within({(lowest + digit) << shift, ((lowest + digit + 1) << shift) - 1});
    }
  }

  Shortlist shortlist;

 private:
  static constexpr int kDigits = 256;
  static constexpr uint32_t kFew = kShortlist + kShortlist / 4;

  /// A radix round over the row itself, into `merged_`. Returns the ranks of the keys that it met.
  template <class T, class Measure, class Add>
  __device__ RankRange tally_row(const BlockSlice<T>& slice, RankRange range,
                                 const Measure& measure, const Add& add) {
    uint32_t greatest = 0, least_inverse = 0;
    slice.visit(range, {}, [&](T value, uint32_t position, int count) {
      const Rank rank = slice.ranking.of(value, position);
      const uint32_t amount = measure(rank) * count;
      if (amount == 0) return;
      add(rank, amount);
      greatest = max_of(greatest, key_of(value));
      least_inverse = max_of(least_inverse, ~key_of(value));
    });
    greatest = cuda::warp_max(greatest);
    least_inverse = cuda::warp_max(least_inverse);
    if (cuda::lane_id() == 0) atomicMax(keys_, greatest), atomicMax(keys_ + 1, least_inverse);
    cuda::cluster_sync();
    const int block = cuda::lane_id() & (cuda::cluster_size() - 1);
    greatest = cuda::warp_max(cuda::read_block(block, keys_[0]));
    least_inverse = cuda::warp_max(cuda::read_block(block, keys_[1]));
    if (threadIdx.x < kDigits) {
      uint64_t sum = 0;
      cuda::read_blocks(cuda::cluster_size(), digits_[threadIdx.x],
                        [&](uint64_t part) { sum += part; });
      merged_[threadIdx.x] = sum;
    }
    cuda::cluster_sync();  // The next round may clear them.
    return {Rank{~least_inverse} << slice.ranking.position_bits,
            slice.ranking.last_of_key(greatest)};
  }

  /// Sets aside the range's members, and has each warp find the running measure at some of them.
  template <class Measure>
  __device__ Located order_few(RankRange range, const Search& search, const Measure& measure,
                               uint64_t passed, bool lists) {
    for_each_held(range, [&](Rank rank) {
      const uint32_t amount = measure(rank);
      const uint32_t at = amount > 0 ? atomicAdd(&few_count_, 1) : kFew;
      if (at < kFew) few_[at] = rank, few_measures_[at] = amount;
    });
    __syncthreads();
    const uint32_t count = min_of(few_count_, uint32_t{kFew});
    // Four neighbouring threads share each member.
    NGRAMOPS_NO_UNROLL
    for (uint32_t first = cuda::warp_id() * 8; first < count; first += kSelectThreads / 4) {
      const uint32_t i = min_of(first + cuda::lane_id() / 4, count - 1);
      const Rank rank = few_[i];
      uint32_t running = 0;
#pragma unroll 4
      for (uint32_t j = threadIdx.x % 4; j < count; j += 4)
        running += few_[j] <= rank ? few_measures_[j] : 0;
      running += __shfl_xor_sync(cuda::kAllLanes, running, 1);
      running += __shfl_xor_sync(cuda::kAllLanes, running, 2);
      const uint64_t through = passed + running;
      if (threadIdx.x % 4 != 0 || first + cuda::lane_id() / 4 >= count ||
          search.reaches(through - few_measures_[i]))
        continue;
      if (lists) shortlist.ranks[running - 1] = rank;
      if (search.reaches(through)) found_ = {rank, through, lists};
    }
    if (lists && count < search.target && threadIdx.x == 0)
      found_ = {search.range.last, count, true};
    __syncthreads();
    return found_;
  }

  /// The digit at which `passed` and the sums reach the target, or -1. Adds the earlier ones to
  /// `passed`.
  __device__ static int find_digit(const uint64_t* sums, const Search& search, uint64_t& passed) {
    constexpr int kEach = kDigits / cuda::kWarpSize;
    uint64_t sum = 0;
#pragma unroll
    for (const uint64_t each : load_pack<uint64_t, kEach>(sums + kEach * cuda::lane_id()).at)
      sum += each;
    int digit = 0;
    NGRAMOPS_NO_UNROLL
    for (int width = kEach;; width = 1) {  // Among the lanes' groups, and then within one.
      const uint64_t through = passed + cuda::warp_running_sum(sum);
      const int lane = cuda::first_lane(search.reaches(through));
      if (lane < 0) return -1;
      passed = cuda::from_lane(through - sum, lane);
      digit += lane * width;
      if (width == 1) return digit;
      sum = sums[digit + cuda::lane_id() % kEach];
    }
  }

  Rank list_[kListSize];
  alignas(16) uint64_t digits_[kDigits], merged_[kDigits];
  RankRange held_[2];
  Located found_;
  Rank few_[kFew];
  uint32_t few_measures_[kFew];
  uint32_t keys_[2];  ///< The greatest, and the inverse of the least.
  uint32_t own_count_, size_, few_count_;
  bool shared_out_;
};

}  // namespace ngramops::detail
