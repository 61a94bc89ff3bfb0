// A cluster follows one request's path. What outlasts a pass is in shared memory.
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/drafts/args.h"
#include "sampling/gpu/row_passes.cuh"

namespace ngramops::detail {
namespace {

using Launch = SelectionLaunch<WithOdds<VerifyArgs>>;

struct PathMemory {
  RowParams params;
  Proposal proposal;
  int32_t node, depth;

  __device__ static PathMemory& get() {
    NGRAMOPS_SHARED(PathMemory, memory);
    return memory;
  }
};

/// Returns whether the request is read.
__device__ __noinline__ bool open_request(const VerifyArgs& args) {
  const Fault found = args.fault<BlockTeam>(cluster_id(), args.sampling.log.enabled());
  if (threadIdx.x == 0) PathMemory::get().node = PathMemory::get().depth = 0;
  const bool faulty = BlockTeam::any(bool(found));
  if (cluster_rank() == 0) args.sampling.log.report(found);
  warp_sync();
  return !faulty && !args.drafts.is_padding(cluster_id());
}

template <class Passes>
__device__ __noinline__ void draw_in_passes(const Launch& launch) {
  Passes row{launch};
  const PathMemory& path = PathMemory::get();
  const int32_t token = launch.args.draw(cluster_id(), row, path.params, path.proposal);
  __syncthreads();
  if (threadIdx.x == 0) PassMemory::get().drawn.token = token;
  __syncthreads();
}

/// Stores the token, and goes to the next node. Returns whether there is one.
__device__ __noinline__ bool advance(const VerifyArgs& args) {
  PathMemory& path = PathMemory::get();
  const int32_t token = PassMemory::get().drawn.token;
  const int32_t child = args.drafts.child<BlockTeam>(cluster_id(), path.node, token);
  cluster_sync();  // No block reads another's memory any more.
  if (threadIdx.x == 0 && token >= 0) {
    if (cluster_rank() == 0) args.store(cluster_id(), path.depth, path.node, token);
    ++path.depth, path.node = child;
  }
  __syncthreads();
  return child >= 0;
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    verify_draft_kernel(const __grid_constant__ Launch launch) {
  using Passes = ClusterPasses<ContiguousRow<T>, kOneBlockPerSm, Launch>;
  const VerifyArgs& args = launch.args;
  PathMemory& path = PathMemory::get();
  SelectionMemory::get().histogram.init_multipliers(false);
  pdl_wait_and_trigger();
  for (bool goes_on = open_request(args); goes_on; goes_on = advance(args)) {
    if (threadIdx.x == 0) {
      PassMemory::get().logits = args.drafts.logits_of(cluster_id(), path.node);
      PassMemory::get().width = static_cast<int32_t>(args.drafts.logits.width);
    } else if (threadIdx.x == kWarpSize) {
      path.proposal = args.prepare(cluster_id(), path.node, path.depth, path.params);
      SampleMemory::get().job.params = path.params;
      SampleMemory::get().plan = path.params.first_pass_plan();
    }
    SelectionMemory::get().histogram.clear();
    __syncthreads();
    Passes::init(launch);
    __syncthreads();
    if (path.params.reads_row() && path.proposal.token < 0 && !args.sampling.filters.has_sigmas())
      Passes::run(launch, [] {});
    else
      draw_in_passes<Passes>(launch);
  }
  if (cluster_rank() == 0) args.end_path<BlockTeam>(cluster_id(), path.depth);
}

}  // namespace

void run_cuda(const VerifyArgs& given, Stream stream) {
  const int64_t batch = given.tokens.rows;
  const Matrix& logits = given.drafts.logits;
  const SliceGrid grid = plan_selection(stream, batch, logits.width, logits.dtype);
  const WithOdds<VerifyArgs> args{given, plan_redraw_odds(stream, batch)};
  FloatTypes::with(logits.dtype, [&]<class T>(T) {
    launch_selection<verify_draft_kernel<T, cuda::kPortable>, verify_draft_kernel<T, true>>(
        stream, args, batch, logits.dtype, grid);
  });
}

template void run_cuda(const ValueCheck<VerifyArgs>&, Stream);

}  // namespace ngramops::detail
