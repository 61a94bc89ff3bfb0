// A CUDA block as a team; core/cpu/serial_team.h describes the interface.
#pragma once

#include "core/gpu/collectives.cuh"

namespace ngramops::detail::cuda {

/// Shared memory for a word from each warp, or two from each of 17. All reductions use the same, so
/// each must end with a barrier.
__device__ inline uint64_t* reduction_words() {
  alignas(16) __shared__ uint64_t words[kWarpSize + 2];
  return words;
}

struct BlockTeam {
  static constexpr int kLoadsAhead = 8;
  using Core = WarpTeam;

  __device__ static int size() { return blockDim.x; }
  __device__ static int rank() { return threadIdx.x; }
  __device__ static void sync() { __syncthreads(); }

  __device__ static uint64_t min(uint64_t value) {
    return reduce(value, ~uint64_t{0}, [](uint64_t x) { return warp_min(x); });
  }

  __device__ static bool any(bool flag) { return __syncthreads_or(flag); }

  __device__ static uint32_t sum(uint32_t value) {
    return reduce(value, 0u, [](uint32_t x) { return warp_sum(x); });
  }

  __device__ static uint64_t exclusive_sum(uint64_t value, uint64_t& total) {
    uint64_t* const partial = reduction_words();
    const uint64_t inclusive = warp_inclusive_sum(value);
    if (lane_id() == kWarpSize - 1) partial[warp_id()] = inclusive;
    __syncthreads();
    const uint64_t of_warp = lane_id() < size() / kWarpSize ? partial[lane_id()] : 0;
    const uint64_t warps_inclusive = warp_inclusive_sum(of_warp);
    __syncthreads();
    total = shuffle(warps_inclusive, kWarpSize - 1);
    return shuffle(warps_inclusive - of_warp, warp_id()) + inclusive - value;
  }

  /// Both ends must be 2-byte aligned.
  __device__ static void copy(void* target, const void* source, int64_t bytes) {
    const auto skew = reinterpret_cast<uintptr_t>(target) ^ reinterpret_cast<uintptr_t>(source);
    auto* to = static_cast<char*>(target);
    auto* from = static_cast<const char*>(source);
    if (skew % 16 == 0) return copy_as<Bytes16>(to, from, bytes);
    skew % 4 == 0 ? copy_as<uint32_t>(to, from, bytes) : copy_as<uint16_t>(to, from, bytes);
  }

  /// `words` must be 16-byte aligned, with room to round `count` up to a multiple of 4.
  __device__ static void zero(uint32_t* words, int count) {
    for (int i = 4 * rank(); i < count; i += 4 * size()) store_pack(words + i, Pack<uint32_t>{});
  }

  __device__ static void set_bits(uint32_t* word, uint32_t bits) { atomicOr(word, bits); }
  __device__ static void add(uint32_t* word, uint32_t step) { atomicAdd(word, step); }
  __device__ static void raise(uint32_t* word, uint32_t least) { atomicMax(word, least); }
  __device__ static uint32_t store_if_zero(uint32_t* word, uint32_t value) {
    return atomicCAS(word, 0, value);
  }

  template <class T, int N>
  __device__ static void store(T* target, const Pack<T, N>& pack) {
    store_pack(target, pack);
  }

 private:
  template <class T, class WarpReduce>
  __device__ static T reduce(T value, T neutral, const WarpReduce& over_warp) {
    auto* const partial = reinterpret_cast<T*>(reduction_words());
    value = over_warp(value);
    if (lane_id() == 0) partial[warp_id()] = value;
    __syncthreads();
    value = over_warp(lane_id() < size() / kWarpSize ? partial[lane_id()] : neutral);
    __syncthreads();
    return value;
  }

  template <class Word>
  __device__ static void copy_as(char* to, const char* from, int64_t bytes) {
    const int64_t head = min_of<int64_t>(-reinterpret_cast<uintptr_t>(to) % sizeof(Word), bytes);
    const int64_t words = (bytes - head) / sizeof(Word), tail = head + words * sizeof(Word);
    if (rank() < head) to[rank()] = from[rank()];
    if (tail + rank() < bytes) to[tail + rank()] = from[tail + rank()];
    auto* __restrict__ target = reinterpret_cast<Word*>(to + head);
    auto* __restrict__ source = reinterpret_cast<const Word*>(from + head);
    constexpr int kAhead = 4;
    for (int64_t first = rank(); first < words; first += kAhead * size()) {
      Word held[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) held[i] = source[min_of(first + i * size(), words - 1)];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * size() < words) target[first + i * size()] = held[i];
      }
    }
  }
};

}  // namespace ngramops::detail::cuda
