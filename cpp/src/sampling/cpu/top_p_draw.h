// A draw that only top-p limits. Its cut lies among many light tokens and is slow to find, and
// mostly the same token is drawn wherever it falls.
#pragma once

#include <optional>

#include "sampling/params.h"
#include "selection/cpu/row.h"

namespace ngramops::detail {

struct WeightRange {
  Weight least, most;
};

/// After the first pass, over a row or over its best tokens. `total` bounds the whole row's weight;
/// without it, this is the whole row, and there is always a result.
std::optional<SortKey> draw_top_p(CpuRow& row, const RowParams& params, const Binning& binning,
                                  std::optional<WeightRange> total = {});

}  // namespace ngramops::detail
