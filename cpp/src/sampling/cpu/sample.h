// Sampling one row on the CPU.
#pragma once

#include "sampling/params.h"
#include "selection/cpu/row.h"

namespace ngramops::detail {

/// `scores` has the row's width and type.
SampleResult sample_row(CpuRow& row, const void* scores, const RowParams& params);

}  // namespace ngramops::detail
