// Single PTX instructions.
#pragma once

#include <cstdint>

namespace ngramops::detail::cuda {

#define NGRAMOPS_INSTRUCTION(Out, name, In, instruction, out, in) \
  __device__ __forceinline__ Out name(In x) {                     \
    Out y;                                                        \
    asm(instruction : out(y) : in(x));                            \
    return y;                                                     \
  }
NGRAMOPS_INSTRUCTION(float, float_from_half, uint16_t, "cvt.f32.f16 %0, %1;", "=f", "h")
NGRAMOPS_INSTRUCTION(uint16_t, round_to_half, float, "cvt.rn.f16.f32 %0, %1;", "=h", "f")
NGRAMOPS_INSTRUCTION(uint16_t, round_to_bfloat16, float, "cvt.rn.bf16.f32 %0, %1;", "=h", "f")
NGRAMOPS_INSTRUCTION(uint32_t, halves_from_e4m3, uint16_t, "cvt.rn.f16x2.e4m3x2 %0, %1;", "=r", "h")
NGRAMOPS_INSTRUCTION(uint16_t, round_to_e4m3, float, "cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;",
                     "=h", "f")
NGRAMOPS_INSTRUCTION(uint16_t, round_to_e5m2, float, "cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;",
                     "=h", "f")
NGRAMOPS_INSTRUCTION(int32_t, round_to_int8, float, "cvt.rni.sat.s8.f32 %0, %1;", "=r", "f")
NGRAMOPS_INSTRUCTION(float, approximate_exp2, float, "ex2.approx.ftz.f32 %0, %1;", "=f", "f")
NGRAMOPS_INSTRUCTION(float, approximate_reciprocal, float, "rcp.approx.ftz.f32 %0, %1;", "=f", "f")
/// `x & 0x7fffff | 0x800000`, which the compiler would make two instructions.
NGRAMOPS_INSTRUCTION(uint32_t, significand, uint32_t, "lop3.b32 %0, %1, 0x7fffff, 0x800000, 0xea;",
                     "=r", "r")
/// Each half of the result is filled with the top bit of one byte: of bytes 0 and 1, or 2 and 3.
NGRAMOPS_INSTRUCTION(uint32_t, low_byte_signs, uint32_t, "prmt.b32 %0, %1, 0, 0x9988;", "=r", "r")
NGRAMOPS_INSTRUCTION(uint32_t, high_byte_signs, uint32_t, "prmt.b32 %0, %1, 0, 0xbbaa;", "=r", "r")
#undef NGRAMOPS_INSTRUCTION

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

}  // namespace ngramops::detail::cuda
