#include "core/views.h"

namespace ngramops {

const char* dtype_name(DType dtype) {
  static constexpr const char* kNames[] = {
      "float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu",
      "int8",    "int32",   "int64",    "uint8",   "uint32",        "uint64",      "bool"};
  return kNames[static_cast<int>(dtype)];
}

namespace detail {
namespace {

Rows fold_dimensions(const ConstTensorView& view, int leading, int64_t width) {
  Rows rows{.data = const_cast<void*>(view.data), .rows = 1, .width = width, .dtype = view.dtype};
  Rows::Fold open{1, width};
  for (int d = leading - 1; d >= 0; --d) {
    rows.rows *= view.shape[d];
    if (view.shape[d] == 1) continue;
    if (open.size > 1 && view.strides[d] == open.size * open.stride) {
      open.size *= view.shape[d];
      continue;
    }
    if (open.size > 1) rows.folds[rows.fold_count++] = open;
    open = {view.shape[d], view.strides[d]};
  }
  rows.stride = open.stride;
  return rows;
}

}  // namespace

Ints as_ints(const ConstTensorView& view) {
  const int size = dtype_size(view.dtype);
  const auto kind = size == 8                      ? Ints::Kind::kInt64
                    : size == 1                    ? Ints::Kind::kByte
                    : view.dtype == DType::kUInt32 ? Ints::Kind::kUInt32
                                                   : Ints::Kind::kInt32;
  return {.data = const_cast<void*>(view.data), .stride = view.strides[0], .kind = kind};
}

Floats as_floats(const ConstTensorView& view) {
  return {.data = const_cast<void*>(view.data),
          .stride = view.strides[0],
          .dtype = view.dtype,
          .is_array = true};
}

Matrix as_matrix(const ConstTensorView& view) {
  const int64_t width = view.ndim > 1 ? view.shape[1] : 1;
  return {const_cast<void*>(view.data), view.shape[0], width, view.strides[0], view.dtype};
}

Rows as_rows(const ConstTensorView& view) {
  if (view.ndim == 0) return as_single_elements(view);
  Rows rows = fold_dimensions(view, view.ndim - 1, view.shape[view.ndim - 1]);
  if (rows.width > 1) rows.step = view.strides[view.ndim - 1];
  return rows;
}

Rows as_single_elements(const ConstTensorView& view) { return fold_dimensions(view, view.ndim, 1); }

}  // namespace detail
}  // namespace ngramops
