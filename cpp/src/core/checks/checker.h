// Checks the arguments of one call and turns them into kernel views. Sizes bind by name: the first
// argument to use "batch" sets it, and later ones must agree.
#pragma once

#include <initializer_list>
#include <limits>
#include <span>

#include "core/checks/errors.h"
#include "core/checks/footprint.h"
#include "core/gpu/memory.h"
#include "core/views.h"

namespace ngramops::detail {

struct TypeSet {
  uint32_t mask = 0;

  template <class... Rest>
  constexpr TypeSet(DType first, Rest... rest) {
    for (const DType dtype : {first, rest...}) mask |= 1u << static_cast<int>(dtype);
  }
  constexpr bool has(DType dtype) const { return mask >> static_cast<int>(dtype) & 1; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.mask |= mask;
    return other;
  }
};

void describe(std::ostream& out, TypeSet types);

inline constexpr TypeSet kFloatTypes{DType::kFloat32, DType::kFloat16, DType::kBFloat16};
inline constexpr TypeSet kIndexTypes{DType::kInt32, DType::kInt64};
inline constexpr TypeSet kFlagTypes = kIndexTypes | TypeSet{DType::kBool, DType::kUInt8};
inline constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

/// A named size, or a fixed one.
struct Dim {
  const char* name = nullptr;
  int64_t size = 0;

  Dim() = default;
  Dim(const char* label) : name(label) {}
  Dim(int64_t fixed) : size(fixed) {}
};

struct Shape {
  int ndim = 0;
  Dim dims[kMaxDims + 1];

  Shape(std::initializer_list<Dim> list) {
    for (const Dim dim : list) dims[ndim++] = dim;
  }

  /// The view's own shape, less its last `dropped` dimensions.
  static Shape of(const ConstTensorView& view, int dropped = 0) {
    Shape shape{};
    for (int d = 0; d < view.ndim - dropped; ++d) shape.dims[shape.ndim++] = view.shape[d];
    return shape;
  }

  Shape then(Dim last) const {
    Shape shape = *this;
    shape.dims[shape.ndim++] = last;
    return shape;
  }
};

/// What the last dimension of an array with several must be like.
enum class Layout { kContiguousRows, kAnyStrides };

class Checker {
 public:
  Checker(const char* op, const Context& context) : op_(op), context_(context) {}

  /// Checks type, shape, device and layout, and that no output overlaps the array.
  void input(const char* name, const ConstTensorView& view, TypeSet types, const Shape& shape,
             Layout layout = Layout::kContiguousRows);

  /// As `input`, for an array that CUDA kernels may also read from pinned host memory. Returns the
  /// view as the call's device addresses it.
  ConstTensorView input_or_pinned(const char* name, const ConstTensorView& view, TypeSet types,
                                  const Shape& shape);

  /// As `input`, and overlaps nothing, except that it may be one of `in_place` itself.
  void output(const char* name, const ConstTensorView& view, TypeSet types, const Shape& shape,
              std::initializer_list<const ConstTensorView*> in_place = {},
              Layout layout = Layout::kContiguousRows);

  /// As `output` for each of any number of arrays, after which no others may be checked.
  void outputs(const char* name, std::span<const TensorView> views, TypeSet types,
               const Shape& shape);

  Ints index_input(const char* name, const ConstTensorView& view, Dim size);
  Ints index_output(const char* name, const TensorView& view, Dim size);
  Floats float32_output(const char* name, const TensorView& view, Dim size);

  /// Per-row parameters. A number must lie in [low, high].
  Floats per_row(const char* name, const PerRow<float>& value, float low, float high);
  Ints per_row(const char* name, const PerRow<int64_t>& value, int64_t low = -kNoLimit - 1,
               TypeSet types = kIndexTypes);

  /// An optional `[batch]` array of rows of `table`, which has `limit`; by default 0..batch-1.
  Ints row_indices(const char* name, const std::optional<ConstTensorView>& view, const char* table,
                   int64_t limit);

  /// Whether any of those parameters or rows has been an array.
  bool has_row_arrays() const { return has_row_arrays_; }

  void require_range(const char* name, int64_t value, int64_t low, int64_t high = kNoLimit) const;

  /// Binds a size that no array has set.
  void bind(const char* dim, int64_t size, const char* source);
  int64_t size(const char* dim) const;

  /// Whether the values inside arrays are checked before the op runs, by `check_values`.
  bool checks_first() const;

  /// Where the op's kernel reports bad values.
  FaultLog fault_log() const;

  /// The call's kernel reads `memory`, and `dispatch` calls `end_use` once it is launched.
  void begin_use(const cuda::Memory& memory);
  void end_use() const {
    for (int i = 0; i < in_use_count_; ++i) in_use_[i]->end_use(stream());
  }

  template <class Error = std::invalid_argument, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail<Error>(op_, parts...);
  }

  const char* op() const { return op_; }
  Device device() const { return device_; }
  cuda::Stream stream() const { return {op_, device_.index, context_.stream}; }
  bool capturing() const { return device_.is_cuda() && cuda::is_capturing(stream()); }

 private:
  struct Binding {
    const char* dim;
    int64_t size;
    const char* source;
  };
  struct Argument {
    const char* name;
    Footprint footprint;
    bool written;
  };
  static constexpr int kMaxBindings = 16;
  static constexpr int kMaxArguments = 32;
  static constexpr int kMaxInUse = 2;

  void check_array(const char* name, const ConstTensorView& view, TypeSet types, const Shape& shape,
                   Layout layout);
  void check_shape(const char* name, const ConstTensorView& view, const Shape& shape);
  [[noreturn]] void fail_shape(const char* name, const ConstTensorView& view,
                               const Shape& shape) const;
  void record(const char* name, const ConstTensorView& view, bool written, bool in_place);
  const Binding* find(const char* dim) const;
  ValueChecks value_checks() const;

  const char* op_;
  Context context_;
  Device device_;
  bool has_row_arrays_ = false;
  int binding_count_ = 0;
  int argument_count_ = 0;
  Binding bindings_[kMaxBindings];
  Argument arguments_[kMaxArguments];
  int in_use_count_ = 0;
  const cuda::Memory* in_use_[kMaxInUse];
};

}  // namespace ngramops::detail
