// This family's vectorised CPU loops.
#pragma once

#include "core/simd.h"
#include "embedding/gather_rules.h"
#include "embedding/hash_rules.h"

namespace ngramops::detail {

/// Tokens that are hashed together, each with room for the longest window.
inline constexpr int kTokenTile = 64;
using TileWindows = WindowGroup[kTokenTile][kMaxOrder / kGroup];

template <SimdLevel Level>
struct EmbeddingKernels {
  /// Writes `[count, columns]` ids: each is `hash.id` of its window, or -1 for kNoToken.
  static void hash_tile(const HashView& hash, const TileWindows& windows, int count, int32_t* ids);
  static void dequantize_row(const TableView& table, int64_t row, DType dtype, void* target);
};

}  // namespace ngramops::detail
