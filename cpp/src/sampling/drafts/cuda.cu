// A cluster follows one request's path. What outlasts a pass is in shared memory.
//
// A small batch would leave most of the card idle. So there a cluster samples each row, on the path
// or not, and a second launch follows the paths through their tokens.
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/drafts/args.h"
#include "sampling/gpu/row_passes.cuh"

namespace ngramops::detail {
namespace {

struct VerifyPlan : WithOdds<VerifyArgs> {
  uint32_t clusters_a_request;  ///< One, or one for each node.

  __device__ bool has_one_node() const { return clusters_a_request > 1; }
};

using Launch = SelectionLaunch<VerifyPlan>;

struct PathMemory {
  RowParams params;
  int32_t request, node, depth;
  Proposal proposal;  ///< This and the draw's `u` are only for `draw_in_passes`.
  Fraction u;

  __device__ static PathMemory& get() {
    NGRAMOPS_SHARED(PathMemory, memory);
    return memory;
  }
};

/// For one thread.
__device__ void point_at(const VerifyArgs& args, int32_t node) {
  PathMemory::get().node = node;
  PassMemory::get().logits = args.drafts.logits_of(PathMemory::get().request, max_of(node, 0));
  PassMemory::get().width = static_cast<int32_t>(args.drafts.logits.width);
}

/// Returns whether the cluster has a row to read.
__device__ __forceinline__ bool open_request(const VerifyPlan& args) {
  const int32_t b = cluster_id() / args.clusters_a_request;
  const int32_t node = cluster_id() - b * args.clusters_a_request;
  const Fault found = args.fault<BlockTeam>(b, args.sampling.log.enabled());
  PathMemory& path = PathMemory::get();
  if (threadIdx.x == kWarpSize) path.params = args.params_of(b);
  if (threadIdx.x == 2 * kWarpSize) path.request = b, path.depth = 0, point_at(args, node);
  const bool reads = !BlockTeam::any(bool(found)) && !args.drafts.is_padding(b);
  if (cluster_rank() == 0 && node == 0) args.sampling.log.report(found);
  if (!reads || node == 0) return reads;
  const int32_t depth = args.drafts.depth_of(b, node);
  if (threadIdx.x == 0) path.depth = depth;
  return depth >= 0;
}

/// For one thread.
__device__ __noinline__ void load_proposal(const VerifyArgs& args) {
  PathMemory& path = PathMemory::get();
  RowParams params;
  path.proposal = args.prepare(path.request, path.node, path.depth, params), path.u = params.u;
}

/// The kernel may have made the first of them.
template <class Passes>
struct LaterPasses : Passes {
  bool has_result;

