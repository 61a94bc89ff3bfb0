// A thread's share of a row. The first pass notes the maximum of each of its chunks, or of each
// few, so that later passes read only the chunks that can matter.
#pragma once

#include "core/cuda/launch.cuh"
#include "selection/chunks.cuh"

namespace ngramops::detail {

/// Only a `Strided` row may have a step other than 1.
template <class T, bool Strided = false>
class BlockSlice {
 public:
  using Element = T;
  using Part = Chunk<T>;

  /// For one thread. The notes go at that offset in dynamic shared memory.
  __device__ static void describe(const ChunkedRow<T>& row, bool prefers_last, int note_shift,
                                  int notes_offset) {
    saved().shape = {row.base,   row.step,    row.begin, row.end, {row.end, prefers_last},
                     note_shift, notes_offset};
  }

  /// Read anew from shared memory by each phase, so that nothing stays in registers between them.
  /// Neighbouring chunks go to different blocks, so that each sees a like sample of the row.
  __device__ BlockSlice()
      : row(saved().shape.begin, saved().shape.end, saved().shape.base,
            Strided ? saved().shape.step : 1),
        ranking(saved().shape.ranking),
        first_((cuda::warp_id() * cuda::cluster_size() + cuda::cluster_rank()) * Part::kWarpSpan +
               cuda::lane_id() * Part::kPerPack),
        stride_bits_(lowest_bit(cuda::cluster_size() * kSelectThreads * Part::kSize)),
        note_shift_(saved().shape.note_shift),
        notes_(reinterpret_cast<T*>(cuda::dynamic_shared<char>() + saved().shape.notes_offset) +
               threadIdx.x) {}

  const ChunkedRow<T> row;
  const Ranking<T> ranking;

  __device__ int steps() const {
    return first_ < row.end ? ((row.end - 1 - first_) >> stride_bits_) + 1 : 0;
  }
  /// No thread of the cluster has more steps.
  __device__ uint32_t most_steps() const { return (row.end >> stride_bits_) + 1; }
  __device__ uint32_t first_of(int step) const { return first_ + (step << stride_bits_); }

  /// The maximum of at least that step's chunk.
  __device__ T noted(int step) const { return notes_[(step >> note_shift_) * kSelectThreads]; }

  /// The first pass, from the first step's chunk on. Calls `body(chunk, uniform)`, and returns the
  /// maximum.
  /// A `Roomy` block has too few warps to hide its loads, and the registers to keep one ahead.
  template <bool Roomy, class Body>
  __device__ T scan(Part next, const Body& body) const {
    uint32_t mixed = 0;
    T best = negative_infinity<T>();
    NGRAMOPS_NO_UNROLL
    for (int step = 0; step < steps(); ++step) {
      if (!Roomy && step > 0) next = row.load(first_of(step));
      const Part chunk = next;
      if (Roomy && step + 1 < steps()) {
        next = row.load(first_of(step + 1));
        row.prefetch(first_of(step + 2));
      }
      T top = chunk.max();
      bool uniform = chunk.uniform() && row.holds_chunk(first_of(step));
      body(chunk, uniform);
      const int note = step >> note_shift_;
      if (step != note << note_shift_) {
        uniform &= key_of(noted(step)) == key_of(top);
        top = max_or_nan(top, noted(step));
      }
      notes_[note * kSelectThreads] = top;
      mixed |= uint32_t{!uniform} << note;
      best = max_or_nan(best, top);
    }
    saved().mixed[threadIdx.x] = mixed;
    return best;
  }

  /// The high 16 bits of the key of this thread's `n`th best note; all ones if it has fewer.
  __device__ uint32_t nth_note(int n) const {
    if (n > notes()) return 0xffff;
    uint32_t from = 0;
    for (int i = 0; i < n; ++i) {
      uint32_t least = ~0u;
      for (int note = 0; note < notes(); ++note) {
        const uint32_t tag =
            key_of(notes_[note * kSelectThreads]) >> (8 * sizeof(T) - 16) << 8 | note;
        if (tag >= from) least = min_of(least, tag);
      }
      from = least + 1;
    }
    return (from - 1) >> 8;
  }

  /// Calls `body(first, uniform, maximum)` for each chunk whose maximum may pass `wanted`. Lanes
  /// skip on their own, so a warp takes only as many turns as its busiest lane.
  template <class Wanted, class Body>
  __device__ void for_each_chunk(const Wanted& wanted, const Body& body) const {
    uint32_t flagged = 0;
    NGRAMOPS_NO_UNROLL
    for (int note = 0; note < notes(); ++note) {
      if (wanted(to_float(notes_[note * kSelectThreads]))) flagged |= 1u << note;
    }
    while (flagged != 0) {
      const int note = 31 - __clz(flagged);  // The last to be read are the likeliest to be cached.
      flagged ^= 1u << note;
      NGRAMOPS_NO_UNROLL
      for (int step = note << note_shift_; step < min_of((note + 1) << note_shift_, steps());
           ++step) {
        body(first_of(step), !(saved().mixed[threadIdx.x] >> note & 1), noted(step));
      }
    }
  }

  /// Calls `sink(value, position, count)` for the elements of either range. `count` is 1, or a
  /// whole chunk of equal values, which is not even loaded.
  template <class Sink>
  __device__ void visit(RankRange a, RankRange b, const Sink& sink) const {
    const ValueRange values_a = ranking.values(a), values_b = ranking.values(b);
    const auto wanted = [&](float top) { return !(top < values_a.low) | !(top < values_b.low); };
    for_each_chunk(wanted, [&](uint32_t first, bool uniform, T top) {
      if (uniform) {
        const RankRange span = span_of(top, first);
        if (a.covers(span) || b.covers(span)) return sink(top, first, int{Part::kSize});
        if (a.within(span).empty() && b.within(span).empty()) return;
      }
      const Part chunk = row.load(first);
      uint32_t hits = chunk.hits(values_a);
      if (!b.empty()) hits |= chunk.hits(values_b);
      for (; hits != 0; hits &= hits - 1) {
        const uint32_t position = first + Part::offset(Part::index_of_hit(lowest_bit(hits)));
        if (!row.holds(position)) continue;
        const T value = row.at(position);
        const Rank rank = ranking.of(value, position);
        if (a.holds(rank) || b.holds(rank)) sink(value, position, 1);
      }
    });
  }

  /// Of a uniform chunk.
  __device__ RankRange span_of(T value, uint32_t position) const {
    const Rank a = ranking.of(value, position),
               b = ranking.of(value, position + Part::offset(Part::kSize - 1));
    return {min_of(a, b), max_of(a, b)};
  }

 private:
  struct Saved {
    struct {
      const T* base;
      int64_t step;
      uint32_t begin, end;
      Ranking<T> ranking;
      int note_shift, notes_offset;
    } shape;
    uint32_t mixed[kSelectThreads];  ///< A bit for each note whose elements are not all equal.
  };

  __device__ static Saved& saved() {
    __shared__ Saved memory;
    return memory;
  }
  __device__ int notes() const { return (steps() + (1 << note_shift_) - 1) >> note_shift_; }

  const uint32_t first_;
  const int stride_bits_, note_shift_;
  T* const notes_;
};

}  // namespace ngramops::detail
