// Which ragged request a token belongs to, found by a whole block.
#pragma once

#include "core/gpu/collectives.cuh"
#include "embedding/request_rules.h"

namespace ngramops::detail {

/// Walks ragged requests, kScanWidth at a time, holding where each one's tokens end.
template <int kThreads>
class RaggedScan {
 public:
  static constexpr int kCountsPerThread = 8, kScanWidth = kThreads * kCountsPerThread;

  __device__ RaggedScan(const RequestView& requests, int64_t* ends)
      : requests_(requests), ends_(ends) {}

  /// Moves on until the held requests include token `flat`, and returns where their tokens end:
  /// at or before `flat` if no request has it.
  __device__ int64_t advance_to(int64_t flat) {
    __shared__ int64_t warp_totals[kThreads / cuda::kWarpSize];
    while (flat >= end_ && next_ < requests_.batch) {
      int64_t running[kCountsPerThread + 1], sum = 0;
      const int64_t own = next_ + threadIdx.x * kCountsPerThread;
      requests_.counts.kind == Ints::Kind::kInt64 ? load_counts<int64_t>(own, running)
                                                  : load_counts<int32_t>(own, running);
#pragma unroll
      for (int i = 0; i < kCountsPerThread; ++i) {
        const int64_t count = requests_.count_between(running[i], running[i + 1]);
        running[i] = sum += own + i < requests_.batch ? requests_.extent_of(count) : 0;
      }
      const int64_t through = cuda::warp_inclusive_sum(sum);
      if (cuda::lane_id() == cuda::kWarpSize - 1) warp_totals[cuda::warp_id()] = through;
      __syncthreads();
      start_ = end_;
      int64_t before = start_ + through - sum;
#pragma unroll
      for (int w = 0; w < kThreads / cuda::kWarpSize; ++w) {
        if (w < cuda::warp_id()) before += warp_totals[w];
        end_ += warp_totals[w];
      }
      if (flat < end_) {
#pragma unroll
        for (int i = 0; i < kCountsPerThread; ++i) {
          ends_[i * kThreads + threadIdx.x] = before + running[i];
        }
      }
      next_ += kScanWidth;
      __syncthreads();
    }
    return end_;
  }

  /// Sets the request that has token `flat`, and the token's index in it. False if none has.
  __device__ bool find(int64_t flat, int64_t& request, int64_t& index) const {
    if (flat >= end_) return false;
    // First the thread that scanned it, by bisection, and then among that thread's requests.
    const int64_t* last_ends = ends_ + (kCountsPerThread - 1) * kThreads;
    int thread = 0;
#pragma unroll
    for (int step = kThreads / 2; step > 0; step /= 2)
      thread += last_ends[thread + step - 1] <= flat ? step : 0;
    int held = thread * kCountsPerThread;
    int64_t start = thread > 0 ? last_ends[thread - 1] : start_;
#pragma unroll
    for (int i = 0; i < kCountsPerThread - 1; ++i) {
      const int64_t end = ends_[i * kThreads + thread];
      if (end <= flat) ++held, start = end;
    }
    request = next_ - kScanWidth + held;
    index = flat - start;
    return true;
  }

 private:
  /// With the type known, the loads are all in flight at once.
  template <class Count>
  __device__ void load_counts(int64_t first, int64_t (&entries)[kCountsPerThread + 1]) const {
    const Ints& counts = requests_.counts;
    const int64_t left = requests_.batch + requests_.counts_are_offsets - first;
    const Count* next = static_cast<const Count*>(counts.data) + first * counts.stride;
#pragma unroll
    for (int i = 0; i <= kCountsPerThread; ++i, next += counts.stride)
      entries[i] = i < left ? *next : 0;
  }

  const RequestView& requests_;
  int64_t* ends_;  ///< Transposed, so that threads write consecutive words.
  int64_t next_ = 0, start_ = 0, end_ = 0;
};

}  // namespace ngramops::detail
