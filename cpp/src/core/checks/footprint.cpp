#include "core/checks/footprint.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace ngramops::detail {

Footprint footprint_of(const ConstTensorView& view) {
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  if (view.size() == 0) return {0, 0, 0, 0};
  const int64_t item = dtype_size(view.dtype);
  Footprint print{address, address + item, static_cast<uint64_t>(item), 0};
  uint64_t outer_reach = 0;
  for (int d = view.ndim - 1; d >= 0; --d) {
    if (view.shape[d] == 1) continue;
    const uint64_t step = std::abs(view.strides[d]) * item;
    const uint64_t reach = step * (view.shape[d] - 1);
    view.strides[d] < 0 ? print.begin -= reach : print.end += reach;
    print.outer_pitch = std::max(print.outer_pitch, step);
    if (step == print.outer_pitch) outer_reach = reach;
    if (step <= print.run) {
      print.run += reach;
    } else {
      print.pitch = std::gcd(print.pitch, step);
    }
  }
  print.outer_run = print.end - print.begin - outer_reach;
  return print;
}

bool overlap(const Footprint& a, const Footprint& b) {
  if (a.end <= b.begin || b.end <= a.begin) return false;
  if (a.begin > b.begin) return overlap(b, a);
  const auto apart = [&](uint64_t pitch, uint64_t a_run, uint64_t b_run) {
    if (pitch == 0) return false;
    const uint64_t phase = (b.begin - a.begin) % pitch;
    return phase >= a_run && phase + b_run <= pitch;
  };
  return !apart(std::gcd(a.pitch, b.pitch), a.run, b.run) &&
         !apart(std::gcd(a.outer_pitch, b.outer_pitch), a.outer_run, b.outer_run);
}

bool overlaps_itself(const ConstTensorView& view) {
  if (view.size() == 0) return false;
  for (int d = 0; d < view.ndim; ++d) {
    if (view.shape[d] == 1) continue;
    const int64_t step = std::abs(view.strides[d]);
    int64_t finer_reach = 0;
    for (int e = 0; e < view.ndim; ++e) {
      const int64_t other = std::abs(view.strides[e]);
      if (e != d && other <= step) finer_reach += other * (view.shape[e] - 1);
    }
    if (step <= finer_reach) return true;
  }
  return false;
}

bool same_elements(const ConstTensorView& a, const ConstTensorView& b) {
  if (a.data != b.data || a.ndim != b.ndim || dtype_size(a.dtype) != dtype_size(b.dtype)) {
    return false;
  }
  for (int d = 0; d < a.ndim; ++d) {
    if (a.shape[d] != b.shape[d] || (a.shape[d] > 1 && a.strides[d] != b.strides[d])) return false;
  }
  return true;
}

}  // namespace ngramops::detail
