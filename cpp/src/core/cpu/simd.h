// Run-time choice of vector instructions.
//
// A `*_simd.cpp` file is compiled once for each level, with NGRAMOPS_SIMD_LEVEL set, and defines
// that level's instance of a class template. It may call only always-inline functions and its own:
// the linker keeps one copy of any other inline function, which might be the AVX-512 one.
#pragma once

#include <type_traits>

namespace ngramops::detail {

enum class SimdLevel { kBaseline, kAvx2, kAvx512 };

SimdLevel active_simd_level();

template <SimdLevel Level>
using SimdTag = std::integral_constant<SimdLevel, Level>;

/// Calls `body` with the SimdTag of the active level.
template <class Body>
decltype(auto) with_simd_level(Body&& body) {
#ifdef NGRAMOPS_X86_SIMD
  if (active_simd_level() == SimdLevel::kAvx512) return body(SimdTag<SimdLevel::kAvx512>{});
  if (active_simd_level() == SimdLevel::kAvx2) return body(SimdTag<SimdLevel::kAvx2>{});
#endif
  return body(SimdTag<SimdLevel::kBaseline>{});
}

#ifdef NGRAMOPS_SIMD_LEVEL
inline constexpr auto kCompiledLevel = static_cast<SimdLevel>(NGRAMOPS_SIMD_LEVEL);
inline constexpr int kVectorBytes = 16 << NGRAMOPS_SIMD_LEVEL;
#endif

}  // namespace ngramops::detail
