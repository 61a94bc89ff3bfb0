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
  int32_t node, depth;

  __device__ static PathMemory& get() {
    NGRAMOPS_SHARED(PathMemory, memory);
    return memory;
  }
};

/// For one thread.
__device__ void point_at(const VerifyArgs& args, int32_t node) {
  PathMemory::get().node = node;
  PassMemory::get().logits = args.drafts.logits_of(cluster_id(), max_of(node, 0));
  PassMemory::get().width = static_cast<int32_t>(args.drafts.logits.width);
}

/// Returns whether the request is read.
__device__ __forceinline__ bool open_request(const VerifyArgs& args) {
  const Fault found = args.fault<BlockTeam>(cluster_id(), args.sampling.log.enabled());
  PathMemory& path = PathMemory::get();
  if (threadIdx.x == kWarpSize) path.params = args.params_of(cluster_id());
  if (threadIdx.x == 2 * kWarpSize) path.depth = 0, point_at(args, 0);
  const bool faulty = BlockTeam::any(bool(found));
  if (cluster_rank() == 0) args.sampling.log.report(found);
  return !faulty && !args.drafts.is_padding(cluster_id());
}

template <class Passes>
__device__ __noinline__ void draw_in_passes(const Launch& launch) {
  Passes row{launch};
  const PathMemory& path = PathMemory::get();
  RowParams params = path.params;
  const Proposal proposal = launch.args.prepare(cluster_id(), path.node, path.depth, params);
  const int32_t token = launch.args.draw(cluster_id(), row, params, proposal);
  __syncthreads();
  if (threadIdx.x == 0) SampleMemory::get().drawn.token = token;
  __syncthreads();
}

/// Stores the token, and goes to the next node. Returns whether there is one.
__device__ __forceinline__ bool advance(const VerifyArgs& args) {
  PathMemory& path = PathMemory::get();
  const int32_t token = SampleMemory::get().drawn.token;
  const int32_t node = path.node, depth = path.depth;
  const int32_t child = args.drafts.child<BlockTeam>(cluster_id(), node, token);
  cluster_sync();  // No block reads another's memory any more.
  if (threadIdx.x == 0 && token >= 0 && cluster_rank() == 0)
    args.store(cluster_id(), depth, node, token);
  if (threadIdx.x == kWarpSize) path.depth = depth + (token >= 0), point_at(args, child);
  __syncthreads();
  return child >= 0;
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    verify_draft_kernel(const __grid_constant__ Launch launch) {
  if (kNeverLaunched<kOneBlockPerSm>) return;
  using Passes = ClusterPasses<ContiguousRow<T>, kOneBlockPerSm, Launch>;
  const VerifyArgs& args = launch.args;
  PathMemory& path = PathMemory::get();
  SelectionMemory::get().histogram.init_multipliers(false);
  pdl_wait_and_trigger();
  for (bool goes_on = open_request(args); goes_on; goes_on = advance(args)) {
    if (threadIdx.x == kWarpSize) {
      SampleMemory::get().job.params = path.params;
      SampleMemory::get().plan = path.params.first_pass_plan(most_bounded_top_k());
    }
    SelectionMemory::get().histogram.clear();
    Passes::init(launch);
    __syncthreads();
    // The last warps have the least of the row.
    const auto meanwhile = [&] {
      if (threadIdx.x == kSelectThreads - 1)
        args.prepare(cluster_id(), path.node, path.depth, SampleMemory::get().job.params);
    };
    if (threadIdx.x == kSelectThreads - 1 - kWarpSize)
      prefetch_after(args.drafts, cluster_id(), path.node);
    if (path.params.reads_row() && !args.drafts.has_probs && !args.sampling.filters.has_sigmas())
      Passes::run(meanwhile);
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
  const WithOdds<VerifyArgs> args(given, stream, batch);
  FloatTypes::with(logits.dtype, [&]<class T>(T) {
    launch_selection<verify_draft_kernel<T, kAlwaysOneBlockPerSm>, verify_draft_kernel<T, true>>(
        stream, args, batch, logits.dtype, grid);
  });
}

template void run_cuda(const ValueCheck<VerifyArgs>&, Stream);

}  // namespace ngramops::detail
