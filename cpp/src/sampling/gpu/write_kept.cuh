// The output of `filter_logits`.
#pragma once

#include "selection/gpu/stream/thread_slice.cuh"

namespace ngramops::detail {
namespace {

/// It reads again only the chunks that keep something, and whose elements differ. A `faulty` row
/// becomes NaN.
template <class Source, class T>
__device__ __noinline__ void write_kept(bool faulty, bool keeps_any, SortKey last, T* out) {
  const ThreadSlice<Source> slice;
  using ChunkT = Chunk<T>;
  T* const base = out - slice.row.begin;
  const bool aligned = misalignment(base) == 0;
  const float cut = keeps_any ? slice.codec.value(last) : kNaN;
  NGRAMOPS_NO_UNROLL
  for (int step = 0; step < slice.steps(); ++step) {
    const uint32_t first = slice.first_of(step);
    const T top = slice.chunk_max(step);
    ChunkT chunk = ChunkT::filled(faulty ? from_bits<T>(~0u) : negative_infinity<T>());
    if (to_float(top) >= cut) {
      chunk = slice.is_uniform(step) ? ChunkT::filled(top) : slice.row.load(first);
      chunk.mask_after(first, slice.codec, last);
    }
    const auto packs = bit_cast<Pack<Pack<T>, ChunkT::kPacks>>(chunk);
    if (aligned && slice.row.contains_chunk(first)) {
#pragma unroll
      for (int p = 0; p < ChunkT::kPacks; ++p)
        store_pack(base + first + ChunkT::offset(p * ChunkT::kPerPack), packs.at[p]);
      continue;
    }
#pragma unroll
    for (int p = 0; p < ChunkT::kPacks; ++p) {
      const uint32_t start = first + ChunkT::offset(p * ChunkT::kPerPack);
      if (aligned && slice.row.contains_run(start, ChunkT::kPerPack)) {
        store_pack(base + start, packs.at[p]);
        continue;
      }
#pragma unroll
      for (int i = 0; i < ChunkT::kPerPack; ++i) {
        if (slice.row.contains(start + i)) base[start + i] = packs.at[p].at[i];
      }
    }
  }
}

}  // namespace
}  // namespace ngramops::detail
