// Sampling one row on the CPU.
#pragma once

#include "sampling/params.h"
#include "selection/cpu/row.h"

namespace ngramops::detail {

/// `scores` has the row's width and type.
SampleResult sample_row(CpuRow& row, const void* scores, const RowParams& params);

int32_t count_within_sigmas(CpuRow& row, const void* scores, float sigmas);

}  // namespace ngramops::detail
