#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/state/rules.h"

namespace ngramops::detail {

template void run_cuda(const ForEachTeam<InitializeState>&, cuda::Stream);
template void run_cuda(const ForEach<ConfigureSlots>&, cuda::Stream);
template void run_cuda(const ForEachTeam<ResetSlots>&, cuda::Stream);
template void run_cuda(const ForEach<RecordTokens>&, cuda::Stream);
template void run_cuda(const ForEach<DecayTopP>&, cuda::Stream);

template void run_cuda(const ValueCheck<SlotRows<false>>&, cuda::Stream);
template void run_cuda(const ValueCheck<SlotRows<true>>&, cuda::Stream);
template void run_cuda(const ValueCheck<ConfigureSlots>&, cuda::Stream);

}  // namespace ngramops::detail
