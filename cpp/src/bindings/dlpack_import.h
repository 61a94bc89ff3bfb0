// From a Python array of any framework to a view, with no copy.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "ngramops/dlpack.h"

namespace ngramops::python {

namespace nb = nanobind;

/// Strings that every call looks up.
struct Names {
  nb::handle exchange_api, dlpack, dlpack_device, torch, requires_grad, is_neg, storage_offset,
      handle;
};
const Names& names();

struct Borrowed {
  TensorView view;
  bool writable = true;
  const DLPackExchangeAPI* exchange = nullptr;  ///< The producer's, if the view came through it.
  nb::object capsule{};                         ///< Otherwise, what keeps the view valid.
};

bool is_array(nb::handle object);

/// A producer without the exchange API orders `stream`, by default CUDA's own, after its work.
/// Failures throw a message that lacks only its subject, or the producer's Python error.
Borrowed borrow(nb::handle array, std::optional<void*> stream);

/// The stream on which the producer is working.
void* current_stream(const Borrowed& borrowed);

}  // namespace ngramops::python
