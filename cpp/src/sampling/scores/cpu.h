// Scoring one row on the CPU.
#pragma once

#include "sampling/scores/outputs.h"
#include "selection/cpu/row.h"

namespace ngramops::detail {

/// Reads the row, and builds its histogram if it has tokens.
Softmax weigh_row(CpuRow& row, const void* logits, float temperature);

/// Stores the first `count` tokens of a row that has been read, as far as the sort key `last`.
void store_top_tokens(CpuRow& row, const Softmax& softmax, int count, const ScoreOutputs& out,
                      int64_t b, SortKey last = kMaxSortKey);

/// The token is negative, or in the row.
void store_score(const CpuRow& row, const Softmax& softmax, int32_t token, const ScoreOutputs& out,
                 int64_t b, int64_t column = 0);

}  // namespace ngramops::detail
