// This family's vectorised CPU loops.
#pragma once

#include "core/cpu/simd.h"
#include "embedding/gather_rules.h"
#include "embedding/hash_rules.h"

namespace ngramops::detail {

/// Tokens that are hashed together.
inline constexpr int kTokenTile = 64;

/// At `[back][t]`, `HashView::value_of` the token `back` places before token `t`. A token with no
/// ids has kNoToken at `[0][t]`.
using TileWindows = int32_t[kMaxOrder][kTokenTile];

template <SimdLevel Level>
struct EmbeddingKernels {
  /// Writes `[count, columns]` ids.
  static void hash_tile(const HashView& hash, const TileWindows& windows, int count, int32_t* ids);
  static void dequantize_row(const TableView& table, int64_t row, DType dtype, void* target);
};

}  // namespace ngramops::detail
