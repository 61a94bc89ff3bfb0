// What an n-gram id is.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

inline constexpr int kMaxOrder = 16;
inline constexpr int kMaxColumns = 256;

/// Windows and multipliers are padded to whole groups. Four `add` products cannot overflow.
inline constexpr int kGroup = 4;
using WindowGroup = Pack<int32_t, kGroup>;
using FactorGroup = Pack<uint64_t, kGroup>;

inline constexpr int32_t kStop = -1;      ///< For a token: `pad` from here back.
inline constexpr int32_t kNoToken = -2;   ///< At the start of a window: its ids are -1.
inline constexpr int32_t kBadToken = -3;  ///< The same, for a request with a bad value.

struct alignas(16) HashColumn {
  uint64_t reciprocal;  ///< floor((2^64 - 1) / modulus)
  uint32_t modulus;     ///< 0: every id is -1.
  int32_t offset;

  NGRAMOPS_HOST_DEVICE static HashColumn of(int64_t modulus, int64_t offset) {
    const auto divisor = static_cast<uint32_t>(max_of<int64_t>(modulus, 0));
    return {divisor ? ~uint64_t{0} / divisor : 0, divisor,
            divisor ? static_cast<int32_t>(offset) : -1};
  }

  NGRAMOPS_HOST_DEVICE uint32_t remainder(uint64_t value) const {
    // The quotient is at most one short, so what is left is below 2^32.
    const auto rest = static_cast<uint32_t>(value - high_product(value, reciprocal) * modulus);
    return modulus ? min_of(rest, rest - modulus) : 0;
  }
};

struct HashView {
  const HashColumn* columns = nullptr;
  const FactorGroup* factors = nullptr;  ///< `[column_count, groups()]`; 0 past a column's order.
  const uint32_t* stops = nullptr;       ///< Sorted: twice the token, plus 1 if only an EOS.
  const int32_t* token_map = nullptr;
  int64_t map_size = 0;  ///< 0: tokens map to themselves.
  int32_t stop_count = 0;
  int32_t column_count = 0;
  int32_t order = 1;  ///< The highest.
  int32_t pad = 0;
  bool use_xor = false;

  NGRAMOPS_HOST_DEVICE int groups() const { return (order + kGroup - 1) / kGroup; }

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

  /// Calls `body(hash)` with one that has the same `value_of`. The usual kind, with one stop and no
  /// map, comes as constants: they vectorise, and spare a GPU its branches.
  template <class Body>
  NGRAMOPS_HOST_DEVICE void with_token_rules(const Body& body) const {
    if (map_size != 0 || stop_count != 1) return body(*this);
    const uint32_t stop = *stops;
    body(HashView{.stops = &stop, .stop_count = 1});
  }

  NGRAMOPS_HOST_DEVICE int32_t id(int c, const WindowGroup* window) const {
    const HashColumn column = columns[c];
    uint64_t mixed = 0;
    NGRAMOPS_NO_UNROLL
    for (int g = 0;;) {
      const WindowGroup values = window[g];
      const FactorGroup own = factors[c * groups() + g];
      const auto product = [&](int j) { return static_cast<uint32_t>(values.at[j]) * own.at[j]; };
      mixed = use_xor ? mixed ^ product(0) ^ product(1) ^ product(2) ^ product(3)
                      : mixed + product(0) + product(1) + product(2) + product(3);
      if (++g == groups()) return static_cast<int32_t>(column.offset + column.remainder(mixed));
      if (!use_xor) mixed = column.remainder(mixed);
    }
  }
};

}  // namespace ngramops::detail
