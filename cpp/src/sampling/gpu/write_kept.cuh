// The output of `filter_logits`. All the cluster's threads make each call.
#pragma once

#include "selection/gpu/shared_memory.cuh"

namespace ngramops::detail {
namespace {

/// Stores the chunk at `first`, or what the row has of it.
template <class Source, class T>
__device__ __forceinline__ void store_chunk(const Source& row, uint32_t first,
                                            const Chunk<T>& chunk, T* out) {
  using ChunkT = Chunk<T>;
  T* const base = out - row.begin;
  const bool aligned = misalignment(base) == 0;
  const auto packs = bit_cast<Pack<Pack<T>, ChunkT::kPacks>>(chunk);
  if (aligned && row.contains_chunk(first)) {
#pragma unroll
    for (int p = 0; p < ChunkT::kPacks; ++p)
      cuda::store_once(reinterpret_cast<cuda::Bytes16*>(base + first) + p * cuda::kWarpSize,
                       bit_cast<cuda::Bytes16>(packs.at[p]));
    return;
  }
#pragma unroll
  for (int p = 0; p < ChunkT::kPacks; ++p) {
    const uint32_t start = first + ChunkT::offset(p * ChunkT::kPerPack);
    if (aligned && row.contains_run(start, ChunkT::kPerPack)) {
      store_pack(base + start, packs.at[p]);
      continue;
    }
#pragma unroll
    for (int i = 0; i < ChunkT::kPerPack; ++i) {
      if (row.contains(start + i)) base[start + i] = packs.at[p].at[i];
    }
  }
}

/// Keeps the tokens up to `last`, and writes `fill` over the chunks that lie below `cut`, its
/// value. It reads the others again, unless their elements are equal, and calls `kept(chunk,
/// first)`.
template <class Source, class T, class Kept>
__device__ __forceinline__ void write_row(const ThreadSlice<Source>& slice, SortKey last, float cut,
                                          T fill, T* out, const Kept& kept) {
  // The last to be read are likeliest to be cached.
  NGRAMOPS_NO_UNROLL
  for (int step = slice.max_steps() - 1; cuda::warp_any(step >= 0); --step) {
    if (step >= slice.steps()) continue;
    const uint32_t first = slice.first_of(step);
    const T top = slice.chunk_max(step);
    const bool keeps = to_float(top) >= cut;
    Chunk<T> chunk = Chunk<T>::filled(fill);
    if (keeps) {
      chunk = slice.is_uniform(step) ? Chunk<T>::filled(top) : slice.row.load(first);
      chunk.mask_after(first, slice.codec, last);
    }
    store_chunk(slice.row, first, chunk, out);
    if (keeps) kept(chunk, first);
  }
}

/// Keeps the tokens up to `last`. A `faulty` row becomes NaN.
template <class Source, class T>
__device__ __noinline__ void write_kept(bool faulty, bool keeps_any, SortKey last, T* out) {
  const ThreadSlice<Source> slice;
  write_row(slice, last, keeps_any ? slice.codec.value(last) : kNaN,
            faulty ? from_bits<T>(~0u) : negative_infinity<T>(), out,
            [](const Chunk<T>&, uint32_t) {});
}

/// Keeps the tokens to the end of the range in which the cut lies, and lists the range for the
/// search. Returns whether it fits the list.
template <class Source, class T>
__device__ __noinline__ bool write_and_list(const KeyRange& range, T* out) {
  using ChunkT = Chunk<T>;
  const ThreadSlice<Source> slice;
  const ValueRange values = slice.codec.values(range);
  return SelectionMemory::get().search.list.gather_by(range, [&](const auto& add) {
    const auto list = [&](const ChunkT& chunk, uint32_t first) {
      for (uint32_t hits = chunk.hits(values); hits != 0; hits &= hits - 1) {
        const uint32_t position = first + ChunkT::offset(ChunkT::index_of_hit(lowest_bit(hits)));
        if (!slice.row.contains(position)) continue;
        const SortKey sort_key = slice.codec.encode(slice.row.at(position), position);
        if (range.contains(sort_key)) add(sort_key);
      }
    };
    write_row(slice, range.last, values.low, negative_infinity<T>(), out, list);
  });
}

/// After that, takes back the listed tokens that this block wrote and that come after `last`.
template <class Source, class T>
__device__ __forceinline__ void drop_listed(SortKey last, T* out) {
  const ThreadSlice<Source> slice;
  SelectionMemory::get().search.list.own().for_each(
      {last + 1, kMaxSortKey}, [&](SortKey sort_key, uint32_t) {
        out[slice.codec.position(sort_key) - slice.row.begin] = negative_infinity<T>();
      });
}

}  // namespace
}  // namespace ngramops::detail
