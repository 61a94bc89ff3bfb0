#include "core/cuda/for_each.cuh"
#include "sampling/state_rules.h"

namespace ngramops::detail {

template void run_cuda(const ForEach<InitializeState>&, cuda::Stream);
template void run_cuda(const ForEach<ConfigureSlots>&, cuda::Stream);
template void run_cuda(const ForEach<ResetSlots>&, cuda::Stream);
template void run_cuda(const ForEach<RecordTokens>&, cuda::Stream);
template void run_cuda(const ForEach<DecayTopP>&, cuda::Stream);

}  // namespace ngramops::detail
