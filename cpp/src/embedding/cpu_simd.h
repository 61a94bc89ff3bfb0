// This family's vectorised CPU loops.
#pragma once

#include "core/simd.h"
#include "embedding/gather_rules.h"

namespace ngramops::detail {

template <SimdLevel Level>
struct EmbeddingKernels {
  static void dequantize_row(const TableView& table, int64_t row, DType dtype, void* target);
};

}  // namespace ngramops::detail
