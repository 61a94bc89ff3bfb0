// Checks of the arguments that this family's ops share.
#pragma once

#include "core/checks/checker.h"
#include "embedding/args.h"
#include "ngramops/embedding.h"

namespace ngramops::detail {

/// Checks `tokens`, which makes it the array that sets the device, and the rest of the requests.
RequestView check_requests(Checker& check, const Requests& requests, bool store,
                           RequestNames::Of naming = RequestNames::Of::kOwnOps);

/// The part of that which comes after the batch is known.
void check_past(Checker& check, const Requests& requests, RequestView& view);

/// Checks the values inside the requests' arrays, and runs the op.
void run_requests(const Checker& check, NgramArgs args);

/// Checks the table and the `leading + [columns * width]` array that receives its rows.
TableView check_table(Checker& check, const EmbeddingTable& table, const ConstTensorView& leading,
                      int64_t columns, const TensorView& out);

}  // namespace ngramops::detail
