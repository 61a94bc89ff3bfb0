// Checked arguments as kernels see them. Index widths and per-row parameters are resolved at run
// time, so that kernels are templates only on the type they stream.
#pragma once

#include "core/floats.h"
#include "core/portable.h"
#include "ngramops/tensor.h"

namespace ngramops::detail {

/// A 1-D array of integers, or the arithmetic sequence that stands in for an omitted one.
struct Ints {
  /// The low two bits are the logarithm of an entry's size.
  enum class Kind : uint8_t { kSequence = 0, kByte = 4, kInt32 = 2, kUInt32 = 6, kInt64 = 3 };

  void* data = nullptr;
  int64_t stride = 0;
  int64_t first = 0;  ///< Of a sequence.
  Kind kind = Kind::kSequence;

  NGRAMOPS_HOST_DEVICE static Ints constant(int64_t value) { return {.first = value}; }
  NGRAMOPS_HOST_DEVICE static Ints counting() { return {.stride = 1}; }
  NGRAMOPS_HOST_DEVICE bool is_array() const { return kind != Kind::kSequence; }

  /// Each width loads into a variable of its own, so that a GPU need not wait for one entry before
  /// it asks for the next.
  NGRAMOPS_HOST_DEVICE int64_t operator[](int64_t i) const {
    const int64_t at = i * stride;
    const int size_bits = static_cast<int>(kind) & 3;
    const uintptr_t address = reinterpret_cast<uintptr_t>(data) + (at << size_bits);
    const int64_t wide = size_bits == 3 ? *reinterpret_cast<const int64_t*>(address) : 0;
    const uint32_t word = size_bits == 2 ? *reinterpret_cast<const uint32_t*>(address) : 0;
    const uint32_t byte = kind == Kind::kByte ? *reinterpret_cast<const uint8_t*>(address) : 0;
    const uint32_t sign = static_cast<int32_t>(word) >> 31 & (kind == Kind::kInt32 ? ~0u : 0);
    return (is_array() ? 0 : first + at) | wide | int64_t{sign} << 32 | word | byte;
  }

  // The same in a few instructions, for an array that must hold int32 or int64, or bytes.

  NGRAMOPS_HOST_DEVICE int64_t index(int64_t i) const {
    const bool is_wide = kind == Kind::kInt64;
    const int64_t wide = is_wide ? static_cast<const int64_t*>(data)[i * stride] : 0;
    const int32_t word = is_wide ? 0 : static_cast<const int32_t*>(data)[i * stride];
    return wide | word;
  }
  NGRAMOPS_HOST_DEVICE uint8_t byte(int64_t i) const {
    return static_cast<const uint8_t*>(data)[i * stride];
  }

  NGRAMOPS_HOST_DEVICE void prefetch_entry(int64_t i) const {
    if (is_array())
      prefetch(static_cast<char*>(data) + (i * stride << (static_cast<int>(kind) & 3)));
  }

  NGRAMOPS_HOST_DEVICE void set(int64_t i, int64_t value) const {
    const int64_t at = i * stride;
    if (kind == Kind::kInt32) static_cast<int32_t*>(data)[at] = static_cast<int32_t>(value);
    if (kind == Kind::kInt64) static_cast<int64_t*>(data)[at] = value;
    if (kind == Kind::kByte) static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(value);
  }
};

/// A 1-D array of floats, read as float32, or one number.
struct Floats {
  void* data = nullptr;
  int64_t stride = 0;
  float number = 0;
  DType dtype = DType::kFloat32;
  bool is_array = false;

  NGRAMOPS_HOST_DEVICE static Floats constant(float value) { return {.number = value}; }

  NGRAMOPS_HOST_DEVICE float operator[](int64_t i) const {
    if (!is_array) return number;
    const int64_t at = i * stride;
    if (dtype == DType::kFloat32) return static_cast<const float*>(data)[at];
    if (dtype == DType::kFloat16) return to_float(static_cast<const Float16*>(data)[at]);
    if (dtype == DType::kBFloat16) return to_float(static_cast<const BFloat16*>(data)[at]);
    return static_cast<float>(static_cast<const double*>(data)[at]);
  }

