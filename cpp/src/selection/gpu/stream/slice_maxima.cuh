// A thread's share of a row, and the first pass over it. That pass keeps the maximum of each of its
// chunks, or of each few, so that later passes read only the chunks that can matter.
#pragma once

#include "core/gpu/launch.cuh"
#include "selection/gpu/stream/chunk_tags.cuh"
#include "selection/gpu/stream/row_source.cuh"

namespace ngramops::detail {

/// A rider does more with the first pass's chunks. `load(first)` is called beside each chunk's own
/// loads, and `use(chunk, loaded, step)` once they have come.
struct NoRider {
  struct Loaded {};
  __device__ Loaded load(uint32_t) const { return {}; }
  template <class ChunkT>
  __device__ void use(const ChunkT&, Loaded, int) const {}
};

template <class Source>
class SliceMaxima {
 public:
  using Stored = typename Source::Stored;
  using Value = typename Source::Value;
  using ChunkT = Chunk<Stored>;
  static constexpr bool kEdited = Source::kEdited;

  static constexpr int static_bytes() { return sizeof(Saved); }

  /// For one thread. The chunk maxima go at that offset in dynamic shared memory, and then the
  /// tags.
  __device__ static void init(const Source& row, bool prefers_last, const SliceGrid& grid,
                              int maxima_offset) {
    saved().shape = {row,
                     {row.end, prefers_last},
                     grid.maxima_shift,
                     maxima_offset,
                     maxima_offset + grid.maxima * kSelectThreads * int{sizeof(Stored)}};
  }

  /// Read anew from shared memory by each phase, so that nothing stays in registers between them.
  /// Neighbouring chunks go to different blocks, so that each sees a like sample of the row.
  __device__ SliceMaxima()
      : row(saved().shape.row),
        codec(saved().shape.codec),
        first_((cuda::warp_id() * cuda::cluster_size() + cuda::cluster_rank()) * ChunkT::kWarpSpan +
               cuda::lane_id() * ChunkT::kPerPack),
        stride_bits_(lowest_bit(cuda::cluster_size() * kSelectThreads * ChunkT::kSize)),
        maxima_shift_(saved().shape.maxima_shift),
        chunk_maxima_(
            reinterpret_cast<Stored*>(cuda::dynamic_shared<char>() + saved().shape.maxima_offset) +
            threadIdx.x) {
    NGRAMOPS_ASSUME_GLOBAL(row.base);
  }

  const Source row;
  const KeyCodec<Value> codec;

  __device__ int steps() const {
    return first_ < row.end ? ((row.end - 1 - first_) >> stride_bits_) + 1 : 0;
  }
  /// No thread of the cluster has more steps.
  __device__ uint32_t max_steps() const { return (row.end >> stride_bits_) + 1; }
  __device__ uint32_t first_of(int step) const { return first_ + (step << stride_bits_); }

  __device__ int step_of(uint32_t position) const { return position >> stride_bits_; }

  /// The maximum of at least that step's chunk.
  __device__ Stored chunk_max(int step) const {
    return chunk_maxima_[(step >> maxima_shift_) * kSelectThreads];
  }

  /// Whether all its elements have the bits of that maximum.
  __device__ bool is_uniform(int step) const {
    return kFlagsTies && !(saved().mixed[threadIdx.x] >> (step >> maxima_shift_) & 1);
  }

  /// The maximum around any position of the row. It may be another block's.
  __device__ Stored maximum_around(uint32_t position) const {
    const uint32_t span = position / ChunkT::kWarpSpan, blocks = cuda::cluster_size();
    const uint32_t warp = (span >> lowest_bit(blocks)) % kSelectWarps;
    const uint32_t thread = warp * cuda::kWarpSize + position / ChunkT::kPerPack % cuda::kWarpSize;
    const uint32_t slot = position >> stride_bits_ >> maxima_shift_;
    Stored& own = (chunk_maxima_ - threadIdx.x)[slot * kSelectThreads + thread];
    return cuda::map_to_block(span & (blocks - 1), own);
  }

  /// Of all this thread's chunks.
  __device__ Value maximum() const {
    Stored best = negative_infinity<Stored>();
    for (int slot = 0; slot < maxima(); ++slot)
      best = max_or_nan(best, chunk_maxima_[slot * kSelectThreads]);
    return Source::as_value(best);
  }

  struct Scanned {
    Stored best = negative_infinity<Stored>();
    uint32_t mixed = 0;
  };

