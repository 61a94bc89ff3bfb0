// A row of logits as its request sees it; selection/gpu/stream/row_source.cuh describes the
// members.
//
// Chunks keep their stored type, and show -inf for every token that is banned or listed. The listed
// ones are evaluated apart, in float32, so there is no limit to their number.
#pragma once

#include <limits>

#include "masking/trie_rules.h"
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
  static constexpr int kTieFlags = 16;

  __device__ static float as_value(T stored) { return to_float(stored); }

  __device__ float at(uint32_t position) const {
    const RowEdits& edits = EditMemory::get().edits;
    const float logit = to_float(base[position]);
    const uint32_t token = position - begin;
    return edits.hidden.has(token) | (edits.masked & !edits.allowed.has(token)) ? -kInfinity
                                                                                : logit;
  }

  template <int Packs = ChunkT::kPacks, bool kOnce = false>
  __device__ ChunkT load(uint32_t first) const {
    ChunkT chunk = Plain::template load<Packs, kOnce>(first);
    hide(chunk, hidden_bits<Packs>(first));
    return chunk;
  }

  // The two halves of that. The first only starts loads.

  template <int Packs>
  struct HiddenBits {
    Pack<uint32_t, Packs> hidden, allowed;
  };

  template <int Packs = ChunkT::kPacks>
  __device__ HiddenBits<Packs> hidden_bits(uint32_t first) const {
    const RowEdits& edits = EditMemory::get().edits;
    cuda::keep_loads_here();
    HiddenBits<Packs> bits{};
#pragma unroll
    for (uint32_t& allowed : bits.allowed.at) allowed = ~0u;
    if (edits.hidden.count > 0) bits.hidden = bits_of_packs<Packs>(edits.hidden, first);
    if (edits.masked) bits.allowed = bits_of_packs<Packs>(edits.allowed, first);
    return bits;
  }

  template <int Packs>
  __device__ static void hide(ChunkT& chunk, const HiddenBits<Packs>& bits) {
    if (!EditMemory::get().edits.any()) return;
#pragma unroll
    for (int p = 0; p < Packs; ++p) chunk.mask_pack(p, bits.hidden.at[p] | ~bits.allowed.at[p]);
  }

  __device__ static uint32_t edit_count() { return EditMemory::get().edits.listed.count; }

  __device__ static uint32_t own_edit_count() {
    const IndexRange own = own_entries();
    return max_of(own.size() + cuda::kWarpSize - 1, 0) / cuda::kWarpSize;
  }

  /// Most of a list is in order of token.
  __device__ uint32_t edits_start() const { return this->end / kSelectWarps * cuda::warp_id(); }

  __device__ static float best_edit() { return EditMemory::get().best[threadIdx.x]; }

  template <class Use>
  __device__ void scan_edits(const Use& use) const {
    EditMemory& memory = EditMemory::get();
    float best = -kInfinity, second = -kInfinity;
    uint32_t best_position = 0;
    evaluate([](const RowEdits::Entry&) { return true; },
             [&](float value, uint32_t position) {
               use(value);
               second = fmaxf(second, fminf(value, best));
               if (value > best) best_position = position;
               best = max_or_nan(best, value);
             });
    const uint32_t thread = cuda::computed_here(threadIdx.x);
    memory.best[thread] = best, memory.best_position[thread] = best_position;
    memory.second_best[thread] = cuda::round_upward<BFloat16>(second);
  }

  /// In place of that and `for_each_edit`; it also passes a NaN. No logit exceeds
  /// `upper_bound(position)`, so most need not be read.
  template <class UpperBound, class Sink>
  __device__ void for_each_edit_above(float least, const UpperBound& upper_bound,
                                      const Sink& sink) const {
    const RowEdits& edits = EditMemory::get().edits;
    // A grammar that allows fewer tokens than the top k gives no bound, but bans nearly all.
    const bool unbounded = edits.masked & (least == std::numeric_limits<float>::lowest());
    evaluate(
        [&](const RowEdits::Entry& entry) {
          const int32_t token = entry.count.token;
          return unbounded ? edits.allowed.has(token)
                           : edits.may_reach(entry, upper_bound(token + begin), least);
        },
        [&](float value, uint32_t position) {
          if (!(value < least)) sink(value, position);
        });
    cuda::warp_sync();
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
    const IndexRange own = own_entries();
    NGRAMOPS_NO_UNROLL
    for (int32_t i = own.begin; i < own.end; i += cuda::kWarpSize) {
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
    const IndexRange own = own_entries();
    NGRAMOPS_NO_UNROLL
    for (int32_t i = own.begin; i < own.end; i += cuda::kWarpSize) {
      const RowEdits::Entry entry = edits.entry(i);
      sink(edits.value(i, entry, unless_banned(entry.count.token)), entry.count.token);
    }
  }

  /// The warp reads the whole list, which only thousands of ties call for.
  __device__ uint32_t equal_edits(uint32_t span, float value) const {
    const RowEdits& edits = EditMemory::get().edits;
    uint32_t bits = 0;
    NGRAMOPS_NO_UNROLL
    for (int32_t first = 0; first < edits.listed.count; first += cuda::kWarpSize) {
      const int32_t i = min_of(first + cuda::lane_id(), edits.listed.count - 1);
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
  /// Each warp has a run of the list. This thread's entries are a warp's width apart.
  __device__ static IndexRange own_entries() {
    const int32_t count = edit_count(), blocks = cuda::cluster_size();
    const int32_t share = ((count - 1) >> lowest_bit(blocks * kSelectWarps)) + 1;
    const int32_t first = (cuda::warp_id() * blocks + cuda::cluster_rank()) * share;
    return {first + cuda::lane_id(), min_of(first + share, count)};
  }

  /// Calls `use(value, position)` for this thread's edits that are `wanted`. An entry, its logit
  /// and its value each wait for the one before, so several entries go together.
  template <class Wanted, class Use>
  __device__ void evaluate(const Wanted& wanted, const Use& use) const {
    edit_count() <= cuda::cluster_size() * kSelectThreads ? evaluate<1>(own_entries(), wanted, use)
                                                          : evaluate<4>(own_entries(), wanted, use);
  }

  template <int kAhead, class Wanted, class Use>
  __device__ void evaluate(IndexRange own, const Wanted& wanted, const Use& use) const {
    constexpr int kStep = cuda::kWarpSize;
    const RowEdits& edits = EditMemory::get().edits;
    NGRAMOPS_NO_UNROLL
    for (int32_t first = own.begin; first < own.end; first += kAhead * kStep) {
      RowEdits::Entry entries[kAhead];
      float logits[kAhead];
      uint32_t taken = 0;
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        entries[i] = edits.entry(min_of(first + i * kStep, own.end - 1));
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        taken |= ((first + i * kStep < own.end) & wanted(entries[i])) << i;
      if (taken == 0) continue;
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        logits[i] = unless_banned(taken >> i & 1 ? entries[i].count.token : 0);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (taken >> i & 1)
          use(edits.value(first + i * kStep, entries[i], logits[i]),
              entries[i].count.token + begin);
      }
    }
  }

  __device__ float unless_banned(int32_t token) const {
    const float logit = to_float(base[token + begin]);
    return EditMemory::get().edits.bans(token) ? -kInfinity : logit;
  }

  /// The low bits of each word are those of one pack. In an aligned row they lie in one byte.
  template <int Packs>
  __device__ Pack<uint32_t, Packs> bits_of_packs(const TokenBits plane, uint32_t first) const {
    constexpr uint32_t kStep = cuda::kWarpSize * ChunkT::kPerPack;
    Pack<uint32_t, Packs> bits;
    NGRAMOPS_ASSUME_GLOBAL(plane.words);
    if (begin == 0 && (first + (Packs - 1) * kStep) / 32 < plane.count) [[likely]] {
      const auto* bytes = reinterpret_cast<const uint8_t*>(plane.words) + first / 8;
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
