// A row of logits as its request sees it; selection/gpu/stream/row_source.cuh describes the
// members.
//
// Chunks keep their stored type, and show -inf for every token that is banned or listed. The listed
// ones are evaluated apart, in float32, so there is no limit to their number.
#pragma once

#include "selection/gpu/stream/row_source.cuh"
#include "serving/edits.h"

namespace ngramops::detail {

/// The edits of the block's row. They must not change during a pass.
struct EditMemory {
  RowEdits edits;
  /// From the first pass, so that later ones seldom read a thread's edits again.
  float best[kSelectThreads];
  uint32_t best_position[kSelectThreads];
  BFloat16 second_best[kSelectThreads];  ///< Rounded up.

  __device__ static EditMemory& get() {
    NGRAMOPS_SHARED(EditMemory, memory);
    return memory;
  }
};

template <class T>
struct EditedRow : ContiguousRow<T> {
  using Plain = ContiguousRow<T>;
  using Value = float;
  using ChunkT = Chunk<T>;
  using Plain::base, Plain::begin;
  static constexpr bool kEdited = true;

  __device__ static float as_value(T stored) { return to_float(stored); }

  __device__ float at(uint32_t position) const {
    const RowEdits& edits = EditMemory::get().edits;
    const float logit = to_float(base[position]);
    const uint32_t token = position - begin;
    return edits.hidden.has(token) | (edits.masked & !edits.allowed.has(token)) ? -kInfinity
                                                                                : logit;
  }

  template <int Packs = ChunkT::kPacks>
  __device__ ChunkT load(uint32_t first) const {
    ChunkT chunk = Plain::template load<Packs>(first);
    const RowEdits& edits = EditMemory::get().edits;
    if (!edits.any()) return chunk;
    const Pack<uint32_t, Packs> hidden = bits_of_packs<Packs>(edits.hidden, first);
    Pack<uint32_t, Packs> allowed;
#pragma unroll
    for (uint32_t& bits : allowed.at) bits = ~0u;
    if (edits.masked) allowed = bits_of_packs<Packs>(edits.allowed, first);
#pragma unroll
    for (int p = 0; p < Packs; ++p) chunk.mask_pack(p, hidden.at[p] | ~allowed.at[p]);
    return chunk;
  }

  __device__ static uint32_t edit_count() { return EditMemory::get().edits.count; }

  __device__ static uint32_t own_edit_count() {
    return (edit_count() + threads() - 1 - thread()) >> lowest_bit(threads());
  }

  /// Each step's loads depend on the step before, so several entries take them together.
  template <class Use>
  __device__ float scan_edits(const Use& use) const {
    constexpr int kAhead = 6;
    EditMemory& memory = EditMemory::get();
    const RowEdits& edits = memory.edits;
    const int32_t count = edits.count;
    float best = -kInfinity, second = -kInfinity;
    uint32_t best_token = 0;
    NGRAMOPS_NO_UNROLL
    for (int32_t first = thread(); first < count; first += kAhead * threads()) {
      RowEdits::Entry entries[kAhead];
      float logits[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int32_t at = first + i * threads();
        entries[i] = edits.entry(at < count ? at : first);
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) logits[i] = unless_banned(entries[i].count.token);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * threads() >= count) break;
        const float value = edits.value(first + i * threads(), entries[i], logits[i]);
        use(value);
        second = fmaxf(second, fminf(value, best));
        if (value > best) best_token = entries[i].count.token;
        best = max_or_nan(best, value);
      }
    }
    memory.best[threadIdx.x] = best, memory.best_position[threadIdx.x] = best_token + begin;
    memory.second_best[threadIdx.x] = cuda::round_upward<BFloat16>(second);
    return best;
  }

  /// It skips -inf, which no search asks for.
  template <class Sink>
  __device__ void for_each_edit(float least, const Sink& sink) const {
    const EditMemory& memory = EditMemory::get();
    const auto reaches = [&](float value) { return (value > -kInfinity) & !(value < least); };
    float value = memory.best[threadIdx.x];
    if (!reaches(value)) [[likely]]
      return;
    uint32_t position = memory.best_position[threadIdx.x];
    const bool alone = !reaches(to_float(memory.second_best[threadIdx.x]));
    NGRAMOPS_NO_UNROLL
    for (int32_t i = thread(); i < memory.edits.count; i += threads()) {
      if (!alone) {
        const RowEdits::Entry entry = memory.edits.entry(i);
        value = memory.edits.value(i, entry, unless_banned(entry.count.token));
        position = entry.count.token + begin;
      }
      if (reaches(value)) sink(value, position);
      if (alone) break;
    }
  }

  template <class Sink>
  __device__ void read_edits(const Sink& sink) const {
    const RowEdits& edits = EditMemory::get().edits;
    NGRAMOPS_NO_UNROLL
    for (int32_t i = thread(); i < edits.count; i += threads()) {
      const RowEdits::Entry entry = edits.entry(i);
      sink(edits.value(i, entry, unless_banned(entry.count.token)), entry.count.token);
    }
  }

  /// The warp reads the whole list, which only thousands of ties call for.
  __device__ uint32_t equal_edits(uint32_t span, float value) const {
    const RowEdits& edits = EditMemory::get().edits;
    uint32_t bits = 0;
    NGRAMOPS_NO_UNROLL
    for (int32_t first = 0; first < edits.count; first += cuda::kWarpSize) {
      const int32_t i = min_of(first + cuda::lane_id(), edits.count - 1);
      const RowEdits::Entry entry = edits.entry(i);
      const uint32_t offset = entry.count.token + begin - span;
      const bool equal = offset < ChunkT::kWarpSpan &&
                         edits.value(i, entry, unless_banned(entry.count.token)) == value;
      for (uint32_t lanes = cuda::warp_ballot(equal); lanes != 0; lanes &= lanes - 1) {
        const uint32_t theirs = cuda::shuffle(offset, lowest_bit(lanes));
        const uint32_t pack = theirs / ChunkT::kPerPack;
        if (pack % cuda::kWarpSize == cuda::lane_id())
          bits |= 1u << (pack / cuda::kWarpSize * ChunkT::kPerPack + theirs % ChunkT::kPerPack);
      }
    }
    return bits;
  }

 private:
  __device__ static int32_t threads() { return cuda::cluster_size() * kSelectThreads; }
  __device__ static int32_t thread() { return cuda::cluster_rank() * kSelectThreads + threadIdx.x; }

  __device__ float unless_banned(int32_t token) const {
    const float logit = to_float(base[token + begin]);
    return EditMemory::get().edits.bans(token) ? -kInfinity : logit;
  }

  /// The low bits of each word are those of one pack. In an aligned row they lie in one byte.
  template <int Packs>
  __device__ Pack<uint32_t, Packs> bits_of_packs(const TokenBits plane, uint32_t first) const {
    constexpr uint32_t kStep = cuda::kWarpSize * ChunkT::kPerPack;
    Pack<uint32_t, Packs> bits;
    if (begin == 0 && (first + (Packs - 1) * kStep) / 32 < plane.count) [[likely]] {
      const auto* bytes = reinterpret_cast<const uint8_t*>(plane.words) + first / 8;
      NGRAMOPS_ASSUME_GLOBAL(bytes);
#pragma unroll
      for (int p = 0; p < Packs; ++p)
        bits.at[p] = bytes[p * kStep / 8] >> (ChunkT::kPerPack < 8 ? first % 8 : 0);
    } else {
#pragma unroll
      for (int p = 0; p < Packs; ++p) bits.at[p] = plane.from(first + p * kStep - begin);
    }
    return bits;
  }
};

}  // namespace ngramops::detail
