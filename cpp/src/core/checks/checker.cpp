#include "core/checks/checker.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/settings.h"

namespace ngramops::detail {

void describe(std::ostream& out, TypeSet types) {
  for (uint32_t rest = types.mask; rest != 0; rest &= rest - 1) {
    if (rest != types.mask) out << (rest & (rest - 1) ? ", " : " or ");
    out << dtype_name(static_cast<DType>(__builtin_ctz(rest)));
  }
}

void Checker::input(const char* name, const ConstTensorView& view, TypeSet types,
                    const Shape& shape, Layout layout) {
  check_array(name, view, types, shape, layout);
  record(name, view, false, false);
}

ConstTensorView Checker::input_or_pinned(const char* name, const ConstTensorView& view,
                                         TypeSet types, const Shape& shape) {
  ConstTensorView mapped = view;
  if (device_.is_cuda() && !view.device.is_cuda()) {
    mapped.device = device_;
    if (view.size() > 0) {
      const auto* last = reinterpret_cast<const char*>(footprint_of(view).end) - 1;
      mapped.data = cuda::map_pinned(stream(), view.data);
      if (mapped.data == nullptr || cuda::map_pinned(stream(), last) == nullptr) {
        fail(name, " is in pageable host memory, which ", device_,
             " cannot read; pin it (in torch, .pin_memory()) or move it to the GPU");
      }
    }
  }
  input(name, mapped, types, shape);
  return mapped;
}

void Checker::output(const char* name, const ConstTensorView& view, TypeSet types,
                     const Shape& shape, std::initializer_list<const ConstTensorView*> in_place,
                     Layout layout) {
  check_array(name, view, types, shape, layout);
  if (overlaps_itself(view)) {
    fail(name,
         " is written, so its elements must not share memory; got a broadcast or "
         "overlapping view");
  }
  record(name, view, true,
         std::ranges::any_of(in_place, [&](auto* other) { return same_elements(view, *other); }));
}

void Checker::outputs(const char* name, std::span<const TensorView> views, TypeSet types,
                      const Shape& shape) {
  std::vector<Footprint> prints;
  for (const TensorView& view : views) {
    output(name, view, types, shape);
    prints.push_back(arguments_[--argument_count_].footprint);
  }
  std::ranges::sort(prints, {}, &Footprint::begin);
  for (auto a = prints.begin(); a != prints.end(); ++a) {
    for (auto b = a + 1; b != prints.end() && b->begin < a->end; ++b) {
      if (overlap(*a, *b)) fail("the arrays of ", name, " are written, so they must not overlap");
    }
  }
}

Ints Checker::index_input(const char* name, const ConstTensorView& view, Dim size) {
  input(name, view, kIndexTypes, {size});
  return as_ints(view);
}

Ints Checker::index_output(const char* name, const TensorView& view, Dim size) {
  output(name, view, kIndexTypes, {size});
  return as_ints(view);
}

Floats Checker::float32_output(const char* name, const TensorView& view, Dim size) {
  output(name, view, DType::kFloat32, {size});
  return as_floats(view);
}

Floats Checker::per_row(const char* name, const PerRow<float>& value, float low, float high) {
  if (value.array) {
    has_row_arrays_ = true;
    input(name, *value.array, kFloatTypes | DType::kFloat64, {"batch"});
    return as_floats(*value.array);
  }
  if (!(value.number >= low && value.number <= high)) {
    fail(name, " must be between ", low, " and ", high, ", got ", value.number);
  }
  return Floats::constant(value.number);
}

Ints Checker::per_row(const char* name, const PerRow<int64_t>& value, int64_t low, TypeSet types) {
  if (value.array) {
    has_row_arrays_ = true;
    input(name, *value.array, types, {"batch"});
    return as_ints(*value.array);
  }
  require_range(name, value.number, low);
  return Ints::constant(value.number);
}

Ints Checker::row_indices(const char* name, const std::optional<ConstTensorView>& view,
                          const char* table, int64_t limit) {
  has_row_arrays_ |= view.has_value();
  if (view) return index_input(name, *view, "batch");
  if (size("batch") > limit) {
    fail("without ", name, ", ", table, " must have at least batch=", size("batch"), " rows, got ",
         limit);
  }
  return Ints::counting();
}

void Checker::require_range(const char* name, int64_t value, int64_t low, int64_t high) const {
  if (value < low) fail(name, " must be at least ", low, ", got ", value);
  if (value > high) fail(name, " must be at most ", high, ", got ", value);
}

void Checker::bind(const char* dim, int64_t size, const char* source) {
  if (binding_count_ == kMaxBindings) fail<std::logic_error>("too many named sizes");
  bindings_[binding_count_++] = {dim, size, source};
}

int64_t Checker::size(const char* dim) const {
  const Binding* binding = find(dim);
  if (binding == nullptr) fail<std::logic_error>("no argument has set ", dim);
  return binding->size;
}

ValueChecks Checker::value_checks() const {
  const ValueChecks asked = context_.value_checks;
  return asked == ValueChecks::kDefault ? settings().value_checks : asked;
}

bool Checker::checks_first() const {
  if (!device_.is_cuda()) return value_checks() != ValueChecks::kOff;
  return value_checks() == ValueChecks::kOn && !capturing();
}

FaultLog Checker::fault_log() const {
  const bool reports = device_.is_cuda() && value_checks() != ValueChecks::kOff;
  return reports ? cuda::fault_log(stream()) : FaultLog{};
}

void Checker::begin_use(const cuda::Memory& memory) {
  if (in_use_count_ == kMaxInUse) fail<std::logic_error>("too many prepared objects");
  memory.begin_use(stream());
  in_use_[in_use_count_++] = &memory;
}

void Checker::check_array(const char* name, const ConstTensorView& view, TypeSet types,
                          const Shape& shape, Layout layout) {
  if (!types.has(view.dtype)) fail<DTypeError>(name, " must be ", types, ", got ", view.dtype);
  check_shape(name, view, shape);
  if (argument_count_ == 0) {
    device_ = view.device;
    if (device_.is_cuda()) cuda::begin_call(op_, device_.index);
  } else if (view.device != device_) {
    fail(name, " must be on ", device_, ", as ", arguments_[0].name, " is, got ", view.device);
  }
  if (view.size() == 0) return;
  const int last = view.ndim - 1;
  if (layout == Layout::kContiguousRows && last > 0 && view.shape[last] > 1 &&
      view.strides[last] != 1) {
    fail(name, " must have stride 1 in its last dimension, got ", view.strides[last],
         "; make it contiguous");
  }
  if (view.data == nullptr) fail(name, " must hold data, got a null pointer");
  if (reinterpret_cast<uintptr_t>(view.data) & (dtype_size(view.dtype) - 1)) {
    fail(name, " must be aligned to its ", dtype_size(view.dtype), "-byte elements, got address ",
         view.data);
  }
}

void Checker::check_shape(const char* name, const ConstTensorView& view, const Shape& shape) {
  if (view.ndim != shape.ndim) fail_shape(name, view, shape);
  for (int d = 0; d < shape.ndim; ++d) {
    const Dim dim = shape.dims[d];
    const Binding* binding = dim.name ? find(dim.name) : nullptr;
    if (view.shape[d] < 0) fail_shape(name, view, shape);
    if (dim.name && !binding) {
      bind(dim.name, view.shape[d], name);
    } else if (view.shape[d] != (binding ? binding->size : dim.size)) {
      fail_shape(name, view, shape);
    }
  }
}

void Checker::fail_shape(const char* name, const ConstTensorView& view, const Shape& shape) const {
  std::ostringstream wanted, sources;
  for (int d = 0; d < shape.ndim; ++d) {
    const Dim dim = shape.dims[d];
    if (d > 0) wanted << ", ";
    dim.name ? wanted << dim.name : wanted << dim.size;
    const Binding* binding = dim.name ? find(dim.name) : nullptr;
    if (binding == nullptr || binding->source == name) continue;
    wanted << '=' << binding->size;
    sources << "; " << dim.name << " was set by " << binding->source;
  }
  fail(name, " must have shape [", wanted.str(), "], got ", view, sources.str());
}

void Checker::record(const char* name, const ConstTensorView& view, bool written, bool in_place) {
  if (argument_count_ == kMaxArguments) fail<std::logic_error>("too many arrays");
  const Footprint print = footprint_of(view);
  for (int a = 0; a < argument_count_; ++a) {
    const Argument& other = arguments_[a];
    if (!written && !other.written) continue;
    if (in_place && !other.written && print == other.footprint) continue;
    if (overlap(print, other.footprint)) {
      fail(written ? name : other.name, " is written, so it must not overlap ",
           written ? other.name : name);
    }
  }
  arguments_[argument_count_++] = {name, print, written};
}

const Checker::Binding* Checker::find(const char* dim) const {
  for (int b = 0; b < binding_count_; ++b) {
    const char* known = bindings_[b].dim;
    if (known == dim || (*known == *dim && std::strcmp(known, dim) == 0)) return &bindings_[b];
  }
  return nullptr;
}

}  // namespace ngramops::detail
