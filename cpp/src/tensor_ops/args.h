// The checked arguments of this family, and the back ends that run them.
#pragma once

#include "core/gpu/runtime.h"
#include "tensor_ops/map_rules.h"

namespace ngramops::detail {

/// Each row of `in` is the parts' rows one after another, or interleaved.
struct SplitArgs {
  static constexpr int kMaxParts = 8;

  Rows in;
  int count = 0;
  bool interleaved = false;
  Rows parts[kMaxParts] = {};
};

/// Calls `body` with `count`, from 2 to kMaxParts, as a constant.
template <int Count = 2, class Body>
[[gnu::always_inline]] inline void with_part_count(int count, const Body& body) {
  if (count == Count) return body(std::integral_constant<int, Count>{});
  if constexpr (Count < SplitArgs::kMaxParts) with_part_count<Count + 1>(count, body);
}

struct ArgmaxArgs {
  Rows in;
  Rows out;  ///< One element a row.
};

struct TopKArgs {
  Rows in, values, indices;
  int32_t k;
  bool by_position;
};

void run_cpu(const MapArgs& args);
void run_cpu(const SplitArgs& args);
void run_cpu(const ArgmaxArgs& args);
void run_cpu(const TopKArgs& args);
void run_cuda(const MapArgs& args, cuda::Stream stream);
void run_cuda(const SplitArgs& args, cuda::Stream stream);
void run_cuda(const ArgmaxArgs& args, cuda::Stream stream);
void run_cuda(const TopKArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail
