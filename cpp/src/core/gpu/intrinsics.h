// Single GPU instructions that rules for both devices use. It is empty for a host compiler.
#pragma once

#ifdef __CUDACC__
#include "ngramops/tensor.h"

namespace ngramops::detail::cuda {

#define NGRAMOPS_PTX(Out, name, In, instruction, out, in) \
  __device__ __forceinline__ Out name(In x) {             \
    Out y;                                                \
    asm(instruction : out(y) : in(x));                    \
    return y;                                             \
  }
NGRAMOPS_PTX(float, float_from_half, uint16_t, "cvt.f32.f16 %0, %1;", "=f", "h")
NGRAMOPS_PTX(uint16_t, round_to_half, float, "cvt.rn.f16.f32 %0, %1;", "=h", "f")
NGRAMOPS_PTX(uint16_t, round_to_bfloat16, float, "cvt.rn.bf16.f32 %0, %1;", "=h", "f")
NGRAMOPS_PTX(uint32_t, halves_from_e4m3, uint16_t, "cvt.rn.f16x2.e4m3x2 %0, %1;", "=r", "h")
NGRAMOPS_PTX(uint16_t, round_to_e4m3, float, "cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;", "=h", "f")
NGRAMOPS_PTX(uint16_t, round_to_e5m2, float, "cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;", "=h", "f")
NGRAMOPS_PTX(int32_t, round_to_int8, float, "cvt.rni.sat.s8.f32 %0, %1;", "=r", "f")
NGRAMOPS_PTX(float, approximate_exp2, float, "ex2.approx.ftz.f32 %0, %1;", "=f", "f")
NGRAMOPS_PTX(float, approximate_reciprocal, float, "rcp.approx.ftz.f32 %0, %1;", "=f", "f")
/// `x & 0x7fffff | 0x800000`, which the compiler would make two instructions.
NGRAMOPS_PTX(uint32_t, significand, uint32_t, "lop3.b32 %0, %1, 0x7fffff, 0x800000, 0xea;", "=r",
             "r")
/// Each half of the result is filled with the top bit of one byte: of bytes 0 and 1, or 2 and 3.
NGRAMOPS_PTX(uint32_t, low_byte_signs, uint32_t, "prmt.b32 %0, %1, 0, 0x9988;", "=r", "r")
NGRAMOPS_PTX(uint32_t, high_byte_signs, uint32_t, "prmt.b32 %0, %1, 0, 0xbbaa;", "=r", "r")
#undef NGRAMOPS_PTX

/// The maximum of each float of type `T` in the two words; NaN if either is.
template <class T>
__device__ __forceinline__ uint32_t packed_max(uint32_t a, uint32_t b) {
  uint32_t larger;
  if constexpr (sizeof(T) == 4) {
    asm("max.NaN.f32 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else if constexpr (T::kDType == DType::kFloat16) {
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  }
  return larger;
}

__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Both arguments are multiples of 16. Before Hopper it does nothing.
__device__ __forceinline__ void prefetch_bulk([[maybe_unused]] const void* address,
                                              [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

__device__ __forceinline__ bool is_first_active_lane() {
  return threadIdx.x % 32 == __ffs(__activemask()) - 1;
}

}  // namespace ngramops::detail::cuda
#endif
