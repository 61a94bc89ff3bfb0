// The drafts that lead to a row, when it is sampled before its slot has recorded them.
#pragma once

#include "core/gpu/block_team.cuh"
#include "selection/gpu/search/candidate_list.cuh"
#include "serving/gpu/edited_row.cuh"

namespace ngramops::detail {

/// Lives in shared memory. Their penalties must only lower logits. A list of the row's best
/// `top_k + count` tokens then still holds the top k once it has been penalised.
struct PendingTokens {
  static constexpr int kCapacity = 16;

  int32_t count;
  int32_t tokens[kCapacity];
  int32_t entries[kCapacity];  ///< Among the listed tokens. They start as -1.

  __device__ static PendingTokens& get() {
    NGRAMOPS_SHARED(PendingTokens, memory);
    return memory;
  }

  /// For every thread of the cluster. Each block changes its own list. Returns false if a token
  /// drops out.
  template <class Slice>
  __device__ bool penalize(KeyList list) {
    const Slice slice;
    SortKey* const own = const_cast<SortKey*>(list.sort_keys) + threadIdx.x;
    const uint32_t position = threadIdx.x < list.size ? slice.codec.position(*own) : slice.row.end;
    const uint32_t places = places_of(position - slice.row.begin);
    if (!cuda::BlockTeam::any(places != 0)) return true;

    const RowEdits& edits = EditMemory::get().edits;
    edits.listed.for_each<cuda::BlockTeam>([&](int32_t i, TokenCount entry) {
      if (const uint32_t found = places_of(entry.token)) entries[lowest_bit(found)] = i;
    });
    __syncthreads();
    float value = 0;
    if (places != 0) {
      const int32_t i = entries[lowest_bit(places)];
      RowEdits::Entry entry = i < 0 ? RowEdits::Entry{} : edits.entry(i);
      entry.count.tally += count_bits(places) * TokenCount::kOneOutput;
      value = edits.value(i, entry, to_float(slice.row.base[position]));
      *own = slice.codec.encode(value, position);
    }
    cuda::cluster_sync();  // No block reads the slot any more.
    return !cuda::BlockTeam::any(!(value > -kInfinity));
  }

 private:
  /// A bit for each of `tokens` that is that one.
  __device__ uint32_t places_of(int32_t token) const {
    uint32_t places = 0;
    NGRAMOPS_NO_UNROLL
    for (int i = 0; i < count; ++i) places |= uint32_t{tokens[i] == token} << i;
    return places;
  }
};

}  // namespace ngramops::detail
