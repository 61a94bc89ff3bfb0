// What an embedding row is.
#pragma once

#include "core/checks/faults.h"
#include "core/convert.h"
#include "core/views.h"

namespace ngramops::detail {

using ConvertibleWeights = TypeList<float, Float16, BFloat16, Float8E4M3, Float8E5M2, int8_t>;

struct TableView {
  Matrix weight;
  Matrix scales;  ///< `[rows, blocks]`, with stride 0 if one serves all. No blocks: no scales.
  int64_t first_row = 0;
  int32_t item_bytes = 0;
  int32_t block_width = 0;
  bool converts = false;   ///< Otherwise rows are copied as bytes.
  bool is_pinned = false;  ///< A GPU reads it from host memory.

  /// The row of `weight` that holds `id`, or -1 for zeros.
  NGRAMOPS_HOST_DEVICE int64_t row_of(int64_t id) const {
    return id >= first_row && id - first_row < weight.rows ? id - first_row : -1;
  }

  NGRAMOPS_HOST_DEVICE const char* bytes_of(int64_t row) const {
    return static_cast<const char*>(weight.data) + row * weight.stride * item_bytes;
  }

  NGRAMOPS_HOST_DEVICE float scale(int64_t row, int32_t block) const {
    if (scales.width == 0) return 1;
    if (scales.dtype == DType::kFloat32) return scales.row<const float>(row)[block];
    if (scales.dtype == DType::kFloat16) return to_float(scales.row<const Float16>(row)[block]);
    if (scales.dtype == DType::kBFloat16) return to_float(scales.row<const BFloat16>(row)[block]);
    return to_float(scales.row<const Float8E8M0>(row)[block]);
  }
};

/// The ids of `embedding`. It is also the rule for `check_values`, where an item is a run of them.
struct Lookups {
  static constexpr int64_t kIdsPerItem = 1024;

  Rows ids;      ///< One a row.
  int64_t last;  ///< The highest id that is no fault.

  NGRAMOPS_HOST_DEVICE Fault fault_of(int64_t i, int64_t id) const {
    Fault found;
    found.require_index("ids", i, id, INT64_MIN, last);
    return found;
  }

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t item) const {
    const int64_t end = min_of((item + 1) * kIdsPerItem, ids.rows);
    for (int64_t i = item * kIdsPerItem + Team::rank(); i < end; i += Team::size()) {
      if (const Fault found = fault_of(i, ids.ids(i)[0])) return found;
    }
    return {};
  }
};

template <class To, class From>
NGRAMOPS_HOST_DEVICE To dequantize(From stored, float scale) {
  return convert<To>(to_float(stored) * scale);
}

}  // namespace ngramops::detail
