// The order of a row's elements: larger values first, NaN last, equal values by position.
#pragma once

#include "core/floats.h"

namespace ngramops::detail {

/// An element's key, then its position. The least rank is the best element.
using Rank = uint64_t;

inline constexpr Rank kLastRank = ~Rank{0};

/// Inclusive. By default empty.
struct RankRange {
  Rank first = kLastRank, last = 0;

  NGRAMOPS_HOST_DEVICE bool empty() const { return first > last; }
  NGRAMOPS_HOST_DEVICE bool holds(Rank rank) const { return (rank >= first) & (rank <= last); }
  NGRAMOPS_HOST_DEVICE bool covers(RankRange other) const {
    return (other.first >= first) & (other.last <= last);
  }
  NGRAMOPS_HOST_DEVICE RankRange within(RankRange other) const {
    return {max_of(first, other.first), min_of(last, other.last)};
  }
};

/// Falls as the value grows. Both zeros have one key, and every NaN the last.
template <class T>
NGRAMOPS_HOST_DEVICE uint32_t key_of(T value) {
  constexpr uint32_t kMagnitude = kSignBit<T> - 1;
  const uint32_t bits = bit_cast<BitsOf<T>>(value);
  const uint32_t key = bits > kSignBit<T> ? bits : ~bits & kMagnitude;
  return (bits & kMagnitude) > kInfinityBits<T> ? kSignBit<T> | kMagnitude : key;
}

/// As `key_of`, but a NaN comes first, so that a minimum finds it. `value_of_key` undoes it.
template <class T>
NGRAMOPS_HOST_DEVICE uint32_t key_or_nan(T value) {
  return to_float(value) != to_float(value) ? 0 : key_of(value);
}

/// Keys beyond those of the infinities give NaN.
template <class T>
NGRAMOPS_HOST_DEVICE T value_of_key(uint32_t key) {
  return from_bits<T>(key & kSignBit<T> ? key : key ^ (kSignBit<T> - 1));
}

/// Inclusive. By default empty.
struct ValueRange {
  float low = kInfinity, high = -kInfinity;

  NGRAMOPS_HOST_DEVICE bool empty() const { return low > high; }
  NGRAMOPS_HOST_DEVICE bool holds(float value) const { return (value >= low) & (value <= high); }
};

template <class T>
struct Ranking {
  int position_bits;
  uint32_t flip;

  /// For positions below `end`. Ties go to the lower position, or the higher if `prefers_last`.
  NGRAMOPS_HOST_DEVICE Ranking(uint32_t end, bool prefers_last)
      : position_bits(bit_width(end)), flip(prefers_last ? mask() : 0) {}

  Ranking() = default;

  NGRAMOPS_HOST_DEVICE uint32_t mask() const { return (1u << position_bits) - 1; }

  NGRAMOPS_HOST_DEVICE Rank of_key(uint32_t key, uint32_t position) const {
    return first_of_key(key) | (position ^ flip);
  }
  NGRAMOPS_HOST_DEVICE Rank of(T value, uint32_t position) const {
    return of_key(key_of(value), position);
  }
  NGRAMOPS_HOST_DEVICE uint32_t position(Rank rank) const { return (rank & mask()) ^ flip; }
  NGRAMOPS_HOST_DEVICE uint32_t key(Rank rank) const {
    return static_cast<uint32_t>(rank >> position_bits);
  }
  NGRAMOPS_HOST_DEVICE float value(Rank rank) const { return to_float(value_of_key<T>(key(rank))); }
  NGRAMOPS_HOST_DEVICE bool one_value(RankRange range) const {
    return key(range.first) == key(range.last);
  }

  NGRAMOPS_HOST_DEVICE Rank first_of_key(uint32_t key) const { return Rank{key} << position_bits; }
  NGRAMOPS_HOST_DEVICE Rank last_of_key(uint32_t key) const { return first_of_key(key) | mask(); }

  /// The bits of a rank to sort by. Top-k by position flips positions, so they too sort ascending.
  NGRAMOPS_HOST_DEVICE Rank sorted_bits(bool by_position) const {
    return by_position ? mask() : kLastRank;
  }

  /// The ranks of the element value that is nearest to `value`.
  NGRAMOPS_HOST_DEVICE Rank first_with(float value) const {
    return first_of_key(key_of(from_float<T>(value)));
  }
  NGRAMOPS_HOST_DEVICE Rank last_with(float value) const { return first_with(value) | mask(); }
  NGRAMOPS_HOST_DEVICE Rank last_above(float value) const { return first_with(value) - 1; }

  NGRAMOPS_HOST_DEVICE Rank last_at_least(double bound) const {
    const Rank nearest = first_with(static_cast<float>(bound));
    return value(nearest) >= bound ? nearest | mask() : nearest - 1;
  }

  NGRAMOPS_HOST_DEVICE RankRange covering(ValueRange values) const {
    return {first_with(values.high), last_with(values.low)};
  }

  NGRAMOPS_HOST_DEVICE ValueRange values(RankRange range) const {
    if (range.empty()) return {};
    return {value(range.last), value(range.first)};
  }
};

}  // namespace ngramops::detail
