// The output of `filter_logits`.
#pragma once

#include "selection/gpu/stream/thread_slice.cuh"

namespace ngramops::detail {
namespace {

/// Chunks that keep nothing are written without being read again. A `faulty` row becomes NaN.
template <class Source, bool kOneBlockPerSm, class T>
__device__ __noinline__ void write_kept(bool faulty, bool keeps_any, SortKey last, T* out) {
  const ThreadSlice<Source> slice;
  using ChunkT = Chunk<T>;
  T* const base = out - slice.row.begin;
  const bool aligned = misalignment(base) == 0;
  const auto keeps_some = [&](int step) {
    return keeps_any && step < slice.steps() &&
           to_float(slice.chunk_max(step)) >= slice.codec.value(last);
  };
  constexpr int kAhead = kOneBlockPerSm;  // It has the registers to load a step ahead.
  ChunkT next{};
  NGRAMOPS_NO_UNROLL
  for (int step = -kAhead; step < slice.steps(); ++step) {
    ChunkT chunk = next;
    if (kAhead && keeps_some(step + 1)) next = slice.row.load(slice.first_of(step + 1));
    if (step < 0) continue;
    const uint32_t first = slice.first_of(step);
    if (keeps_some(step)) {
      if (!kAhead) chunk = slice.row.load(first);
      chunk.mask_after(first, slice.codec, last);
    } else {
#pragma unroll
      for (uint32_t& word : chunk.words) word = faulty ? ~0u : ChunkT::kMasked;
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
