// What torch's export leaves unchecked. It does nothing unless torch has been imported.
#pragma once

#include <nanobind/nanobind.h>

#include "ngramops/tensor.h"

namespace ngramops::python {

namespace nb = nanobind;

class TorchGuard {
 public:
  /// Throws if the array is a tensor whose memory may not be used so. Notes a written one.
  void admit(nb::handle array, DType dtype, bool written);

  /// Tells autograd that the noted tensors changed.
  void finish() const;

 private:
  nb::object written_;
};

}  // namespace ngramops::python
