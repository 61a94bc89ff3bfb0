// Non-owning views of arrays, and per-row parameters.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <type_traits>

namespace ngramops {

enum class DType : uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat8E8M0,
  kInt8,
  kInt32,
  kInt64,
  kUInt8,
  kUInt32,
  kUInt64,
  kBool,
};

/// The name that NumPy and torch give the type.
const char* dtype_name(DType dtype);

constexpr int dtype_size(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
    case DType::kInt64:
    case DType::kUInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
    case DType::kUInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    default:
      return 1;
  }
}

enum class DeviceType : uint8_t { kCpu, kCuda };

struct Device {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceType::kCuda, index}; }
  constexpr bool is_cuda() const { return type == DeviceType::kCuda; }
  friend constexpr bool operator==(Device, Device) = default;
};

inline constexpr int kMaxDims = 8;

/// Strides count elements. `data` must be aligned to the element size.
template <class Void>
struct BasicTensorView {
  Void* data = nullptr;
  DType dtype = DType::kFloat32;
  Device device;
  int ndim = 0;
  std::array<int64_t, kMaxDims> shape{};
  std::array<int64_t, kMaxDims> strides{};

  BasicTensorView() = default;

  /// A contiguous row-major array. Assign to `strides` for any other layout.
  BasicTensorView(Void* first, DType type, std::initializer_list<int64_t> sizes, Device place = {})
      : data(first), dtype(type), device(place) {
    if (sizes.size() > kMaxDims) throw std::invalid_argument("a view has at most 8 dimensions");
    for (const int64_t size : sizes) shape[ndim++] = size;
    set_contiguous_strides();
  }

  /// A writable view converts to a read-only one.
  template <class Other>
    requires(std::is_const_v<Void> && !std::is_const_v<Other>)
  BasicTensorView(const BasicTensorView<Other>& other)
      : data(other.data),
        dtype(other.dtype),
        device(other.device),
        ndim(other.ndim),
        shape(other.shape),
        strides(other.strides) {}

  void set_contiguous_strides() {
    int64_t stride = 1;
    for (int d = ndim - 1; d >= 0; --d) {
      strides[d] = stride;
      stride *= shape[d];
    }
  }

  int64_t size() const {
    int64_t product = 1;
    for (int d = 0; d < ndim; ++d) product *= shape[d];
    return product;
  }
};

using TensorView = BasicTensorView<void>;
using ConstTensorView = BasicTensorView<const void>;

/// One number for the whole batch, or an array of exactly `[batch]`.
template <class T>
struct PerRow {
  T number{};
  std::optional<ConstTensorView> array;

  PerRow(T value) : number(value) {}
  template <class Void>
  PerRow(const BasicTensorView<Void>& values) : array(values) {}
};

}  // namespace ngramops
