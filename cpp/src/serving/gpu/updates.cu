#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "serving/updates.h"

namespace ngramops::detail {

template void run_cuda(const ForEachTeam<ClearSlots>&, cuda::Stream);
template void run_cuda(const ForEachTeam<CopyBytes>&, cuda::Stream);
template void run_cuda(const ForEachTeam<AddRequest>&, cuda::Stream);
template void run_cuda(const ForEachTeam<ForkRequest>&, cuda::Stream);
template void run_cuda(const ForEachTeam<AppendTokens>&, cuda::Stream);

template void run_cuda(const ValueCheck<AddRequest>&, cuda::Stream);
template void run_cuda(const ValueCheck<AppendTokens>&, cuda::Stream);

}  // namespace ngramops::detail
