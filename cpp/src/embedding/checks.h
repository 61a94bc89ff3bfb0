// Checks of the arguments that this family's ops share.
#pragma once

#include "core/checker.h"
#include "embedding/args.h"
#include "ngramops/embedding.h"

namespace ngramops::detail {

/// What an op calls the parts of its requests.
struct RequestNames {
  const char* counts = "counts";
  const char* table = "table";
  const char* rows = "rows";
  const char* positions = "positions";
};

/// Checks `tokens`, which makes it the array that sets the device, and the rest of the requests.
RequestView check_requests(Checker& check, const Requests& requests, bool store,
                           const RequestNames& names = {});

/// The part of that which comes after the batch is known.
void check_past(Checker& check, const Requests& requests, const RequestNames& names,
                RequestView& view);

/// The value checks, if they are on.
void check_request_values(Checker& check, const RequestView& view, const RequestNames& names = {});

/// Checks the table and the `leading + [columns * width]` array that receives its rows.
TableView check_table(Checker& check, const EmbeddingTable& table, const ConstTensorView& leading,
                      int64_t columns, const TensorView& out);

}  // namespace ngramops::detail