  NGRAMOPS_HOST_DEVICE void prefetch_entry(int64_t i) const {
    if (is_array && dtype == DType::kFloat32) prefetch(static_cast<float*>(data) + i * stride);
  }

  /// For arrays that must be float32: those that ops write, and a state's.
  NGRAMOPS_HOST_DEVICE float get(int64_t i) const { return static_cast<float*>(data)[i * stride]; }
  NGRAMOPS_HOST_DEVICE void set(int64_t i, float value) const {
    static_cast<float*>(data)[i * stride] = value;
  }
};

/// An id that does not fit 32 bits counts as -1.
NGRAMOPS_HOST_DEVICE int32_t as_token(int64_t value) {
  return value == static_cast<int32_t>(value) ? static_cast<int32_t>(value) : -1;
}

/// Consecutive int32 or int64 ids.
struct IdSpan {
  void* data;
  bool wide;

  NGRAMOPS_HOST_DEVICE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }

  NGRAMOPS_HOST_DEVICE int32_t token(int64_t i) const {
    return wide ? as_token(static_cast<const int64_t*>(data)[i])
                : static_cast<const int32_t*>(data)[i];
  }

  NGRAMOPS_HOST_DEVICE void set(int64_t i, int64_t value) const {
    if (wide) {
      static_cast<int64_t*>(data)[i] = value;
    } else {
      static_cast<int32_t*>(data)[i] = static_cast<int32_t>(value);
    }
  }

  NGRAMOPS_HOST_DEVICE IdSpan from(int64_t i) const {
    return {static_cast<char*>(data) + i * (wide ? 8 : 4), wide};
  }
};

/// Contiguous rows, `stride` elements apart.
struct Matrix {
  void* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;
  DType dtype = DType::kFloat32;

  template <class T>
  NGRAMOPS_HOST_DEVICE T* row(int64_t r) const {
    return static_cast<T*>(data) + r * stride;
  }

  NGRAMOPS_HOST_DEVICE IdSpan ids(int64_t r) const {
    return IdSpan{data, dtype == DType::kInt64}.from(r * stride);
  }
};

/// Contiguous rows under any number of leading dimensions. Those that one stride cannot cover are
/// kept as folds, innermost first.
struct Rows {
  struct Fold {
    int64_t size, stride;
  };

  void* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;  ///< Of the outermost dimension.
  DType dtype = DType::kFloat32;
  int fold_count = 0;
  Fold folds[kMaxDims - 1] = {};
  int64_t step = 1;  ///< Between a row's elements. Only a 1-D array, which is one row, has another.

  NGRAMOPS_HOST_DEVICE int64_t offset(int64_t r) const {
    int64_t inner = 0;
    NGRAMOPS_NO_UNROLL
    for (int f = 0; f < fold_count; ++f) {
      inner += r % folds[f].size * folds[f].stride;
      r /= folds[f].size;
    }
    return inner + r * stride;
  }

  template <class T>
  NGRAMOPS_HOST_DEVICE T* row(int64_t r) const {
    return static_cast<T*>(data) + offset(r);
  }

  NGRAMOPS_HOST_DEVICE IdSpan ids(int64_t r) const {
    return IdSpan{data, dtype == DType::kInt64}.from(offset(r));
  }
};

Ints as_ints(const ConstTensorView& view);
Floats as_floats(const ConstTensorView& view);
/// A 1-D array is one column.
Matrix as_matrix(const ConstTensorView& view);

/// The rows along the last dimension.
Rows as_rows(const ConstTensorView& view);

/// Every element as a row of its own, so that the last dimension may have any stride.
Rows as_single_elements(const ConstTensorView& view);

}  // namespace ngramops::detail
