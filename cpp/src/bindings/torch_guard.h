// What torch's export leaves unchecked. It does nothing unless torch has been imported.
#pragma once

#include "bindings/dlpack_import.h"

namespace ngramops::python {

class TorchGuard {
 public:
  /// Throws if the array is a tensor whose memory may not be used so. Notes a written one.
  void import_array(nb::handle array, const Borrowed& borrowed, bool written);

  /// Tells autograd that the noted tensors changed.
  void finish() const;

 private:
  nb::handle last_floats_;  ///< A call in place passes one tensor twice.
  nb::object written_;
};

}  // namespace ngramops::python
