#include "bindings/dlpack_import.h"

#include <utility>

namespace ngramops::python {
namespace {

nb::handle intern(const char* text) { return PyUnicode_InternFromString(text); }

const DLPackExchangeAPI* find_exchange_api(nb::handle type) {
  const nb::object capsule = nb::getattr(type, names().exchange_api, nb::handle());
  if (!capsule.is_valid() || !PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api"))
    return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable =
      api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync;
  return usable ? api : nullptr;
}

/// DLPack lets a consumer keep a type's table. The last type that had one is kept alive here.
nb::handle last_type;
const DLPackExchangeAPI* last_api = nullptr;

const DLPackExchangeAPI* exchange_api_of(nb::handle object) {
  const nb::handle type = object.type();
  if (type.is(last_type)) return last_api;
  const DLPackExchangeAPI* api = find_exchange_api(type);
  if (api == nullptr) return nullptr;
  last_api = api;
  std::exchange(last_type, type.inc_ref()).dec_ref();
  return api;
}

nb::object export_capsule(nb::handle array, std::optional<void*> stream) {
  const nb::object device_type = array.attr(names().dlpack_device)()[0];
  const long place = PyLong_AsLong(device_type.ptr());
  if (PyErr_Occurred()) throw nb::python_error();
  nb::object consumer = nb::none();
  if (place == kDLCUDA || place == kDLCUDAManaged || place == kDLROCM) {
    const auto handle = reinterpret_cast<intptr_t>(stream.value_or(nullptr));
    // DLPack calls CUDA's default stream 1.
    consumer = nb::int_(handle == 0 && place != kDLROCM ? 1 : handle);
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
                              intern("requires_grad"),
                              intern("is_neg"),
                              intern("storage_offset"),
                              intern("_handle")};
  return interned;
}

bool is_array(nb::handle object) {
  return object.type().is(last_type) ||
         (!PyType_Check(object.ptr()) && nb::hasattr(object, names().dlpack));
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
    if (managed->version.major > DLPACK_MAJOR_VERSION) {  // Its other fields may have moved.
      throw std::invalid_argument("must use DLPack 1, got major version " +
                                  std::to_string(managed->version.major));
    }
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
  if (borrowed.exchange->current_work_stream(dlpack_gpu(), borrowed.view.device.index, &stream) !=
      0) {
    throw nb::python_error();
  }
  return stream;
}

}  // namespace ngramops::python
