// Loads and stores of up to N consecutive elements: one wide access if they are N and aligned.
#pragma once

#include "core/views.h"

namespace ngramops::detail {

inline constexpr int kPackThreads = 256;

template <int N, class T>
__device__ __forceinline__ bool is_whole_pack(const T* first, int64_t count) {
  return count >= N && reinterpret_cast<uintptr_t>(first) % alignof(Pack<T, N>) == 0;
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_some(const T* source, int64_t count) {
  if (is_whole_pack<N>(source, count)) return load_pack<T, N>(source);
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) pack.at[i] = source[i];
  }
  return pack;
}

template <int N, class T>
__device__ __forceinline__ void store_some(T* target, int64_t count, const Pack<T, N>& pack) {
  if (is_whole_pack<N>(target, count)) return store_pack(target, pack);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) target[i] = pack.at[i];
  }
}

/// One thread for each unit of each row.
struct UnitGrid {
  int64_t rows, units;

  struct Place {
    int64_t row, unit;
  };

  int64_t blocks() const { return ceil_div<int64_t>(rows * units, kPackThreads); }

  /// False for the spare threads of the last block.
  __device__ bool find(Place& place) const {
    const uint64_t flat = uint64_t{blockIdx.x} * kPackThreads + threadIdx.x;
    place.row = rows == 1 ? 0 : flat / units;
    place.unit = flat - place.row * units;
    return place.row < rows && place.unit < units;
  }
};

}  // namespace ngramops::detail
