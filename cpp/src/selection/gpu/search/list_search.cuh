// A search among the candidates in a block's list. It needs nothing from other blocks.
#pragma once

#include "selection/gpu/search/radix_digits.cuh"
#include "selection/gpu/search/short_list.cuh"

namespace ngramops::detail {

/// Lives in shared memory. Every thread of the block makes each call, with the same arguments.
class ListSearch {
 public:
  static constexpr uint32_t kMaxToSort = ShortList::kCapacity;
  static_assert(kMaxToSort > kMaxSortedTopK);

  /// A barrier must follow.
  __device__ void clear() {
    digit_sums_.clear();
    short_list().clear();
    if (threadIdx.x < RadixDigits::kCount) spans_[threadIdx.x] = {};
  }

  /// These two last until the next search.
  __device__ SortedTopK& sorted_top_k() { return sorting_.sorted_top_k; }
  __device__ ShortList& short_list() { return sorting_.short_list; }

  /// Goes on with a search, by radix rounds until one warp can hold what is left.
  template <class T>
  __device__ void radix_select(KeyList list, const KeyCodec<T> codec, const Binning binning,
                               const Search& search, SearchState at, SearchResult& found) {
    // A digit of float32 spans many keys, of which few occur in a row that was made from 16 bits.
    constexpr bool kSpans = sizeof(T) == 4;
    const auto measure = [&](SortKey sort_key) {
      return search.measure(binning, codec.value(sort_key));
    };
    const int lane = cuda::lane_id();
    const bool few = list.size <= cuda::kWarpSize;
    for (;; at = left_) {
      const RadixDigits digits(at.range, 0);
      if (!few) {
        list.for_each(at.range, [&](SortKey sort_key, uint32_t index) {
          const uint32_t amount = measure(sort_key), digit = digits.of(sort_key);
          if (amount == 0) return;
          const uint32_t place = digit_sums_.count_member(digit);
          digit_sums_.add(digit, amount);
          if (kSpans) spans_[digit].widen_atomically(KeyMinMax::of(codec.key(sort_key)));
          if (place < cuda::kWarpSize) members_[digit][place] = index;
        });
      }
      __syncthreads();
      if (cuda::warp_id() == 0) {
        const auto hit = few ? DigitHistogram::DigitHit{0, list.size, at.prefix}
                             : digit_sums_.find_digit(search, at.prefix);
        KeyRange left;
        if (hit.count > cuda::kWarpSize) [[unlikely]] {
          left = digits.key_range(hit.digit);
          if (kSpans) left = left.intersect(spans_[hit.digit].key_range(codec));
        } else {
          const bool has = lane < hit.count;
          const SortKey sort_key =
              has ? list.sort_keys[few ? lane : members_[hit.digit][lane]] : kMaxSortKey;
          const uint32_t amount = (has & at.range.contains(sort_key)) ? measure(sort_key) : 0;
          const uint64_t inclusive = hit.prefix + inclusive_sum_by_key(sort_key, amount, hit.count);
          const bool ends = search.reaches(inclusive) & !search.reaches(inclusive - amount);
          if (ends) found = {sort_key, inclusive};
          if (!cuda::warp_any(ends) && lane == 0) found = {search.range.last, at.prefix};
        }
        if (lane == 0) left_ = {left, hit.prefix};
        if (kSpans) {
          cuda::warp_sync();
#pragma unroll
          for (int i = 0; i < RadixDigits::kCount; i += cuda::kWarpSize) spans_[i + lane] = {};
        }
      }
      __syncthreads();
      if (left_.range.empty()) [[likely]]
        return;
    }
  }

  /// For a search that `sorts`, when at most kMaxToSort of its range are listed.
  __device__ __noinline__ void sort(KeyList list, const Search& search, SearchResult& found) {
    const KeyRange range = search.range;
    const auto target = static_cast<uint32_t>(search.target);
    SortKey* const few = short_list().scratch();
    if (threadIdx.x == 0) few_count_ = 0;
    __syncthreads();
    list.for_each(range, [&](SortKey sort_key, uint32_t) {
      const uint32_t place = cuda::atomic_increment(few_count_);
      if (place < kMaxToSort) few[place] = sort_key;
    });
    __syncthreads();
    const uint32_t count = min_of(few_count_, uint32_t{kMaxToSort});
    if (count > 0) {
      rank_keys({few, count}, [&](SortKey sort_key, uint32_t place) {
        if (place < target) sorted_top_k().sort_keys[place] = sort_key;
        if (place + 1 == target) found = {sort_key, target, true};
      });
    }
    if (count < target && threadIdx.x == 0) found = {range.last, count, true};
    __syncthreads();
  }

 private:
  /// The sum of the amounts at this lane's sort key and before it. Only the first `count` lanes
  /// have any.
  __device__ static uint32_t inclusive_sum_by_key(SortKey sort_key, uint32_t amount, int count) {
    constexpr int kGroup = 4;
    uint32_t sum = 0;
    NGRAMOPS_NO_UNROLL
    for (int first = 0; first < count; first += kGroup) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const uint32_t theirs = cuda::shuffle(amount, first + i);
        sum += cuda::shuffle(sort_key, first + i) <= sort_key ? theirs : 0;
      }
    }
    return sum;
  }

  DigitHistogram digit_sums_;
  KeyMinMax spans_[RadixDigits::kCount];  ///< Empty between rounds.
  SearchState left_;
  union {
    /// The first of each digit, as list indices.
    uint16_t members_[RadixDigits::kCount][cuda::kWarpSize];
    struct {
      SortedTopK sorted_top_k;
      ShortList short_list;
    } sorting_;
  };
  uint32_t few_count_;
};

}  // namespace ngramops::detail
