// A radix round: the ranks in question are tallied by digit, and one warp finds the digit in which
// a search ends.
#pragma once

#include "core/cuda/collectives.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// What is left of a search.
struct Progress {
  RankRange range;
  uint64_t passed;  ///< The measure before the range.
  uint64_t mass;    ///< And within it, or 0.

  __device__ bool has_at_most(uint32_t members, const Search& search) const {
    return mass <= uint64_t{members} * search.least;
  }
};

/// Cuts a range into at most kCount parts, counted from its start.
struct Digits {
  static constexpr int kBits = 7, kCount = 1 << kBits;

  __device__ Digits(RankRange whole, int least_shift)
      : range(whole), shift(max_of(bit_width(whole.last - whole.first) - kBits, least_shift)) {}

  __device__ uint32_t of(Rank rank) const {
    return static_cast<uint32_t>((rank - range.first) >> shift);
  }
  __device__ RankRange ranks(uint32_t digit) const {
    const Rank first = range.first + (Rank{digit} << shift);
    return {first, first + min_of((Rank{1} << shift) - 1, range.last - first)};
  }

  RankRange range;
  int shift;
};

/// The least and the greatest of some keys. All zeros stands for none.
struct alignas(8) KeySpan {
  uint32_t greatest, least_inverse;

  __device__ static KeySpan of(uint32_t key) { return {key, ~key}; }

  __device__ void widen(KeySpan other) {
    greatest = max_of(greatest, other.greatest);
    least_inverse = max_of(least_inverse, other.least_inverse);
  }
  __device__ void widen_atomically(KeySpan other) {
    atomicMax(&greatest, other.greatest);
    atomicMax(&least_inverse, other.least_inverse);
  }
  __device__ KeySpan over_warp() const {
    return {cuda::warp_max(greatest), cuda::warp_max(least_inverse)};
  }

  template <class T>
  __device__ RankRange ranks(const Ranking<T>& ranking) const {
    return {ranking.first_of_key(~least_inverse), ranking.last_of_key(greatest)};
  }
};

/// Lives in shared memory, and is all zeros between rounds.
class DigitTallies {
 public:
  struct Pick {
    int digit;        ///< Negative if none reaches the target. Its count is then 0.
    uint32_t count;   ///< From `enrol`.
    uint64_t passed;  ///< The measure before it.
    uint64_t mass;    ///< And within it.
  };

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x < Digits::kCount) tallies_[threadIdx.x] = 0;
  }

  __device__ uint64_t& operator[](uint32_t digit) { return tallies_[digit]; }

  __device__ void add(uint32_t digit, uint32_t amount) {
    if (atomicAdd(halves(digit), amount) + amount < amount) atomicAdd(halves(digit) + 1, 1);
  }

  /// Counts one more member, of fewer than 2^16 in all, and returns how many came before it.
  __device__ uint32_t enrol(uint32_t digit) {
    return atomicAdd(halves(digit) + 1, 1 << (kSumBits - 32)) >> (kSumBits - 32);
  }

  /// For one warp, after a barrier. It leaves the tallies clear.
  __device__ Pick pick(const Search& search, uint64_t passed) {
    constexpr int kEach = Digits::kCount / cuda::kWarpSize;
    uint64_t* const mine = tallies_ + kEach * cuda::lane_id();
    uint64_t own[kEach], all = 0;
#pragma unroll
    for (int i = 0; i < kEach; i += 2) {
      const auto two = load_pack(mine + i);
      store_pack(mine + i, Pack<uint64_t>{});
      own[i] = two.at[0], own[i + 1] = two.at[1];
      all += own[i] + own[i + 1];
    }
    uint64_t through = passed + sum_of(cuda::warp_running_sum(all));
    const uint32_t reaching = __ballot_sync(cuda::kAllLanes, search.reaches(through));
    int which = kEach - 1;
    uint64_t tally = own[which], before = through -= sum_of(tally);
#pragma unroll
    for (int i = kEach - 2; i >= 0; --i) {
      const bool earlier = search.reaches(through);
      through -= sum_of(own[i]);
      if (earlier) which = i, tally = own[i], before = through;
    }
    const int lane = __ffs(reaching) - 1;
    tally = cuda::from_lane(reaching != 0 ? tally : 0, lane);
    return {kEach * lane + cuda::from_lane(which, lane), static_cast<uint32_t>(tally >> kSumBits),
            cuda::from_lane(before, lane), sum_of(tally)};
  }

 private:
  /// Enough for 2^22 mantissas, or for a count of any row. The members are counted above them.
  static constexpr int kSumBits = 48;

  __device__ static uint64_t sum_of(uint64_t tally) { return tally % (uint64_t{1} << kSumBits); }
  __device__ uint32_t* halves(uint32_t digit) {
    return reinterpret_cast<uint32_t*>(tallies_ + digit);
  }

  alignas(16) uint64_t tallies_[Digits::kCount];
};

}  // namespace ngramops::detail
