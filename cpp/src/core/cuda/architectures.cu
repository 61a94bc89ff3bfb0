#include "core/cuda/checked.h"

namespace ngramops::detail::cuda {

int compiled_architecture(int capability) {
  int best = 0;
  for (const int listed : {__CUDA_ARCH_LIST__}) {
    if (listed / 10 <= capability) best = listed / 10;  // nvcc lists them in ascending order.
  }
  return best;
}

}  // namespace ngramops::detail::cuda
