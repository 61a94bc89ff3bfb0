// Views of DLPack tensors. Needs <dlpack/dlpack.h>, 1.1 or later, on the include path.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <string>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops {

constexpr DLDataType to_dlpack(DType dtype) {
  constexpr DLDataTypeCode kCodes[] = {
      kDLFloat, kDLFloat, kDLBfloat, kDLFloat, kDLFloat8_e4m3fn, kDLFloat8_e5m2, kDLFloat8_e8m0fnu,
      kDLInt,   kDLInt,   kDLInt,    kDLUInt,  kDLUInt,          kDLUInt,        kDLBool};
  return {static_cast<uint8_t>(kCodes[static_cast<int>(dtype)]),
          static_cast<uint8_t>(8 * dtype_size(dtype)), 1};
}

/// Throws DTypeError for a type that no op takes.
inline DType from_dlpack(DLDataType type) {
  static constexpr auto kKnown = [] {
    std::array<DLDataType, static_cast<int>(DType::kBool) + 1> known{};
    for (size_t i = 0; i < known.size(); ++i) known[i] = to_dlpack(static_cast<DType>(i));
    return known;
  }();
  for (size_t i = 0; i < kKnown.size() && type.lanes == 1; ++i) {
    if (kKnown[i].code == type.code && kKnown[i].bits == type.bits) return static_cast<DType>(i);
  }
  const char* const kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const std::string kind = type.code < std::size(kKinds) ? kKinds[type.code] : "a kind of float";
  throw DTypeError("must have a supported dtype, got " + kind + std::to_string(type.bits));
}

/// What DLPack calls the GPUs of this build.
inline DLDeviceType dlpack_gpu() { return gpu_vendor() == GpuVendor::kAmd ? kDLROCM : kDLCUDA; }

/// A view of the same memory. Throws std::invalid_argument for a device other than the CPU or such
/// a GPU, or for more than 8 dimensions.
inline TensorView from_dlpack(const DLTensor& tensor) {
  TensorView view;
  view.dtype = from_dlpack(tensor.dtype);
  const DLDeviceType place = tensor.device.device_type;
  if (place == dlpack_gpu()) {
    view.device = Device::cuda(tensor.device.device_id);
  } else if (place == kDLCUDAManaged) {
    view.device = device_of_managed_memory(tensor.data);  // DLPack gives it device_id 0.
  } else if (place != kDLCPU && place != kDLCUDAHost && place != kDLROCMHost) {
    const std::string gpu = dlpack_gpu() == kDLROCM ? "ROCm" : "CUDA";
    throw std::invalid_argument("must be on the CPU or a " + gpu + " GPU, got DLPack device type " +
                                std::to_string(place));
  }
  if (tensor.ndim > kMaxDims) {
    throw std::invalid_argument("must have at most 8 dimensions, got " +
                                std::to_string(tensor.ndim));
  }
  view.data = tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
  view.ndim = tensor.ndim;
  for (int d = 0; d < view.ndim; ++d) {
    view.shape[d] = tensor.shape[d];
    if (tensor.strides) view.strides[d] = tensor.strides[d];
  }
  if (!tensor.strides) view.set_contiguous_strides();
  return view;
}

}  // namespace ngramops
