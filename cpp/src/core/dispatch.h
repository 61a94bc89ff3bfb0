// From checked arguments to a back end. Each argument struct declares `run_cpu` and `run_cuda`.
#pragma once

#include "core/checks/checker.h"

namespace ngramops::detail {

template <class Args>
void dispatch(const Checker& check, const Args& args) {
#ifdef NGRAMOPS_WITH_CUDA
  if (check.device().is_cuda()) {
    run_cuda(args, check.stream());
    return check.end_use();
  }
#else
  static_cast<void>(check);  // It has refused CUDA arrays.
#endif
  run_cpu(args);
}

}  // namespace ngramops::detail
