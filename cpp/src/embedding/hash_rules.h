// What an n-gram id is.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

inline constexpr int kMaxOrder = 16;
inline constexpr int kMaxColumns = 256;

/// Marks in a window of mapped tokens: `pad` from here back; no ids for this token.
inline constexpr int32_t kStop = -1;
inline constexpr int32_t kNoToken = -2;

struct HashColumn {
  uint64_t reciprocal;  ///< floor((2^64 - 1) / modulus)
  uint32_t modulus;     ///< 0: every id is -1.
  int32_t offset;
  int32_t order;
  int32_t repeats_mix;  ///< Its value before the modulus is the previous column's.
};

NGRAMOPS_HOST_DEVICE HashColumn make_column(int order, int64_t modulus, int64_t offset) {
  const auto divisor = static_cast<uint32_t>(max_of<int64_t>(modulus, 0));
  return {divisor ? ~uint64_t{0} / divisor : 0, divisor, static_cast<int32_t>(offset), order, 0};
}

struct HashView {
  const HashColumn* columns = nullptr;
  const uint64_t* multipliers = nullptr;  ///< `[column_count, order]`
  const uint32_t* stops = nullptr;        ///< Sorted: twice the token, plus 1 if only an EOS.
  const int32_t* token_map = nullptr;
  int64_t map_size = 0;  ///< 0: tokens map to themselves.
  int32_t stop_count = 0;
  int32_t column_count = 0;
  int32_t order = 1;  ///< The highest.
  int32_t pad = 0;
  bool use_xor = false;

  /// The value that `token` contributes from `back` places back, or kStop.
  NGRAMOPS_HOST_DEVICE int32_t value_of(int32_t token, int back) const {
    if (token < 0 || (map_size > 0 && token >= map_size)) return kStop;
    const int32_t value = map_size > 0 ? token_map[token] : token;
    if (stop_count == 0) return value;
    const uint32_t wanted = 2u * token;
    const uint32_t* stop = stops;
    for (int32_t left = stop_count; left > 1; left -= left / 2) {
      stop += stop[left / 2 - 1] < wanted ? left / 2 : 0;
    }
    return *stop - wanted <= (back > 0 ? 1u : 0u) ? kStop : value;
  }

  /// Column `c`'s value before the modulus, from a window of `value_of` results.
  NGRAMOPS_HOST_DEVICE uint64_t mix(int c, const int32_t* window) const {
    const HashColumn& column = columns[c];
    const uint64_t* factors = multipliers + c * order;
    uint64_t mixed = 0;
    bool stopped = false;
    NGRAMOPS_NO_UNROLL
    for (int j = 0; j < column.order; ++j) {
      stopped |= window[j] < 0;
      const uint64_t product = static_cast<uint32_t>(stopped ? pad : window[j]) * factors[j];
      if (use_xor) {
        mixed ^= product;
        continue;
      }
      // Products are below 2^62. Taking off a multiple of the modulus keeps the sum from wrapping.
      mixed += product;
      if (mixed >> 63) mixed -= uint64_t{column.modulus} << (63 - bit_width(column.modulus));
    }
    return mixed;
  }

  NGRAMOPS_HOST_DEVICE int32_t reduce(int c, uint64_t mixed) const {
    const HashColumn& column = columns[c];
    // The quotient is at most one short, so the remainder is below 2^32.
    const auto rest =
        static_cast<uint32_t>(mixed - high_product(mixed, column.reciprocal) * column.modulus);
    const uint32_t id = column.offset + min_of(rest, rest - column.modulus);
    return column.modulus ? static_cast<int32_t>(id) : -1;
  }
};

}  // namespace ngramops::detail
