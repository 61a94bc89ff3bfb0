// Error messages. Nothing here runs unless a call fails.
#pragma once

#include <sstream>
#include <stdexcept>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops::detail {

template <class Part>
void describe(std::ostream& out, const Part& part) {
  out << part;
}

inline void describe(std::ostream& out, DType dtype) { out << dtype_name(dtype); }

inline void describe(std::ostream& out, Device device) {
  device.is_cuda() ? out << "cuda:" << device.index : out << "cpu";
}

/// Prints as the view's shape.
inline void describe(std::ostream& out, const ConstTensorView& view) {
  out << '[';
  for (int d = 0; d < view.ndim; ++d) out << (d ? ", " : "") << view.shape[d];
  out << ']';
}

inline void describe(std::ostream& out, const TensorView& view) {
  describe(out, ConstTensorView(view));
}

/// Throws `Error` with the message "op: parts...".
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* op, const Parts&... parts) {
  std::ostringstream message;
  message.precision(9);
  message << op << ": ";
  (describe(message, parts), ...);
  throw Error(message.str());
}

}  // namespace ngramops::detail
