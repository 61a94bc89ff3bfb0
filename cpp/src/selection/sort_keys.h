// The order of a row's elements: larger values first, NaN last, equal values by position.
#pragma once

#include "core/floats.h"

namespace ngramops::detail {

/// An element's radix key, then its position. The least one is the best element's.
using SortKey = uint64_t;

inline constexpr SortKey kMaxSortKey = ~SortKey{0};

/// Inclusive. By default empty.
struct KeyRange {
  SortKey first = kMaxSortKey, last = 0;

  NGRAMOPS_HOST_DEVICE bool empty() const { return first > last; }
  NGRAMOPS_HOST_DEVICE bool contains(SortKey sort_key) const {
    return (sort_key >= first) & (sort_key <= last);
  }
  NGRAMOPS_HOST_DEVICE bool covers(KeyRange other) const {
    return (other.first >= first) & (other.last <= last);
  }
  NGRAMOPS_HOST_DEVICE KeyRange intersect(KeyRange other) const {
    return {max_of(first, other.first), min_of(last, other.last)};
  }
};

/// The radix key, which falls as the value grows. Both zeros have one key, and every NaN the last.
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

/// A sum and a radix key, which a GPU reduces behind the same barriers.
struct SumAndKey {
  uint64_t sum;
  uint32_t key;
};

/// Inclusive. By default empty.
struct ValueRange {
  float low = kInfinity, high = -kInfinity;

  NGRAMOPS_HOST_DEVICE bool empty() const { return low > high; }
  NGRAMOPS_HOST_DEVICE bool contains(float value) const { return (value >= low) & (value <= high); }
};

template <class T>
struct KeyCodec {
  int position_bits;
  uint32_t flip;

  /// For positions below `end`. Ties go to the lower position, or the higher if `prefers_last`.
  NGRAMOPS_HOST_DEVICE KeyCodec(uint32_t end, bool prefers_last)
      : position_bits(bit_width(end)), flip(prefers_last ? mask() : 0) {}

  KeyCodec() = default;

  NGRAMOPS_HOST_DEVICE uint32_t mask() const { return (1u << position_bits) - 1; }

  NGRAMOPS_HOST_DEVICE SortKey encode_key(uint32_t key, uint32_t position) const {
    return first_of_key(key) | (position ^ flip);
  }
  NGRAMOPS_HOST_DEVICE SortKey encode(T value, uint32_t position) const {
    return encode_key(key_of(value), position);
  }
  NGRAMOPS_HOST_DEVICE uint32_t position(SortKey sort_key) const {
    return (sort_key & mask()) ^ flip;
  }
  NGRAMOPS_HOST_DEVICE uint32_t key(SortKey sort_key) const {
    return static_cast<uint32_t>(sort_key >> position_bits);
  }
  NGRAMOPS_HOST_DEVICE float value(SortKey sort_key) const {
    return to_float(value_of_key<T>(key(sort_key)));
  }
  NGRAMOPS_HOST_DEVICE bool one_value(KeyRange range) const {
    return key(range.first) == key(range.last);
  }

  NGRAMOPS_HOST_DEVICE SortKey first_of_key(uint32_t key) const {
    return SortKey{key} << position_bits;
  }
  NGRAMOPS_HOST_DEVICE SortKey last_of_key(uint32_t key) const {
    return first_of_key(key) | mask();
  }

  /// The bits to compare. Top-k by position flips positions, so they too sort ascending.
  NGRAMOPS_HOST_DEVICE SortKey sorted_bits(bool by_position) const {
    return by_position ? mask() : kMaxSortKey;
  }

  /// The sort keys of the element value that is nearest to `value`.
  NGRAMOPS_HOST_DEVICE SortKey first_with(float value) const {
    return first_of_key(key_of(from_float<T>(value)));
  }
  NGRAMOPS_HOST_DEVICE SortKey last_with(float value) const { return first_with(value) | mask(); }
  NGRAMOPS_HOST_DEVICE SortKey last_above(float value) const { return first_with(value) - 1; }

  NGRAMOPS_HOST_DEVICE SortKey last_at_least(double bound) const {
    const SortKey nearest = first_with(static_cast<float>(bound));
    return value(nearest) >= bound ? nearest | mask() : nearest - 1;
  }

  NGRAMOPS_HOST_DEVICE KeyRange covering(ValueRange values) const {
    return {first_with(values.high), last_with(values.low)};
  }

  NGRAMOPS_HOST_DEVICE ValueRange values(KeyRange range) const {
    if (range.empty()) return {};
    return {value(range.last), value(range.first)};
  }
};

}  // namespace ngramops::detail
