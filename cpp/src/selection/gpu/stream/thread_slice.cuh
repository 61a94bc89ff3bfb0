// The later passes over a thread's share of a row, which skip chunks by their maxima.
#pragma once

#include "selection/gpu/stream/slice_maxima.cuh"

namespace ngramops::detail {

/// Whole warps make each call that goes over chunks or edits.
template <class Source>
class ThreadSlice : public SliceMaxima<Source> {
  using Base = SliceMaxima<Source>;
  using Base::chunk_maxima_, Base::first_, Base::maxima_shift_, Base::stride_bits_;
  using Base::kFlagsTies, Base::saved, Base::tags;

 public:
  using Base::chunk_max, Base::codec, Base::first_of, Base::kEdited, Base::max_steps, Base::row,
      Base::steps;
  using typename Base::ChunkT, typename Base::Stored, typename Base::Value;

  __device__ ThreadSlice() {}

  /// Calls `body(first, all_equal, maximum)` for each chunk whose maximum may pass
  /// `wanted`. Lanes skip on their own, so a warp takes only as many turns as its busiest lane.
  template <class Wanted, class Body>
  __device__ void for_each_chunk(const Wanted& wanted, const Body& body) const {
    NGRAMOPS_NO_UNROLL
    for (uint32_t from = 0; from < max_steps(); from += kFlags)
      for_each_flagged(flag_steps(wanted, from), from, body);
  }

  /// Calls `sink(value, position)` for the elements that reach `least` and that no chunk shows.
  template <class Sink>
  __device__ void for_each_edit(float least, const Sink& sink) const {
    if constexpr (kEdited) {
      row.for_each_edit(least, sink);
      cuda::warp_sync();
    }
  }

  /// Loads the chunks that reach `least`. Each must have a maximum of its own: storing that again
  /// changes nothing, but keeps ptxas from dropping the load.
  __device__ void read_again(float least) const {
    for_each_chunk([&](float top) { return top >= least; },
                   [&](uint32_t first, bool all_equal, Value) {
                     if (!all_equal)
                       chunk_maxima_[(first >> stride_bits_) * kSelectThreads] =
                           row.load(first).max();
                   });
  }

  /// Calls `sink(value, position, count)` for the elements of either range. `count` is 1, or a
  /// whole chunk of equal values, which is not even loaded.
  template <class Sink>
  __device__ void visit(KeyRange a, KeyRange b, const Sink& sink) const {
    const auto takes_whole = [&](Value value, uint32_t first) {
      const KeyRange span = span_of(value, first);
      if (!a.covers(span) && !b.covers(span))
        return a.intersect(span).empty() && b.intersect(span).empty();
      sink(value, first, int{ChunkT::kSize});
      return true;
    };
    for_each_hit(codec.values(a), codec.values(b), takes_whole, [&](uint32_t position) {
      if (!row.contains(position)) return;
      const Value value = row.at(position);
      const SortKey sort_key = codec.encode(value, position);
      if (a.contains(sort_key) | b.contains(sort_key)) sink(value, position, 1);
    });
    for_each_edit(min_of(codec.values(a).low, codec.values(b).low), [&](Value value, uint32_t at) {
      const SortKey sort_key = codec.encode(value, at);
      if (a.contains(sort_key) | b.contains(sort_key)) sink(value, at, 1);
    });
  }

  /// Calls `sink(value, position)` for the elements of either range, whose bounds are exact as
  /// Value, and seldom for others.
  template <class Sink>
  __device__ void visit_values(ValueRange a, ValueRange b, const Sink& sink) const {
    const auto read = [&](uint32_t position) {
      const bool inside = row.contains(position);
      const Value value = row.at(inside ? position : row.begin);
      const bool in_b = !b.empty() && b.contains(to_float(value));
      // Only tags let many others through. Without the test, `sink` need not wait for the load.
      if (inside & (!Source::kTagged | a.contains(to_float(value)) | in_b)) sink(value, position);
    };
    for_each_hit(a, b, [](Value, uint32_t) { return false; }, read);
    for_each_edit(min_of(a.low, b.low), [&](Value value, uint32_t position) {
      if (a.contains(to_float(value)) | b.contains(to_float(value))) sink(value, position);
    });
  }

  /// Bit `i` says whether element `i` of the chunk at `first` equals `value`, which is a Value.
  __device__ uint32_t equal_in_chunk(uint32_t first, float value) const {
    if (!std::is_same_v<Value, Stored> && to_float(from_float<Stored>(value)) != value) return 0;
    return row.load(first).equal(value);
  }

