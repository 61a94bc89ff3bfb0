#include "bindings/intake.h"

namespace ngramops::python {
namespace {

nb::handle intern(const char* text) { return PyUnicode_InternFromString(text); }

const DLPackExchangeAPI* exchange_api_of(nb::handle object) {
  const nb::object capsule = nb::getattr(object.type(), names().exchange_api, nb::handle());
  if (!capsule.is_valid() || !PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api"))
    return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable =
      api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync;
  return usable ? api : nullptr;
}

nb::object export_capsule(nb::handle array, std::optional<void*> stream) {
  const nb::object device_type = array.attr(names().dlpack_device)()[0];
  const long place = PyLong_AsLong(device_type.ptr());
  if (PyErr_Occurred()) throw nb::python_error();
  nb::object consumer = nb::none();
  if (place == kDLCUDA || place == kDLCUDAManaged) {
    const auto handle = reinterpret_cast<intptr_t>(stream.value_or(nullptr));
    consumer = nb::int_(handle == 0 ? 1 : handle);  // DLPack calls the default stream 1.
  }
  const nb::object exporter = array.attr(names().dlpack);
  try {
    return exporter(nb::arg("stream") = consumer, nb::arg("max_version") = nb::make_tuple(
                                                      DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return exporter(nb::arg("stream") = consumer);  // A producer from before DLPack 1.0.
}

}  // namespace

const Names& names() {
  static const Names interned{intern("__dlpack_c_exchange_api__"),
                              intern("__dlpack__"),
                              intern("__dlpack_device__"),
                              intern("torch"),
                              intern("Tensor"),
                              intern("requires_grad"),
                              intern("is_neg"),
                              intern("_C"),
                              intern("_increment_version"),
                              intern("_handle")};
  return interned;
}

bool is_array(nb::handle object) {
  return !PyType_Check(object.ptr()) && nb::hasattr(object, names().dlpack);
}

Borrowed borrow(nb::handle array, std::optional<void*> stream) {
  if (const DLPackExchangeAPI* api = exchange_api_of(array)) {
    DLTensor tensor;
    if (api->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) throw nb::python_error();
    return {.view = from_dlpack(tensor), .exchange = api};
  }
  if (!is_array(array)) {
    throw DTypeError(std::string("must be an array with __dlpack__, got ") +
                     nb::inst_name(array).c_str());
  }
  // The capsule is left unconsumed, so that dropping it releases the export.
  nb::object capsule = export_capsule(array, stream);
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    const auto* managed = static_cast<const DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    const bool writable =
        !(managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED));
    return {from_dlpack(managed->dl_tensor), writable, nullptr, std::move(capsule)};
  }
  const auto* managed =
      static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  // It has no flag to say whether it may be written, and JAX's may not.
  return {from_dlpack(managed->dl_tensor), false, nullptr, std::move(capsule)};
}

void* current_stream(const Borrowed& borrowed) {
  void* stream = nullptr;
  if (borrowed.exchange->current_work_stream(kDLCUDA, borrowed.view.device.index, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

void TorchGuard::admit(nb::handle object, bool written) {
  if (!tensor_type_.is_valid()) {
    torch_ = PyDict_GetItem(PyImport_GetModuleDict(), names().torch.ptr());
    tensor_type_ = torch_.is_valid() ? nb::getattr(torch_, names().tensor, nb::none()) : nb::none();
  }
  if (!PyType_Check(tensor_type_.ptr()) ||
      !PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()))) {
    return;
  }
  if (nb::getattr(object, names().requires_grad).is(Py_True)) {
    if (written) throw std::invalid_argument("is written, so it must not require grad");
    if (torch_.attr("is_grad_enabled")().is(Py_True)) {
      throw std::invalid_argument(
          "requires grad, and the result would have none; detach it, or use torch.no_grad()");
    }
  }
  if (object.attr(names().is_neg)().is(Py_True)) {
    throw std::invalid_argument("must hold its values, got a negated view; call resolve_neg()");
  }
  if (!written) return;
  if (!written_.is_valid()) written_ = nb::list();
  nb::borrow<nb::list>(written_).append(object);
}

void TorchGuard::finish() const {
  if (written_.is_valid()) torch_.attr(names().core).attr(names().increment_version)(written_);
}

}  // namespace ngramops::python
