// A step with a small top-k, which needs no edited copy of its row. It changes no result.
#pragma once

#include <optional>

#include "selection/cpu/row.h"
#include "serving/edits.h"

namespace ngramops::detail {

/// The token that the edited row gives, if its top k are among the best few raw logits and the
/// listed tokens. Nothing but `params` may shape the draw.
std::optional<SampleResult> draw_from_raw_row(CpuRow& row, const void* logits,
                                              const RowEdits& edits, const RowParams& params);

}  // namespace ngramops::detail
