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
    for (uint32_t i = threadIdx.x; i < size_; i += kSelectThreads) {
      if (range.holds(list_[i])) body(list_[i]);
    }
  }

  /// Lists the ranks of both ranges. If they do not fit, returns false and trims `range` towards
  /// its members.
  template <class T>
  __device__ bool gather(const BlockSlice<T>& slice, RankRange& range, RankRange next) {
    if (shared_out_) {
      cuda::cluster_sync();  // Other blocks may still be reading the last list.
      if (threadIdx.x == 0) own_count_ = 0;
      __syncthreads();
    }
    RankRange extent;
    slice.visit(range, next, [&](T value, uint32_t position, int count) {
      const uint32_t at = atomicAdd(&own_count_, count);
      NGRAMOPS_NO_UNROLL
      for (int i = 0; i < count && at + count <= kListSize; ++i) {
        list_[at + i] = slice.ranking.of(value, position + Chunk<T>::offset(i));
      }
      extent.include(slice.span_of(value, position, count));
    });
    note_extent(extent);
    cuda::cluster_sync();

    const int blocks = cuda::cluster_size(), lane = cuda::lane_id();
    const uint32_t count = lane < blocks ? cuda::in_block(lane, own_count_) : 0;
    const uint32_t total = cuda::warp_sum(count);
    const bool fits = total <= kListSize;
    const int source = cuda::warp_id() & (blocks - 1), own = cuda::cluster_rank();
    if (fits && source != own) {  // A block's own entries stay first, where others read them.
      const uint32_t start = cuda::warp_sum(lane < source || lane == own ? count : 0);
      const uint32_t theirs = cuda::from_lane(count, source);
      for (uint32_t i = cuda::warp_id() / blocks * cuda::kWarpSize + lane; i < theirs;
           i += kSelectThreads / blocks) {
        list_[start + i] = cuda::in_block(source, list_[i]);
      }
    }
    if (threadIdx.x == 0) {
      held_[0] = fits ? range : RankRange{};
      held_[1] = fits ? next : RankRange{};
      size_ = total;
      shared_out_ = true;
    }
    if (!fits) range = range.within(whole_extent(true));
    __syncthreads();
    return fits;
  }

  template <class T>
  __device__ Located locate(const BlockSlice<T>& slice, const Scale& scale, const Search& search) {
    const auto measure = [&](Rank rank) {
      return search.measure(scale, slice.ranking.value(rank));
    };
    RankRange range = search.range, next = search.next;
    uint64_t passed = 0;
    for (;; next = {}) {
      const bool held = holds(range) || gather(slice, range, next);
      __syncthreads();
      if (threadIdx.x < kDigits) digits_[threadIdx.x] = 0;
      if (threadIdx.x == 0) few_count_ = 0, found_ = {search.range.last, passed};
      __syncthreads();
      if (held) {
        if (pick_few(range, measure)) return order_few(search.target, passed);
        range = whole_extent(false);
      }

      // A digit as wide as the list always fits it, and holds whole chunks.
      const int shift =
          max_of(bit_width((range.last - range.first) / (kDigits - 1)), held ? 0 : kListBits);
      const Rank lowest = range.first >> shift;
      const auto add = [&](Rank rank, uint32_t count) {
        auto* halves = reinterpret_cast<uint32_t*>(digits_ + ((rank >> shift) - lowest));
        const uint32_t amount = measure(rank) * count;
        if (atomicAdd(halves, amount) + amount < amount) atomicAdd(halves + 1, 1);
      };
      if (held) {
        for_each_held(range, [&](Rank rank) { add(rank, 1); });
      } else {
        slice.visit(range, {}, [&](T value, uint32_t position, int count) {
          add(slice.ranking.of(value, position), count);
        });
        cuda::cluster_sync();
        if (threadIdx.x < kDigits) {
          merged_[threadIdx.x] =
              cuda::cluster_sum(digits_[threadIdx.x], [](uint64_t sum) { return sum; });
        }
      }
      __syncthreads();
      const int digit = find_digit(held ? digits_ : merged_, search.target, passed);
      if (digit < 0) {
        __syncthreads();
        return found_;
      }
      range = range.within({(lowest + digit) << shift, ((lowest + digit + 1) << shift) - 1});
    }
  }

 private:
  static constexpr int kDigits = 256;
  static constexpr uint32_t kFew = 2 * cuda::kWarpSize;

  __device__ void note_extent(RankRange extent) {
    extent = {cuda::warp_min(extent.first), cuda::warp_max(extent.last)};
    if (cuda::lane_id() == 0) extents_[cuda::warp_id()] = extent;
  }

  __device__ RankRange whole_extent(bool of_cluster) {
    RankRange& own = extents_[cuda::lane_id() % kSelectWarps];
    RankRange extent = own;
    for (int block = cuda::lane_id() / kSelectWarps; of_cluster && block < cuda::cluster_size();
         block += cuda::kWarpSize / kSelectWarps) {
      extent.include(cuda::in_block(block, own));
    }
    return {cuda::warp_min(extent.first), cuda::warp_max(extent.last)};
  }

  /// Sets aside the range's members that measure something, if they are few, and notes their
  /// extent.
  template <class Measure>
  __device__ bool pick_few(RankRange range, const Measure& measure) {
    RankRange extent;
    for_each_held(range, [&](Rank rank) {
      const uint32_t amount = measure(rank);
      if (amount == 0) return;
      const uint32_t at = atomicAdd(&few_count_, 1);
      if (at < kFew) few_[at] = rank, few_measures_[at] = amount;
      extent.include({rank, rank});
    });
    if (size_ > kFew) note_extent(extent);
    __syncthreads();
    return few_count_ <= kFew;
  }

  /// Each lane holds two of the few, and each warp finds the running measure at some of them.
  __device__ Located order_few(uint64_t target, uint64_t passed) {
    const uint32_t count = few_count_, low = cuda::lane_id(), high = low + cuda::kWarpSize;
    const Rank first = low < count ? few_[low] : kLastRank, second = high < count ? few_[high] : kLastRank;
    for (uint32_t i = cuda::warp_id(); i < count; i += kSelectWarps) {
      const Rank rank = few_[i];
      const uint64_t through = passed + cuda::warp_sum((first <= rank ? few_measures_[low] : 0) +
                                                       (second <= rank ? few_measures_[high] : 0));
      if (low == 0 && through >= target && through - few_measures_[i] < target) found_ = {rank, through};
    }
    __syncthreads();
    return found_;
  }

  /// The digit at which `passed` and the sums reach `target`, or -1. Adds the earlier ones to
  /// `passed`.
  __device__ static int find_digit(const uint64_t* sums, uint64_t target, uint64_t& passed) {
    constexpr int kEach = kDigits / cuda::kWarpSize;
    const auto mine = load_pack<uint64_t, kEach>(sums + kEach * cuda::lane_id());
    uint64_t sum = 0;
#pragma unroll
    for (const uint64_t each : mine.at) sum += each;
    const uint64_t through = passed + cuda::warp_running_sum(sum);
    const int lane = cuda::first_lane(through >= target);
    if (lane < 0) return -1;
    uint64_t running = through - sum, before = running;
    int digit = kEach * cuda::lane_id();
#pragma unroll
    for (const uint64_t each : mine.at) {
      if ((running += each) < target) before = running, ++digit;
    }
    passed = cuda::from_lane(before, lane);
    return cuda::from_lane(digit, lane);
  }

  Rank list_[kListSize];
  alignas(16) uint64_t digits_[kDigits], merged_[kDigits];
  RankRange held_[2], extents_[kSelectWarps];
  Located found_;
  Rank few_[kFew];
  uint32_t few_measures_[kFew];
  uint32_t own_count_, size_, few_count_;
  bool shared_out_;
};

}  // namespace ngramops::detail
