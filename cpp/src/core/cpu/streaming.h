// Prefetching for the CPU's passes over memory that is not cached.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

/// On Zen 4, asking makes a pass up to 1.5 times as long.
[[gnu::always_inline]] inline bool prefetching_pays() {
#ifdef __x86_64__
  return !__builtin_cpu_is("amd");
#else
  return true;
#endif
}

/// Whether to cut a pass into pieces and prefetch for each. The pieces alone slow it, and a short
/// pass is likely to find its bytes cached.
[[gnu::always_inline]] inline bool is_streamed(int64_t bytes) {
  return bytes >= 1 << 20 && prefetching_pays();
}

/// As much as is worth asking for at once.
inline constexpr int64_t kPrefetchBytes = 1024;

/// For a pass that is about to touch `bytes` at `at`: asks for as many, a page further on.
/// Intel's own prefetcher stops at each page's end. Addresses past the array do no harm.
[[gnu::always_inline]] inline void prefetch_ahead(const void* at, int64_t bytes) {
  if (!prefetching_pays()) return;
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(at) + 4096;
#pragma GCC unroll 16
  for (int64_t line = 0; line < bytes; line += 64)
    prefetch(reinterpret_cast<const void*>(ahead + line));
}

}  // namespace ngramops::detail
