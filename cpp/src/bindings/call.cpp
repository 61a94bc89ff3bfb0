#include "bindings/call.h"

#include <nanobind/stl/string_view.h>

#include "core/gpu/runtime.h"

namespace ngramops::python {

std::optional<DType> dtype_named(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    if (name == dtype_name(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Call::Call(const char* op, nb::handle arguments, nb::handle outputs, size_t made, nb::handle stream,
           nb::handle usual_stream, nb::handle checks)
    : op_(op),
      arguments_(arguments),
      outputs_(outputs),
      first_output_(Py_SIZE(arguments.ptr())),
      count_(first_output_ + (outputs ? Py_SIZE(outputs.ptr()) : 0)),
      made_(made),
      checks_(checks.is_none()     ? ValueChecks::kDefault
              : checks.is(Py_True) ? ValueChecks::kOn
                                   : ValueChecks::kOff),
      stream_given_(!stream.is_none()) {
  const nb::handle handle = stream_given_ ? stream : usual_stream;
  if (!handle.is_none())
    stream_ = reinterpret_cast<void*>(integer_of("stream", handle, 0, INT64_MAX));
}

nb::handle Call::take() {
  if (exhausted()) fail<std::logic_error>("the binding reads more arguments than were passed");
  const size_t at = next_++;
  return at < first_output_ ? PyTuple_GetItem(arguments_.ptr(), at)
                            : PyTuple_GetItem(outputs_.ptr(), at - first_output_);
}

void Call::fail_type(const char* name, const char* wanted, nb::handle object) const {
  PyErr_Clear();
  fail<DTypeError>(name, " must be ", wanted, ", got ", nb::inst_name(object).c_str());
}

Borrowed Call::import_array(const char* name, nb::handle object, bool written) {
  try {
    Borrowed borrowed = borrow(object, stream_);
    if (next_ + made_ <= count_) torch_.import_array(object, borrowed, written);
    return borrowed;
  } catch (const DTypeError& error) {
    fail<DTypeError>(name, " ", error.what());
  } catch (const std::invalid_argument& error) {
    fail(name, " ", error.what());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string whole = nb::str(error.value()).c_str(),
                      cause = whole.substr(0, whole.find('\n'));
    const nb::object dtype = nb::getattr(object, "dtype", nb::none());
    // Producers report a type that they cannot export in many ways, but all say "type".
    if (cause.find("type") != std::string::npos) {
      fail<DTypeError>(name, " of dtype ", nb::str(dtype).c_str(), " cannot be exported: ", cause);
    }
    fail(name, " cannot be exported through DLPack: ", cause);
  }
}

TensorView Call::view_of(const char* name, nb::handle object, bool written) {
  Borrowed borrowed = import_array(name, object, written);
  if (written && !borrowed.writable) {
    fail(name, " is written, so it must be writable, got a read-only ",
         nb::inst_name(object).c_str());
  }
  if (borrowed.capsule.is_valid()) capsules_.push_back(std::move(borrowed.capsule));
  if (borrowed.view.device.is_cuda() && !stream_given_) {
    if (!stream_) {
      leader_ = borrowed.exchange;
      stream_ = leader_ ? current_stream(borrowed) : nullptr;
    } else if (borrowed.exchange && borrowed.exchange != leader_) {
      other_streams_.emplace_back(borrowed.view.device.index, current_stream(borrowed));
    }
  }
  return borrowed.view;
}

// An array is never taken as a number: reading one from a GPU would synchronise.

float Call::real_of(const char* name, nb::handle object) const {
  if (!is_plain_number(object) && is_array(object)) fail_type(name, "a number", object);
  const double value = PyFloat_AsDouble(object.ptr());
  if (value == -1 && PyErr_Occurred()) {
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) fail_type(name, "a number", object);
    PyErr_Clear();
    fail(name, " must fit a float, got a larger integer");
  }
  return static_cast<float>(value);
}

nb::object Call::index_of(const char* name, nb::handle object) const {
  if (PyLong_Check(object.ptr())) return nb::borrow(object);
  if (is_array(object)) fail_type(name, "an integer", object);
  const nb::str type = nb::inst_name(object);
  if (std::string_view(type.c_str()).ends_with("bool")) return nb::bool_(object);  // NumPy's.
  PyObject* index = PyNumber_Index(object.ptr());
  if (index == nullptr) fail_type(name, "an integer", object);
  return nb::steal(index);
}

bool Call::flag_of(const char* name, nb::handle object) const {
  return integer_of(name, object, 0, 1) == 1;
}

int64_t Call::integer_of(const char* name, nb::handle object, int64_t low, int64_t high) const {
  const nb::object index = index_of(name, object);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0 || value < low || value > high) {
    fail(name, " must be between ", low, " and ", high, ", got ", nb::str(index).c_str());
  }
  return value;
}

uint64_t Call::word_of(const char* name, nb::handle object) const {
  const nb::object index = index_of(name, object);
  int overflow = 0;
  uint64_t value = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) value = PyLong_AsUnsignedLongLong(index.ptr());
  if (PyErr_Occurred()) {
    PyErr_Clear();
    fail(name, " must fit 64 bits, got ", nb::str(index).c_str());
  }
  return value;
}

bool Call::is_second(const char* name, const char* first, const char* second) {
  const nb::handle object = take();
  std::string_view text;
  if (!nb::try_cast(object, text) || (text != first && text != second)) {
    fail(name, " must be \"", first, "\" or \"", second, "\", got ", nb::repr(object).c_str());
  }
  return text == second;
}

DType Call::dtype_of(const char* name, nb::handle object) const {
  std::string_view text;
  const auto dtype = nb::try_cast(object, text) ? dtype_named(text) : std::nullopt;
  if (!dtype) fail<DTypeError>(name, " must name a supported type, got ", nb::repr(object).c_str());
  return *dtype;
}

DType Call::dtype(const char* name) { return dtype_of(name, take()); }

std::optional<DType> Call::optional_dtype(const char* name) {
  const nb::handle object = take();
  return object.is_none() ? std::nullopt : std::optional(dtype_of(name, object));
}

TensorView Call::output_of_type(std::optional<DType> asked) {
  const auto out = read<TensorView>("out");
  if (asked && out.dtype != *asked)
    fail<DTypeError>("out must be ", *asked, ", as dtype is, got ", out.dtype);
  return out;
}

Context Call::ordered_context() const {
  void* stream = stream_.value_or(nullptr);
  for (const auto& [device, other] : other_streams_) {
    detail::cuda::wait_for({op_, device, stream}, other);
  }
  return {stream, checks_};
}

}  // namespace ngramops::python
