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
  /// at or before `flat` if no request has it. Every thread of every block does this, so it leaves
  /// all that it can to `find`.
  __device__ int64_t advance_to(int64_t flat) {
    for (; flat >= end_ && next_ < requests_.batch; next_ += kScanWidth) {
      int64_t running[kCountsPerThread];
      const int64_t own = next_ + threadIdx.x * kCountsPerThread;
      requests_.counts.kind == Ints::Kind::kInt64 ? sum_counts<int64_t>(own, running)
                                                  : sum_counts<int32_t>(own, running);
      running[kLast] = cuda::warp_inclusive_sum(running[kLast]);
      if (next_ > 0) __syncthreads();
#pragma unroll
      for (int i = 0; i < kCountsPerThread; ++i) ends_[i * kThreads + threadIdx.x] = running[i];
      __syncthreads();
      start_ = end_;
#pragma unroll
      for (int w = 0; w < kWarps; ++w) end_ += total_of_warp(w);
    }
    return end_;
  }

  /// Sets the request that has token `flat`, and the token's index in it. False if none has.
  __device__ bool find(int64_t flat, int64_t& request, int64_t& index) const {
    if (flat >= end_) return false;
    // First the warp that scanned it, then the thread, and then among that thread's requests.
    index = flat - start_;
    int thread = 0;
    int64_t through = 0, before = 0;
#pragma unroll
    for (int w = 0; w < kWarps - 1; ++w) {
      if ((through += total_of_warp(w)) <= index) thread += cuda::kWarpSize, before = through;
    }
    index -= before, before = 0;
#pragma unroll
    for (int step = cuda::kWarpSize / 2; step > 0; step /= 2) {
      const int64_t end = ends_[kLast * kThreads + thread + step - 1];
      if (end <= index) thread += step, before = end;
    }
    index -= before, before = 0;
    int held = thread * kCountsPerThread;
#pragma unroll
    for (int i = 0; i < kLast; ++i) {
      const int64_t end = ends_[i * kThreads + thread];
      if (end <= index) ++held, before = end;
    }
    request = next_ - kScanWidth + held, index -= before;
    return true;
  }

 private:
  static constexpr int kWarps = kThreads / cuda::kWarpSize, kLast = kCountsPerThread - 1;

  __device__ int64_t total_of_warp(int warp) const {
    return ends_[kLast * kThreads + (warp + 1) * cuda::kWarpSize - 1];
  }

  /// With the type known, the loads are all in flight at once.
  template <class Count>
  __device__ void sum_counts(int64_t first, int64_t (&running)[kCountsPerThread]) const {
    const Ints& counts = requests_.counts;
    const auto left = static_cast<int>(clamp_to<int64_t>(requests_.batch - first, -1, kScanWidth));
    const Count* next = static_cast<const Count*>(counts.data) + first * counts.stride;
    Count entries[kCountsPerThread + 1];
#pragma unroll
    for (int i = 0; i <= kCountsPerThread; ++i, next += counts.stride)
      entries[i] = i < left + requests_.counts_are_offsets ? *next : 0;
    int64_t sum = 0;
    if (sizeof(Count) == 4 && !requests_.counts_are_offsets) {  // These cannot overflow the sums.
#pragma unroll
      for (int i = 0; i < kCountsPerThread; ++i)
        running[i] = sum += static_cast<uint32_t>(max_of<Count>(entries[i], 0));
      return;
    }
#pragma unroll
    for (int i = 0; i < kCountsPerThread; ++i) {
      const int64_t count = requests_.count_between(entries[i], entries[i + 1]);
      running[i] = sum += i < left ? requests_.extent_of(count) : 0;
    }
  }

  const RequestView& requests_;
  /// Each thread's running sums, of which the last runs through its warp. They are transposed, so
  /// that threads write consecutive words.
  int64_t* ends_;
  int64_t next_ = 0, start_ = 0, end_ = 0;
};

}  // namespace ngramops::detail
