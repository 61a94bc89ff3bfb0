// From a Python array of any framework to a view, with no copy.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "ngramops/dlpack.h"

namespace ngramops::python {

namespace nb = nanobind;

/// Strings that every call looks up.
struct Names {
  nb::handle exchange_api, dlpack, dlpack_device, torch, tensor, requires_grad, is_neg, core,
      increment_version, handle;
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

/// What torch's export leaves unchecked. It does nothing unless torch has been imported.
class TorchGuard {
 public:
  /// Throws if the object is a tensor whose memory may not be used so. Notes a written one.
  void admit(nb::handle object, bool written);

  /// Tells autograd that the noted tensors changed.
  void finish() const;

 private:
  nb::handle torch_;
  nb::object tensor_type_, written_;
};

}  // namespace ngramops::python