  __device__ SampleResult pass(const RowParams& params) {
    if (!has_result) return Passes::pass(params);
    has_result = false;
    return SampleMemory::get().drawn;
  }
};

template <class Passes>
__device__ __noinline__ void draw_in_passes(const Launch& launch, bool has_first) {
  LaterPasses<Passes> row{{launch}, has_first};
  const PathMemory& path = PathMemory::get();
  __syncthreads();
  RowParams params = path.params;
  params.u = path.u;
  const int32_t token = launch.args.draw(path.request, row, params, path.proposal);
  __syncthreads();
  if (threadIdx.x == 0) SampleMemory::get().drawn.token = token;
  __syncthreads();
}

/// Stores the token, and goes to the next node. Returns whether there is one.
__device__ __forceinline__ bool advance(const VerifyPlan& args) {
  PathMemory& path = PathMemory::get();
  const int32_t token = SampleMemory::get().drawn.token;
  const int32_t b = path.request, node = path.node, depth = path.depth;
  const bool stores = threadIdx.x == 0 && cluster_rank() == 0;
  if (args.has_one_node()) {
    if (stores) args.tokens.ids(b).set(node, token);
    cluster_arrive(), cluster_wait();
    return false;
  }
  const int32_t child = args.drafts.child<BlockTeam>(b, node, token);
  cluster_sync();  // No block reads another's memory any more.
  if (stores && token >= 0) args.store(b, depth, node, token);
  if (threadIdx.x == kWarpSize) path.depth = depth + (token >= 0), point_at(args, child);
  __syncthreads();
  return child >= 0;
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    verify_draft_kernel(const __grid_constant__ Launch launch) {
  if (kNeverLaunched<kOneBlockPerSm>) return;
  using Passes = ClusterPasses<ContiguousRow<T>, kOneBlockPerSm, Launch>;
  const VerifyPlan& args = launch.args;
  PathMemory& path = PathMemory::get();
  SelectionMemory::get().histogram.init_multipliers(false);
  pdl_wait_and_trigger();
  const bool reads = open_request(args);
  if (!reads && threadIdx.x == 0 && cluster_rank() == 0 && args.has_one_node())
    args.tokens.ids(path.request).set(path.node, -1);
  for (bool goes_on = reads; goes_on; goes_on = advance(args)) {
    if (threadIdx.x == kWarpSize) {
      const bool judged = is_judged(path.params, args.drafts.has_proposal(path.request, path.node));
      const RowParams params = judged ? path.params.for_kept_set() : path.params;
      SampleMemory::get().job.params = params;
      SampleMemory::get().plan = params.first_pass_plan(most_bounded_top_k());
    }
    SelectionMemory::get().histogram.clear();
    Passes::init(launch);
    __syncthreads();
    // The last warps have the least of the row.
    const auto meanwhile = [&] {
      if (threadIdx.x == kSelectThreads - 1)
        args.prepare(path.request, path.node, path.depth, SampleMemory::get().job.params);
    };
    const auto starts_plainly = [&] {
      return path.params.reads_row() && !args.sampling.filters.has_sigmas();
    };
    if (threadIdx.x == kSelectThreads - 1 - kWarpSize) {
      prefetch_after(args.drafts, path.request, path.node);
      if (args.drafts.has_probs || !starts_plainly()) load_proposal(args);
    }
    warp_sync();
    if (starts_plainly()) Passes::run(meanwhile);
    if (args.drafts.has_probs || !starts_plainly())
      draw_in_passes<Passes>(launch, starts_plainly());
  }
  if (cluster_rank() == 0 && !args.has_one_node())
    args.end_path<BlockTeam>(path.request, path.depth);
}

/// One team a request, whose `tokens` are by node.
struct FollowTokens {
  VerifyArgs args;

  template <class Team>
  __device__ void run(int64_t b) const {
    __shared__ int32_t by_node[Drafts::kMaxCount + 1];
    for (int32_t node = Team::rank(); node <= args.drafts.size(); node += Team::size())
      by_node[node] = args.tokens.ids(b).token(node);
    Team::sync();
    int32_t depth = 0;
    for (int32_t node = 0; node >= 0 && by_node[node] >= 0; ++depth) {
      if (Team::rank() == 0) args.store(b, depth, node, by_node[node]);
      node = args.drafts.child<Team>(b, node, by_node[node]);
    }
    args.end_path<Team>(b, depth);
  }
};

}  // namespace

void run_cuda(const VerifyArgs& given, Stream stream) {
  const int64_t batch = given.tokens.rows;
  const Matrix& logits = given.drafts.logits;
  const bool by_node = 2 * batch * given.tokens.width <= device_facts(stream).multiprocessors;
  const int64_t each = by_node ? given.tokens.width : 1, rows = batch * each;
  const SliceGrid grid = plan_selection(stream, rows, logits.width, logits.dtype);
  const VerifyPlan args{{given, stream, rows}, static_cast<uint32_t>(each)};
  FloatTypes::with(logits.dtype, [&]<class T>(T) {
    launch_selection<verify_draft_kernel<T, kAlwaysOneBlockPerSm>, verify_draft_kernel<T, true>>(
        stream, args, rows, logits.dtype, grid);
  });
  if (each > 1) run_cuda(ForEachTeam<FollowTokens>{batch, {given}}, stream);
}

template void run_cuda(const ValueCheck<VerifyArgs>&, Stream);

}  // namespace ngramops::detail
