#include "bindings/torch_guard.h"

#include <cstdio>
#include <stdexcept>
#include <utility>

namespace ngramops::python {
namespace {

/// Kept from the first call that finds torch imported.
struct Torch {
  nb::handle module, tensor_type, increment_version;
  bool supported;
} torch;

bool find_torch() {
  const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), names().torch.ptr());
  if (!module.is_valid()) return false;
  nb::object type = nb::getattr(module, "Tensor", nb::none());
  if (!PyType_Check(type.ptr())) return false;
  nb::object increment = module.attr("_C").attr("_increment_version");
  std::pair version(0, 0);
  std::sscanf(nb::str(module.attr("__version__")).c_str(), "%d.%d", &version.first,
              &version.second);
  torch = {module.inc_ref(), type.release(), increment.release(), version >= std::pair(2, 10)};
  return true;
}

bool is_tensor(nb::handle array) {
  return (torch.module.is_valid() || find_torch()) &&
         PyObject_TypeCheck(array.ptr(), reinterpret_cast<PyTypeObject*>(torch.tensor_type.ptr()));
}

/// Only these can require grad or be negated views, and each question costs 0.1 µs.
void check_floats(nb::handle tensor, bool written, bool seen) {
  if (nb::getattr(tensor, names().requires_grad).is(Py_True)) {
    if (written) throw std::invalid_argument("is written, so it must not require grad");
    if (torch.module.attr("is_grad_enabled")().is(Py_True)) {
      throw std::invalid_argument(
          "requires grad, and the result would have none; detach it, or use torch.no_grad()");
    }
  }
  if (!seen && tensor.attr(names().is_neg)().is(Py_True)) {
    throw std::invalid_argument("must hold its values, got a negated view; call resolve_neg()");
  }
}

/// A slice of a tensor with no memory, such as a DTensor, has its offset as its address. Most
/// systems have no real address that low, and then torch is not asked.
void check_storage(nb::handle tensor, const TensorView& view) {
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  if (address >> 44 != 0 || view.size() == 0) return;
  if (address ==
      nb::cast<uintptr_t>(tensor.attr(names().storage_offset)()) * dtype_size(view.dtype)) {
    throw std::invalid_argument(std::string("must hold data, got a ") +
                                nb::inst_name(tensor).c_str() + " with no memory of its own");
  }
}

}  // namespace

void TorchGuard::import_array(nb::handle array, const Borrowed& borrowed, bool written) {
  if (!is_tensor(array)) return;
  // Only the exchange API tells the current stream.
  if (!torch.supported || borrowed.exchange == nullptr) {
    throw std::invalid_argument(std::string("needs torch 2.10 or later, got a tensor of torch ") +
                                nb::str(torch.module.attr("__version__")).c_str());
  }
  check_storage(array, borrowed.view);
  const uint8_t kind = to_dlpack(borrowed.view.dtype).code;
  if (kind != kDLInt && kind != kDLUInt && kind != kDLBool)
    check_floats(array, written, std::exchange(last_floats_, array).is(array));
  if (!written) return;
  if (!written_.is_valid()) written_ = nb::list();
  nb::borrow<nb::list>(written_).append(array);
}

void TorchGuard::finish() const {
  if (written_.is_valid()) torch.increment_version(written_);
}

}  // namespace ngramops::python
