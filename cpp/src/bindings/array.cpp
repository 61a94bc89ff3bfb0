// The array type that results have when their caller's framework is unknown.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <new>

#include "bindings/call.h"
#include "core/gpu/memory.h"

namespace ngramops::python {
namespace {

using detail::cuda::Memory;
using detail::cuda::Stream;

constexpr const char* kName = "Array";
constexpr std::align_val_t kAlignment{64};  // JAX copies anything less aligned.

/// Contiguous. On CUDA it is written on one stream, and lasts until that stream and those of its
/// consumers have done what they were given while they held it.
struct Array {
  Array(const std::vector<int64_t>& shape, std::string_view dtype, int device, uintptr_t handle)
      : stream{kName, device, reinterpret_cast<void*>(handle)} {
    view.dtype = dtype_named(dtype).value();
    view.device = device < 0 ? Device::cpu() : Device::cuda(device);
    if (shape.size() > kMaxDims)
      detail::fail("ngramops", "a result may have at most 8 dimensions, got ", shape.size());
    view.ndim = static_cast<int>(shape.size());
    size_t bytes = dtype_size(view.dtype);
    for (int d = 0; d < view.ndim; ++d) {
      view.shape[d] = shape[d];
      if (__builtin_mul_overflow(bytes, shape[d], &bytes)) throw std::bad_alloc();
    }
    view.set_contiguous_strides();
    if (device < 0) {
      view.data = operator new(bytes, kAlignment);
      on_host.reset(view.data, [](void* data) { operator delete(data, kAlignment); });
    } else {
      on_gpu.reset(new Memory(kName, device, bytes), [writer = stream](const Memory* memory) {
        memory->end_last_use(writer);
        delete memory;
      });
      view.data = on_gpu->data();
      on_gpu->begin_use(stream);
      if (detail::cuda::is_capturing(stream)) on_gpu->end_use(stream);
    }
  }

  TensorView view;
  Stream stream;
  std::shared_ptr<void> on_host;
  std::shared_ptr<const Memory> on_gpu;
};

DLDevice dlpack_device(Device device) {
  return {device.is_cuda() ? dlpack_gpu() : kDLCPU, device.index};
}

nb::tuple shape_of(const TensorView& view) {
  return nb::tuple(nb::cast(std::vector(view.shape.begin(), view.shape.begin() + view.ndim)));
}

template <class Managed>
nb::object export_as(const Array& array, std::optional<Stream> reader) {
  constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kCapsule = kVersioned ? "dltensor_versioned" : "dltensor";
  struct Export {
    ~Export() {
      if (reader) array.on_gpu->end_last_use(*reader);
    }

    Array array;
    std::optional<Stream> reader;
    Managed managed{};
  };
  auto* held = new Export{array, reader};
  TensorView& view = held->array.view;
  if constexpr (kVersioned) held->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  held->managed.dl_tensor = {
      view.data,         dlpack_device(view.device), view.ndim, to_dlpack(view.dtype),
      view.shape.data(), view.strides.data(),        0};
  held->managed.manager_ctx = held;
  held->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return nb::steal(PyCapsule_New(&held->managed, kCapsule, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kCapsule)) return;  // A consumer renames it, and owns it.
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsule));
    managed->deleter(managed);
  }));
}

nb::object export_array(const Array& array, nb::handle stream, nb::handle max_version,
                        nb::handle dl_device, nb::handle copy) {
  const DLDevice own = dlpack_device(array.view.device);
  const nb::tuple place = nb::make_tuple(static_cast<int>(own.device_type), own.device_id);
  if (copy.is(Py_True) || !(dl_device.is_none() || dl_device.equal(place))) {
    throw nb::buffer_error("an ngramops array is exported only in place, on its own device");
  }
  const auto consumer = stream.is_none() ? 0 : nb::cast<intptr_t>(stream);
  std::optional<Stream> reader;
  if (array.on_gpu && consumer != -1) {
    reader = {kName, own.device_id, reinterpret_cast<void*>(consumer)};
    detail::cuda::wait_for(*reader, array.stream.handle);
  }
  return max_version.is_none() || nb::cast<int>(max_version[0]) < 1
             ? export_as<DLManagedTensor>(array, reader)
             : export_as<DLManagedTensorVersioned>(array, reader);
}

}  // namespace

void bind_array(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Array>(module, kName, "A result, for any framework's from_dlpack to take.")
      .def(nb::init<const std::vector<int64_t>&, std::string_view, int, uintptr_t>())
      .def_prop_ro("shape", [](const Array& array) { return shape_of(array.view); })
      .def_prop_ro("dtype", [](const Array& array) { return dtype_name(array.view.dtype); })
      .def("__array__",
           [](nb::handle array, nb::args rest, nb::kwargs options) {
             const auto numpy = nb::module_::import_("numpy");
             return numpy.attr("asarray")(numpy.attr("from_dlpack")(array), *rest, **options);
           })
      .def("__dlpack_device__",
           [](const Array& array) {
             const DLDevice device = dlpack_device(array.view.device);
             return nb::make_tuple(static_cast<int>(device.device_type), device.device_id);
           })
      .def("__dlpack__", export_array, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none());

  // The shape, dtype, GPU (or -1) and stream of any array; None for what an op will refuse.
  module.def(
      "describe",
      [](nb::handle array) -> nb::object {
        try {
          // Stream -1 asks the producer for no ordering.
          const Borrowed borrowed = borrow(array, reinterpret_cast<void*>(intptr_t{-1}));
          const TensorView& view = borrowed.view;
          const bool on_gpu = view.device.is_cuda();
          void* stream = on_gpu && borrowed.exchange ? current_stream(borrowed) : nullptr;
          return nb::make_tuple(shape_of(view), dtype_name(view.dtype),
                                on_gpu ? view.device.index : -1,
                                reinterpret_cast<uintptr_t>(stream));
        } catch (const std::exception&) {
          return nb::none();
        }
      },
      "array"_a.none());
}

}  // namespace ngramops::python
