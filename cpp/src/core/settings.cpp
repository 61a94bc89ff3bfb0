#include "core/settings.h"

#include <sched.h>
#ifdef NGRAMOPS_X86_SIMD
#include <cpuid.h>
#endif

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "core/checks/errors.h"
#include "core/gpu/runtime.h"

namespace ngramops {
namespace detail {
namespace {

constexpr const char* kSimdNames[] = {"baseline", "avx2", "avx512"};

int integer_setting(const char* name, int fallback, int low, int high) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return fallback;
  int value = low - 1;
  const char* end = text + std::strlen(text);
  if (std::from_chars(text, end, value).ptr != end || value < low || value > high) {
    fail("ngramops", name, " must be an integer from ", low, " to ", high, ", got '", text, "'");
  }
  return value;
}

SimdLevel best_simd_level() {
#ifdef NGRAMOPS_X86_SIMD
  unsigned unused, features = 0;  // Clang's builtin knows F16C only from version 19 on.
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(features & bit_F16C))
    return SimdLevel::kBaseline;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? SimdLevel::kAvx512 : SimdLevel::kAvx2;
#else
  return SimdLevel::kBaseline;
#endif
}

SimdLevel simd_setting() {
  const char* text = std::getenv("NGRAMOPS_SIMD");
  if (text == nullptr || *text == '\0') return best_simd_level();
  for (int level = 0; level < 3; ++level) {
    if (std::strcmp(text, kSimdNames[level]) == 0) {
      return std::min(static_cast<SimdLevel>(level), best_simd_level());
    }
  }
  fail("ngramops", "NGRAMOPS_SIMD must be baseline, avx2 or avx512, got '", text, "'");
}

int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::clamp<int>(std::thread::hardware_concurrency(), 1, kMaxThreads);
}

Settings read_settings() {
  const int checks = integer_setting("NGRAMOPS_CHECK", -1, 0, 1);
  return {
      .value_checks = checks < 0 ? ValueChecks::kDefault
                      : checks   ? ValueChecks::kOn
                                 : ValueChecks::kOff,
      .threads = integer_setting("NGRAMOPS_NUM_THREADS", usable_cores(), 1, kMaxThreads),
      .simd = simd_setting(),
      .max_cluster =
          integer_setting("NGRAMOPS_MAX_CLUSTER", cuda::kMaxCluster, 1, cuda::kMaxCluster),
      .dependent_launch = integer_setting("NGRAMOPS_PDL", 1, 0, 1) == 1,
  };
}

}  // namespace

const Settings& settings() {
  static const Settings values = read_settings();
  return values;
}

SimdLevel active_simd_level() { return settings().simd; }

}  // namespace detail

const char* simd_level() { return detail::kSimdNames[static_cast<int>(detail::settings().simd)]; }

}  // namespace ngramops
