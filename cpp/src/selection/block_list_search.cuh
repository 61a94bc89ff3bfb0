// A search among ranks that a block holds in its list. It needs nothing from other blocks.
#pragma once

#include "selection/block_digits.cuh"
#include "selection/block_list.cuh"

namespace ngramops::detail {

/// Lives in shared memory. Every thread of the block makes each call, with the same arguments.
class ListSearch {
 public:
  static constexpr uint32_t kMostToOrder = kShortlist + kShortlist / 4;

  /// A barrier must follow.
  __device__ void clear() {
    tallies_.clear();
    if (threadIdx.x < Digits::kCount) spans_[threadIdx.x] = {};
  }

  /// It lasts until the next search.
  __device__ Shortlist& shortlist() { return ordering_.shortlist; }

  /// Goes on with a search, by radix rounds until one warp can hold what is left.
  template <class T>
  __device__ void solve(Listed listed, const Ranking<T> ranking, const Scale scale,
                        const Search& search, Progress at, Located& found) {
    // A digit of float32 spans many keys, of which few occur in a row that was made from 16 bits.
    constexpr bool kSpans = sizeof(T) == 4;
    const auto measure = [&](Rank rank) { return search.measure(scale, ranking.value(rank)); };
    const int lane = cuda::lane_id();
    const bool few = listed.size <= cuda::kWarpSize;
    for (;; at = left_) {
      const Digits digits(at.range, 0);
      if (!few) {
        listed.for_each(at.range, [&](Rank rank, uint32_t index) {
          const uint32_t amount = measure(rank), digit = digits.of(rank);
          if (amount == 0) return;
          const uint32_t place = tallies_.enrol(digit);
          tallies_.add(digit, amount);
          if (kSpans) spans_[digit].widen_atomically(KeySpan::of(ranking.key(rank)));
          if (place < cuda::kWarpSize) members_[digit][place] = index;
        });
      }
      __syncthreads();
      if (cuda::warp_id() == 0) {
        const auto pick =
            few ? DigitTallies::Pick{0, listed.size, at.passed} : tallies_.pick(search, at.passed);
        RankRange left;
        if (pick.count > cuda::kWarpSize) [[unlikely]] {
          left = digits.ranks(pick.digit);
          if (kSpans) left = left.within(spans_[pick.digit].ranks(ranking));
        } else {
          const bool has = lane < pick.count;
          const Rank rank = has ? listed.ranks[few ? lane : members_[pick.digit][lane]] : kLastRank;
          const uint32_t amount = has & at.range.holds(rank) ? measure(rank) : 0;
          const uint64_t through = pick.passed + running_in_warp(rank, amount, pick.count);
          const bool ends = search.reaches(through) & !search.reaches(through - amount);
          if (ends) found = {rank, through};
          if (!__any_sync(cuda::kAllLanes, ends) && lane == 0)
            found = {search.range.last, at.passed};
        }
        if (lane == 0) left_ = {left, pick.passed};
        if (kSpans) {
          __syncwarp();
#pragma unroll
          for (int i = 0; i < Digits::kCount; i += cuda::kWarpSize) spans_[i + lane] = {};
        }
      }
      __syncthreads();
      if (left_.range.empty()) [[likely]]
        return;
    }
  }

  /// For a search that shortlists, when at most kMostToOrder of its range are listed.
  __device__ __noinline__ void order(Listed listed, const Search& search, Located& found) {
    const RankRange range = search.range;
    const auto target = static_cast<uint32_t>(search.target);
    Rank* const few = ordering_.few;
    if (threadIdx.x == 0) few_count_ = 0;
    __syncthreads();
    listed.for_each(range, [&](Rank rank, uint32_t) {
      const uint32_t place = cuda::take_ticket(few_count_);
      if (place < kMostToOrder) few[place] = rank;
    });
    __syncthreads();
    // Four neighbouring threads find the place of each.
    const uint32_t count = min_of(few_count_, uint32_t{kMostToOrder});
    NGRAMOPS_NO_UNROLL
    for (uint32_t i = threadIdx.x / 4; i - cuda::lane_id() / 4 < count; i += kSelectThreads / 4) {
      const Rank rank = few[min_of(i, count - 1)];
      uint32_t place = 0;
#pragma unroll 4
      for (uint32_t j = threadIdx.x % 4; j < count; j += 4) place += few[j] < rank;
      place += __shfl_xor_sync(cuda::kAllLanes, place, 1);
      place += __shfl_xor_sync(cuda::kAllLanes, place, 2);
      if (threadIdx.x % 4 != 0 || i >= count || place >= target) continue;
      shortlist().ranks[place] = rank;
      if (place + 1 == target) found = {rank, target, true};
    }
    if (count < target && threadIdx.x == 0) found = {range.last, count, true};
    __syncthreads();
  }

 private:
  /// The sum of the amounts at this lane's rank and before it. Only the first `count` lanes have
  /// any.
  __device__ static uint32_t running_in_warp(Rank rank, uint32_t amount, int count) {
    constexpr int kGroup = 4;
    uint32_t running = 0;
    NGRAMOPS_NO_UNROLL
    for (int first = 0; first < count; first += kGroup) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const uint32_t theirs = cuda::from_lane(amount, first + i);
        running += cuda::from_lane(rank, first + i) <= rank ? theirs : 0;
      }
    }
    return running;
  }

  DigitTallies tallies_;
  KeySpan spans_[Digits::kCount];  ///< Empty between rounds.
  Progress left_;
  union {
    uint16_t members_[Digits::kCount][cuda::kWarpSize];  ///< The first of each, as list indices.
    struct {
      Shortlist shortlist;
      Rank few[kMostToOrder];
    } ordering_;
  };
  uint32_t few_count_;
};

}  // namespace ngramops::detail