  template <class Extra>
  struct Loaded {
    ChunkT chunk;
    Extra extra;
  };

  template <bool kOnce = false, class Rider>
  __device__ auto load_step(int step, const Rider& rider) const {
    const auto extra = rider.load(first_of(step));
    return Loaded<std::decay_t<decltype(extra)>>{
        row.template load<ChunkT::kPacks, kOnce>(first_of(step)), extra};
  }

  /// The first pass over the steps from `begin` to `end`. Calls `body(chunk, all_equal)`. A block
  /// that is alone on its multiprocessor has too few warps to hide its loads, and the registers to
  /// keep one ahead, so `next` is its first step. Otherwise `next` is used only as step 0.
  template <bool kOneBlockPerSm, class Extra, class Rider, class Body>
  __device__ void scan(int begin, int end, Loaded<Extra> next, Scanned& scanned, Rider& rider,
                       const Body& body) const {
    NGRAMOPS_NO_UNROLL
    for (int step = begin; step < end; ++step) {
      if (!kOneBlockPerSm && step > 0) next = load_step<Source::kReadOnce>(step, rider);
      const Loaded<Extra> now = next;
      if (kOneBlockPerSm && step + 1 < end) {
        next = load_step(step + 1, rider);
        if (step + 2 < steps()) row.prefetch(first_of(step + 2));
      }
      rider.use(now.chunk, now.extra, step);
      record(now.chunk, step, scanned, body);
    }
  }

  /// One step of `scan`.
  template <class Body>
  __device__ void record(const ChunkT& chunk, int step, Scanned& scanned, const Body& body) const {
    Stored top = chunk.max();
    bool all_equal = chunk.all_equal() && row.contains_chunk(first_of(step));
    if constexpr (Source::kTagged) tags(step) = ChunkTags::of(chunk);
    body(chunk, all_equal);
    const int slot = step >> maxima_shift_;
    if (step != slot << maxima_shift_) {
      all_equal &= bit_cast<BitsOf<Stored>>(chunk_max(step)) == bit_cast<BitsOf<Stored>>(top);
      top = max_or_nan(top, chunk_max(step));
    }
    chunk_maxima_[slot * kSelectThreads] = top;
    scanned.mixed |= uint32_t{!all_equal} << slot;
    scanned.best = max_or_nan(scanned.best, top);
  }

  /// Ends the first pass, and returns the maximum. It is apart so that several loops can share it,
  /// and hoist nothing.
  __device__ static Value end_scan(Scanned scanned) {
    if constexpr (kFlagsTies) saved().mixed[threadIdx.x] = scanned.mixed;
    return Source::as_value(scanned.best);
  }

  /// The high 16 bits of the key of this thread's `n`th best chunk maximum; all ones if it has
  /// fewer.
  __device__ uint32_t nth_best_maximum(int n) const {
    if (n > maxima()) return 0xffff;
    uint32_t from = 0;
    for (int i = 0; i < n; ++i) {
      uint32_t least = ~0u;
      for (int slot = 0; slot < maxima(); ++slot) {
        const uint32_t tag = key_of(Source::as_value(chunk_maxima_[slot * kSelectThreads])) >>
                                 (8 * sizeof(Value) - 16) << 8 |
                             slot;
        if (tag >= from) least = min_of(least, tag);
      }
      from = least + 1;
    }
    return (from - 1) >> 8;
  }

 protected:
  static constexpr bool kFlagsTies = Source::kTieFlags > 0;

  struct Saved {
    struct {
      Source row;
      KeyCodec<Value> codec;
      int maxima_shift, maxima_offset, tags_offset;
    } shape;
    /// A bit for each maximum whose elements differ.
    std::conditional_t<(Source::kTieFlags > 16), uint32_t, uint16_t>
        mixed[kFlagsTies ? kSelectThreads : 1];
  };

  __device__ static Saved& saved() {
    NGRAMOPS_SHARED(Saved, memory);
    return memory;
  }
  __device__ int maxima() const { return (steps() + (1 << maxima_shift_) - 1) >> maxima_shift_; }
  __device__ static ChunkTags& tags(int step) {
    char* const all = cuda::dynamic_shared<char>() + saved().shape.tags_offset;
    return reinterpret_cast<ChunkTags*>(all)[step * kSelectThreads + threadIdx.x];
  }

  const uint32_t first_;
  const int stride_bits_, maxima_shift_;
  Stored* const chunk_maxima_;
};

}  // namespace ngramops::detail
