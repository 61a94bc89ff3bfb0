// This family's vectorised CPU loops.
#pragma once

#include "core/simd.h"
#include "embedding/gather_rules.h"
#include "embedding/hash_rules.h"

namespace ngramops::detail {

/// Tokens that are hashed together.
inline constexpr int kTokenTile = 64;

/// At `[back][t]`, `HashView::value_of` the token `back` places before token `t`. A token with no
/// ids has kNoToken at `[0][t]`.
using TileWindows = int32_t[kMaxOrder][kTokenTile];

/// `HashColumn::remainder` from 32-bit products, which vector units have. Each half of the value is
/// reduced with a quotient that is at most one short.
struct HalvesRemainder {
  static HalvesRemainder of(const HashColumn& column) {
    const uint32_t weight = column.remainder(uint64_t{1} << 32);
    const uint64_t scaled = uint64_t{weight} << 32;
    uint64_t quotient = high_product(scaled, column.reciprocal);
    if (scaled - quotient * column.modulus >= column.modulus) ++quotient;
    return {column.modulus, weight, static_cast<uint32_t>(quotient),
            static_cast<uint32_t>(column.reciprocal >> 32)};
  }

  [[gnu::always_inline]] uint32_t operator()(uint32_t high, uint32_t low) const {
    return settle(settle(high * high_weight - top_half(high, high_reciprocal) * modulus) +
                  settle(low - top_half(low, low_reciprocal) * modulus));
  }

  [[gnu::always_inline]] static uint32_t top_half(uint32_t a, uint32_t b) {
    return static_cast<uint32_t>(uint64_t{a} * b >> 32);
  }
  [[gnu::always_inline]] uint32_t settle(uint32_t rest) const {
    return min_of(rest, rest - modulus);
  }

  uint32_t modulus, high_weight, high_reciprocal, low_reciprocal;
};

template <SimdLevel Level>
struct EmbeddingKernels {
  /// Writes `[count, columns]` ids, given each column's remainder.
  static void hash_tile(const HashView& hash, const HalvesRemainder* remainders,
                        const TileWindows& windows, int count, int32_t* ids);
  static void dequantize_row(const TableView& table, int64_t row, DType dtype, void* target);
};

}  // namespace ngramops::detail