  /// How many of this thread's elements rank before the one with that value and position.
  __device__ uint32_t count_before(float value, uint32_t position) const {
    const auto precedes = [&](float other, uint32_t at) {
      return (other > value) | ((other == value) & (at < position));
    };
    const float above = value_of_key<float>(key_of(value) - 1);
    const float least_tie = rounded_inward<Stored>({value, value}).low;
    const float least_above = rounded_inward<Stored>({above, above}).low;
    uint32_t count = 0;
    for_each_chunk([&](float top) { return top >= value; },
                   [&](uint32_t first, bool, Value) {
                     const ChunkT chunk = row.load(first);
                     const bool before = first + ChunkT::offset(ChunkT::kSize - 1) < position;
                     if (before | (first >= position)) [[likely]] {
                       count += chunk.count_at_least(before ? least_tie : least_above);
                       return;
                     }
#pragma unroll
                     for (int i = 0; i < ChunkT::kSize; ++i)
                       count += precedes(chunk[i], first + ChunkT::offset(i));
                   });
    for_each_edit(value, [&](Value other, uint32_t at) { count += precedes(to_float(other), at); });
    return count - (value == -kInfinity && first_ == 0 ? row.begin : 0);  // Padding is -inf too.
  }

  /// Of a chunk whose elements are all equal.
  __device__ KeyRange span_of(Value value, uint32_t position) const {
    const SortKey a = codec.encode(value, position),
                  b = codec.encode(value, position + ChunkT::offset(ChunkT::kSize - 1));
    return {min_of(a, b), max_of(a, b)};
  }

 private:
  static constexpr int kFlags = 32;
  /// A bit for each of kFlags steps `from` that one, which is set if its maximum passes `wanted`.
  template <class Wanted>
  __device__ uint32_t flag_steps(const Wanted& wanted, int from) const {
    uint32_t flagged = 0;
    NGRAMOPS_NO_UNROLL
    for (int i = min_of(steps() - from, int{kFlags}) - 1; i >= 0; --i)
      flagged = 2 * flagged + wanted(to_float(chunk_max(from + i)));
    return flagged;
  }

  /// As `for_each_chunk`, for the steps that `flag_steps` gave.
  ///
  /// ptxas 13.0 makes a loop that uses an atomic's result yield to other lanes, unless it is in a
  /// const member function. Without the vote here, those lanes would not wait for it again.
  template <class Body>
  __device__ void for_each_flagged(uint32_t flagged, int from, const Body& body) const {
    const uint32_t mixed = kFlagsTies ? saved().mixed[threadIdx.x] : ~0u;
    while (cuda::warp_any(flagged != 0)) {
      if (flagged == 0) continue;
      // The last to be read are likeliest to be cached.
      const int step = from + take_highest(flagged);
      body(first_of(step), !(mixed >> (step >> maxima_shift_) & 1),
           Source::as_value(chunk_max(step)));
    }
  }

  /// Calls `read(position)` for the elements of either range, and for some other positions, which
  /// may be outside the row. It skips a chunk of one value if `takes_whole(value, first)`.
  template <class TakesWhole, class Read>
  __device__ void for_each_hit(ValueRange a, ValueRange b, const TakesWhole& takes_whole,
                               const Read& read) const {
    const auto wanted = [&](float top) { return !(top < a.low) | (!b.empty() & !(top < b.low)); };
    const auto read_chunk = [&](uint32_t first, bool all_equal, Value top) {
      if (all_equal && takes_whole(top, first)) return;
      const ChunkT chunk = row.load(first);
      uint32_t hits = chunk.hits(a);
      if (!b.empty()) hits |= chunk.hits(b);
      while (hits != 0) read(first + ChunkT::offset(ChunkT::index_of_hit(take_highest(hits))));
    };
    if constexpr (Source::kTagged) {
      for_each_flagged(
          read_tag_matches(flag_steps(wanted, 0), TagFilter(a, b.empty() ? a : b), read), 0,
          read_chunk);
    } else {
      for_each_chunk(wanted, read_chunk);
    }
  }

  /// Calls `read(position)` for the elements of the `flagged` steps that pass the filter. Returns
  /// the steps where so many pass that it is better to read the chunk.
  template <class Read>
  __device__ uint32_t read_tag_matches(uint32_t flagged, const TagFilter& filter,
                                       const Read& read) const {
    constexpr int kMaxHits = 3;
    const ChunkTags* const mine = &tags(0);
    uint32_t matched = 0, crowded = 0;
    // All that passes is asked for first, so that the waits overlap.
    while (flagged != 0) {
      const int step = take_highest(flagged);
      const ChunkTags marks = filter.marks(mine[step * kSelectThreads]);
      const Stored* const first = row.base + first_of(step);
      const bool inside = row.contains_chunk(first_of(step));
#pragma unroll
      for (int p = 0; p < ChunkT::kPacks; ++p) {
        if ((marks.words[p] != 0) & inside) prefetch(first + ChunkT::offset(p * ChunkT::kPerPack));
      }
      if (marks.any()) matched |= 1u << step;
    }
    while (cuda::warp_any(matched != 0)) {
      if (matched == 0) continue;
      const int step = take_highest(matched);
      uint32_t hits = TagFilter::hits(filter.marks(mine[step * kSelectThreads]));
      if (__popc(hits) > kMaxHits) crowded |= 1u << step, hits = 0;
      while (hits != 0) read(first_of(step) + TagFilter::offset_of_hit(take_highest(hits)));
    }
    return crowded;
  }

  /// Clears that bit, and returns its index.
  __device__ static int take_highest(uint32_t& bits) {
    const int index = 31 - __clz(bits);
    bits ^= 1u << index;
    return index;
  }
};

}  // namespace ngramops::detail
