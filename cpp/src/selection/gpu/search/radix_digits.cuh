// A radix round: the candidates' measures are summed by digit, and one warp finds the digit in
// which a search ends.
#pragma once

#include "core/gpu/collectives.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// What is left of a search.
struct SearchState {
  KeyRange range;
  uint64_t prefix;  ///< The measure before the range.
  uint64_t mass;    ///< And within it, or 0.

  __device__ bool has_at_most(uint32_t members, const Search& search) const {
    return mass <= uint64_t{members} * search.least;
  }
};

/// Cuts a range into at most kCount parts, counted from its start.
struct RadixDigits {
  static constexpr int kBits = 7, kCount = 1 << kBits;

  __device__ RadixDigits(KeyRange whole, int least_shift)
      : range(whole), shift(max_of(bit_width(whole.last - whole.first) - kBits, least_shift)) {}

  __device__ uint32_t of(SortKey sort_key) const {
    return static_cast<uint32_t>((sort_key - range.first) >> shift);
  }
  __device__ KeyRange key_range(uint32_t digit) const {
    const SortKey first = range.first + (SortKey{digit} << shift);
    return {first, first + min_of((SortKey{1} << shift) - 1, range.last - first)};
  }

  KeyRange range;
  int shift;
};

/// The least and the greatest of some keys. All zeros stands for none.
struct alignas(8) KeyMinMax {
  uint32_t greatest, least_inverse;

  __device__ static KeyMinMax of(uint32_t key) { return {key, ~key}; }

  __device__ void widen(KeyMinMax other) {
    greatest = max_of(greatest, other.greatest);
    least_inverse = max_of(least_inverse, other.least_inverse);
  }
  __device__ void widen_atomically(KeyMinMax other) {
    atomicMax(&greatest, other.greatest);
    atomicMax(&least_inverse, other.least_inverse);
  }
  __device__ KeyMinMax over_warp() const {
    return {cuda::warp_max(greatest), cuda::warp_max(least_inverse)};
  }

  template <class T>
  __device__ KeyRange key_range(const KeyCodec<T>& codec) const {
    return {codec.first_of_key(~least_inverse), codec.last_of_key(greatest)};
  }
};

/// Lives in shared memory, and is all zeros between rounds.
class DigitHistogram {
 public:
  struct DigitHit {
    int digit;        ///< Negative if none reaches the target. Its count is then 0.
    uint32_t count;   ///< From `count_member`.
    uint64_t prefix;  ///< The measure before it.
    uint64_t mass;    ///< And within it.
  };

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x < RadixDigits::kCount) digit_sums_[threadIdx.x] = 0;
  }

  __device__ uint64_t& operator[](uint32_t digit) { return digit_sums_[digit]; }

  __device__ void add(uint32_t digit, uint32_t amount) {
    if (atomicAdd(halves(digit), amount) + amount < amount) atomicAdd(halves(digit) + 1, 1);
  }

  /// Counts one more member, of fewer than 2^16 in all, and returns how many came before it.
  __device__ uint32_t count_member(uint32_t digit) {
    return atomicAdd(halves(digit) + 1, 1 << (kSumBits - 32)) >> (kSumBits - 32);
  }

  /// For one warp, after a barrier. It leaves the sums clear.
  __device__ DigitHit find_digit(const Search& search, uint64_t prefix) {
    constexpr int kEach = RadixDigits::kCount / cuda::kWarpSize;
    uint64_t* const mine = digit_sums_ + kEach * cuda::lane_id();
    uint64_t own[kEach], all = 0;
#pragma unroll
    for (int i = 0; i < kEach; i += 2) {
      const auto two = load_pack(mine + i);
      store_pack(mine + i, Pack<uint64_t>{});
      own[i] = two.at[0], own[i + 1] = two.at[1];
      all += own[i] + own[i + 1];
    }
    uint64_t inclusive = prefix + sum_of(cuda::warp_inclusive_sum(all));
    const uint32_t reaching = cuda::warp_ballot(search.reaches(inclusive));
    int which = kEach - 1;
    uint64_t entry = own[which], before = inclusive -= sum_of(entry);
#pragma unroll
    for (int i = kEach - 2; i >= 0; --i) {
      const bool earlier = search.reaches(inclusive);
      inclusive -= sum_of(own[i]);
      if (earlier) which = i, entry = own[i], before = inclusive;
    }
    const int lane = __ffs(reaching) - 1;
    entry = cuda::shuffle(reaching != 0 ? entry : 0, lane);
    return {kEach * lane + cuda::shuffle(which, lane), static_cast<uint32_t>(entry >> kSumBits),
            cuda::shuffle(before, lane), sum_of(entry)};
  }

 private:
  /// Enough for 2^22 mantissas, or for a count of any row. The members are counted above them.
  static constexpr int kSumBits = 48;

  __device__ static uint64_t sum_of(uint64_t entry) { return entry % (uint64_t{1} << kSumBits); }
  __device__ uint32_t* halves(uint32_t digit) {
    return reinterpret_cast<uint32_t*>(digit_sums_ + digit);
  }

  alignas(16) uint64_t digit_sums_[RadixDigits::kCount];
};

}  // namespace ngramops::detail
