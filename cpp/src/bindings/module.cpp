#include "bindings/call.h"
#include "core/gpu/runtime.h"

NB_MODULE(_native, module) {
  using namespace ngramops;
  namespace nb = nanobind;

  // nanobind maps the standard exceptions: invalid_argument to ValueError, out_of_range to
  // IndexError and the others to RuntimeError.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const DTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });
  // Prepared objects often live in globals that outlast this module.
  nb::set_leak_warnings(false);

  module.def("set_num_threads", [](nb::tuple arguments) {
    set_num_threads(python::Call("set_num_threads", arguments).read<int32_t>("count"));
  });
  module.def("get_num_threads", get_num_threads);
  module.def("raise_pending_errors", raise_pending_errors,
             nb::call_guard<nb::gil_scoped_release>());
  module.def("simd_level", simd_level);
  module.def("built_with_cuda", built_with_cuda);
  module.def("cuda_device_count", cuda_device_count);
  module.def("current_gpu", detail::cuda::current_device);
  module.def("dtype_names", [] {
    nb::list names;
    for (int i = 0; i <= static_cast<int>(DType::kBool); ++i)
      names.append(dtype_name(static_cast<DType>(i)));
    return names;
  });

  python::bind_array(module);
  python::bind_embedding(module);
  python::bind_masking(module);
  python::bind_sampling(module);
  python::bind_serving(module);
  python::bind_tensor_ops(module);
  python::bind_text(module);
}
