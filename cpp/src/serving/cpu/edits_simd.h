// The vectorised loop over a slot's listed tokens.
#pragma once

#include "core/cpu/simd.h"
#include "serving/edits.h"

namespace ngramops::detail {

template <SimdLevel Level>
struct EditKernels {
  /// Replaces each listed token's logit with its edited value.
  static void edit_listed(RowEdits edits, float* row);
};

}  // namespace ngramops::detail
