// One call from Python: reads its arguments in order, by name, and runs the op without the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "bindings/dlpack_import.h"
#include "bindings/torch_guard.h"
#include "core/checks/errors.h"

namespace ngramops::python {

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;
template <class T>
inline constexpr bool kIsPerRow = false;
template <class T>
inline constexpr bool kIsPerRow<PerRow<T>> = true;

class Call {
 public:
  /// `outputs` are read after the arguments, and both tuples outlast this. The last `made` are new
  /// arrays, which autograd does not know. `stream` is the caller's choice. Failing that,
  /// `usual_stream` is the current one of the leading array's framework, if Python had to ask.
  Call(const char* op, nb::handle arguments, nb::handle outputs = {}, size_t made = 0,
       nb::handle stream = nb::none(), nb::handle usual_stream = nb::none(),
       nb::handle checks = nb::none());

  /// The next argument: a view (written unless const), a number, a PerRow, or an optional one.
  template <class T>
  T read(const char* name) {
    return convert<T>(name, take());
  }

  /// Reads into a field, by its type.
  template <class T>
  void read(const char* name, T& field) {
    field = read<T>(name);
  }

  /// Of the argument that was taken last.
  TensorView view_of(const char* name, nb::handle object, bool written);

  /// Which of the two strings the next argument is.
  bool is_second(const char* name, const char* first, const char* second);

  DType dtype(const char* name);

  /// The next argument, an output, which must have the type `asked` if that is given.
  TensorView output_of_type(std::optional<DType> asked);
  std::optional<DType> optional_dtype(const char* name);

  /// The native object behind a prepared Python one.
  template <class Prepared>
  Prepared prepared(const char* name, const char* type) {
    const nb::handle object = take();
    const nb::object handle = nb::getattr(object, names().handle, nb::none());
    if (!nb::isinstance<Prepared>(handle)) fail_type(name, type, object);
    return nb::cast<const Prepared&>(handle);
  }

  nb::handle take();
  bool exhausted() const { return next_ == count_; }

  template <class T>
  T convert(const char* name, nb::handle object) {
    if constexpr (kIsOptional<T>) {
      return object.is_none() ? T{} : T{convert<typename T::value_type>(name, object)};
    } else if constexpr (kIsPerRow<T>) {
      if (!is_plain_number(object) && is_array(object))
        return convert<ConstTensorView>(name, object);
      if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()))
        fail_type(name, "a number or an array of [batch]", object);
      return convert<decltype(T::number)>(name, object);
    } else if constexpr (std::is_same_v<T, TensorView> || std::is_same_v<T, ConstTensorView>) {
      return view_of(name, object, std::is_same_v<T, TensorView>);
    } else if constexpr (std::is_same_v<T, float>) {
      return real_of(name, object);
    } else if constexpr (std::is_same_v<T, bool>) {
      return flag_of(name, object);
    } else if constexpr (std::is_same_v<T, uint64_t>) {
      return word_of(name, object);
    } else {
      static_assert(std::is_integral_v<T>);
      return static_cast<T>(
          integer_of(name, object, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
    }
  }

  /// Calls `op(arguments..., context)`.
  template <class Op, class... Arguments>
  void run(const Op& op, const Arguments&... arguments) {
    const Context context = ordered_context();
    {
      const nb::gil_scoped_release released;
      op(arguments..., context);
    }
    torch_.finish();
  }

  template <class Error = std::invalid_argument, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail<Error>(op_, parts...);
  }
  [[noreturn]] void fail_type(const char* name, const char* wanted, nb::handle object) const;

  const char* op() const { return op_; }

 private:
  static bool is_plain_number(nb::handle object) {
    return PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr());
  }
  Borrowed import_array(const char* name, nb::handle object, bool written);
  float real_of(const char* name, nb::handle object) const;
  bool flag_of(const char* name, nb::handle object) const;
  nb::object index_of(const char* name, nb::handle object) const;
  int64_t integer_of(const char* name, nb::handle object, int64_t low, int64_t high) const;
  uint64_t word_of(const char* name, nb::handle object) const;
  DType dtype_of(const char* name, nb::handle object) const;
  Context ordered_context() const;

  const char* op_;
  nb::handle arguments_, outputs_;
  size_t next_ = 0, first_output_, count_, made_;
  ValueChecks checks_;
  bool stream_given_;
  std::optional<void*> stream_;  ///< Unless given, that of the first CUDA array's framework.
  const DLPackExchangeAPI* leader_ = nullptr;
  std::vector<std::pair<int, void*>> other_streams_;  ///< Devices and streams of other frameworks.
  std::vector<nb::object> capsules_;
  TorchGuard torch_;
};

/// Defines `name(arguments, outputs, made, stream, usual_stream, checks)`.
template <class Body>
void define(nb::module_& module, const char* name, Body body, const char* op = nullptr) {
  module.def(
      name,
      [=](nb::tuple arguments, nb::tuple outputs, size_t made, nb::handle stream,
          nb::handle usual_stream, nb::handle checks) {
        Call call(op ? op : name, arguments, outputs, made, stream, usual_stream, checks);
        return body(call);
      },
      nb::arg("arguments"), nb::arg("outputs"), nb::arg("made"), nb::arg("stream").none(),
      nb::arg("usual_stream").none(), nb::arg("checks").none());
}

/// The type with that name, as NumPy and torch spell it.
std::optional<DType> dtype_named(std::string_view name);

void bind_array(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_masking(nb::module_& module);
void bind_sampling(nb::module_& module);
void bind_serving(nb::module_& module);
void bind_tensor_ops(nb::module_& module);
void bind_text(nb::module_& module);

}  // namespace ngramops::python
