// A row source is all that the selection kernels know of a row. It has MemoryRow's public members.
//
// Its chunks hold the `Stored` type, so that 16-bit rows keep their packed comparisons. Elements
// are ranked and weighed as the `Value` type, which is that type or float.
//
// A source that is `kEdited` shows some elements as -inf, and lists their real values apart. Each
// edit belongs to one thread of the cluster. Such a source has these members too:
//
//   edit_count(), own_edit_count()  of the row, and of this thread
//   edits_start()                   a position near which this warp's edits are likely to begin
//   scan_edits(use)                 the first pass: `use(value)` for each of this thread's edits
//   best_edit()                     after that: their maximum
//   for_each_edit(least, sink)      later: `sink(value, position)` for those that reach `least`
//   read_edits(sink)                at any time: `sink(value, token)` for all
//   equal_edits(span, value)        for a warp: as `Chunk::equal`, for its chunks from there
#pragma once

#include "selection/gpu/stream/chunk.cuh"

namespace ngramops::detail {

/// A row as it lies in memory. Positions count from the 16-byte boundary at or before it, so packs
/// are aligned. Nothing outside the row is read: it appears as -inf.
template <class T, bool kStrided, bool kKeepsTags>
struct MemoryRow {
  using Stored = T;
  using Value = T;
  using ChunkT = Chunk<T>;
  static constexpr bool kTagged = kKeepsTags;  ///< The first pass keeps its ChunkTags.
  static constexpr bool kEdited = false;
  /// Later passes read so little that the first need not leave a large batch in the cache.
  static constexpr bool kReadOnce = false;
  /// A thread notes which of its chunk maxima stand for equal values: up to this many, or none.
  static constexpr int kTieFlags = kKeepsTags ? 16 : 32;  // Tags need the room.

  const T* base;
  int64_t element_step;  ///< Any other than 1 is read an element at a time.
  uint32_t begin, end;

  __device__ static MemoryRow of(const T* row, int64_t width, int64_t element_step = 1) {
    const uint32_t begin = element_step == 1 ? misalignment(row) : 0;
    return {row - begin, element_step, begin, begin + static_cast<uint32_t>(width)};
  }

  __device__ static Value as_value(T stored) {
    if constexpr (std::is_same_v<Value, T>)
      return stored;
    else
      return to_float(stored);
  }

  __device__ bool contains(uint32_t position) const { return position >= begin && position < end; }
  __device__ Value at(uint32_t position) const { return as_value(base[position * step()]); }

  __device__ bool contains_run(uint32_t first, uint32_t count) const {
    return step() == 1 && first >= begin && first + count <= end;
  }
  __device__ bool contains_chunk(uint32_t first) const {
    return contains_run(first, ChunkT::offset(ChunkT::kSize - 1) + 1);
  }

  /// `first` is the position of the lane's first element. Loads its first `Packs` packs.
  template <int Packs = ChunkT::kPacks, bool kOnce = false>
  __device__ ChunkT load(uint32_t first) const {
    Pack<cuda::Bytes16, ChunkT::kPacks> packs;
    const auto* source = reinterpret_cast<const cuda::Bytes16*>(base + first);
    if (contains_chunk(first)) [[likely]] {
#pragma unroll
      for (int p = 0; p < Packs; ++p)
        packs.at[p] =
            kOnce ? cuda::load_once(source + p * cuda::kWarpSize) : source[p * cuda::kWarpSize];
      return bit_cast<ChunkT>(packs);
    }
    uint32_t partial = 0;
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      const uint32_t start = first + ChunkT::offset(p * ChunkT::kPerPack);
      packs.at[p] = {ChunkT::kMasked, ChunkT::kMasked, ChunkT::kMasked, ChunkT::kMasked};
      if (contains_run(start, ChunkT::kPerPack))
        packs.at[p] = source[p * cuda::kWarpSize];
      else if (start < end)
        partial |= 1 << p;
    }
    for (; partial != 0; partial &= partial - 1) {
      const int which = lowest_bit(partial);
      const cuda::Bytes16 pack = load_partial(first + ChunkT::offset(which * ChunkT::kPerPack));
#pragma unroll
      for (int p = 0; p < Packs; ++p) {
        if (p == which) packs.at[p] = pack;
      }
    }
    return bit_cast<ChunkT>(packs);
  }

  /// Asks L2 for that many elements: by default, the warp's chunks. Lane 0 must be among the
  /// callers.
  __device__ void prefetch(uint32_t first, uint32_t count = ChunkT::kWarpSpan) const {
    const uint32_t from = max_of(first, round_up<uint32_t>(begin, ChunkT::kPerPack));
    const uint32_t to = min_of(first + count, end / ChunkT::kPerPack * ChunkT::kPerPack);
    if (cuda::lane_id() != 0 || step() != 1 || from >= to) return;
    cuda::prefetch_bulk(base + from, (to - from) * uint32_t{sizeof(T)});
  }

 private:
  __device__ int64_t step() const { return kStrided ? element_step : 1; }

  __device__ cuda::Bytes16 load_partial(uint32_t start) const {
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < ChunkT::kPerPack; ++i) {
      pack.at[i] = contains(start + i) ? base[(start + i) * step()] : negative_infinity<T>();
    }
    return bit_cast<cuda::Bytes16>(pack);
  }
};

template <class T>
using ContiguousRow = MemoryRow<T, false, false>;
template <class T>
using StridedRow = MemoryRow<T, true, false>;
using TaggedRow = MemoryRow<float, false, true>;

}  // namespace ngramops::detail
