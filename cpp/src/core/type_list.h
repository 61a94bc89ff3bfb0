// From a run-time DType to a C++ type.
#pragma once

#include "core/portable.h"
#include "ngramops/tensor.h"

namespace ngramops::detail {

template <class T>
inline constexpr DType kDTypeOf = T::kDType;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<int8_t> = DType::kInt8;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <>
inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;

template <class... Types>
struct TypeList {
  /// Calls `body` with a value of the listed type that `dtype` names.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <class Body>
  NGRAMOPS_HOST_DEVICE static void with(DType dtype, const Body& body) {
    static_cast<void>(((dtype == kDTypeOf<Types> && (body(Types{}), true)) || ...));
  }
};

}  // namespace ngramops::detail
