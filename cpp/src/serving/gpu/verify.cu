// A cluster follows one request's path. At each row it takes a step, and then reads the slot anew.
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "serving/gpu/step_row.cuh"
#include "serving/verify.h"

namespace ngramops::detail {
namespace {

using Launch = SelectionLaunch<StepPlan<SamplerVerifyArgs>>;

struct PathMemory {
  int32_t node, depth;

  __device__ static PathMemory& get() {
    NGRAMOPS_SHARED(PathMemory, memory);
    return memory;
  }
};

/// For one thread.
__device__ void point_at(const SamplerVerifyArgs& args, int32_t node, int32_t depth) {
  const int64_t b = cluster_id();
  PathMemory::get() = {node, depth};
  if (node < 0) return;
  StepMemory::get().mask_row = args.mask_row(b, node);
  StepMemory::get().output_row = args.output_row(b, depth);
  PassMemory::get().logits = args.drafts.logits_of(b, node);
}

/// Reads the slot into StepMemory. Returns false, with the results stored, if it is not live.
__device__ __forceinline__ bool open_request(const SamplerVerifyArgs& args) {
  StepMemory& memory = StepMemory::get();
  const int64_t b = cluster_id(), slot = args.slots[b];
  const cuda::Bytes16 word = load_record_word(args.view, slot);
  const Fault found = args.fault<BlockTeam>(b);
  store_record_word(word);
  if (threadIdx.x == kWarpSize)
    memory.slot = slot, PassMemory::get().width = args.view.vocab, point_at(args, 0, 0);
  const bool faulty = BlockTeam::any(bool(found));
  if (!faulty && memory.record.is_live() && !args.drafts.is_padding(b)) return true;
  if (cluster_rank() != 0) return false;
  const uint8_t at_fault = args.log.enabled() ? Finished::kError : 0;
  args.end_path<BlockTeam>(b, 0, faulty ? at_fault : memory.record.progress.finished,
                           faulty ? TextProgress{} : memory.record.text);
  args.log.report(found);
  return false;
}

template <class Row>
__device__ __noinline__ void draw_in_passes(const Launch& launch) {
  RowParams params;
  const Proposal proposal =
      launch.args.prepare(cluster_id(), PathMemory::get().node, StepMemory::get().record, params);
  Row::draw_in_passes(launch, params, [&](Row& row, const RowParams& own) {
    return draw_with_proposal(row, own, proposal);
  });
}

/// After the commit, goes to the next node. Returns false, with the results stored, if none is
/// left.
__device__ __forceinline__ bool advance(const SamplerVerifyArgs& args) {
  const SlotRecord& record = StepMemory::get().record;
  const auto [node, depth] = PathMemory::get();
  const int32_t b = cluster_id(), token = SampleMemory::get().drawn.token;
  const int32_t child = args.drafts.child<BlockTeam>(b, node, token), count = depth + (token >= 0);
  cluster_sync_all_memory();
  store_record_word(load_record_word(args.view, StepMemory::get().slot));
  if (threadIdx.x == kWarpSize) {
    if (cluster_rank() == 0 && token >= 0) args.drafts.nodes.ids(b).set(depth, node);
    point_at(args, child, count);
  }
  __syncthreads();
  if (child >= 0 && record.is_live()) return true;
  if (cluster_rank() == 0)
    args.end_path<BlockTeam>(b, count, record.progress.finished, record.text);
  return false;
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    verify_kernel(const __grid_constant__ Launch launch) {
  if (kNeverLaunched<kOneBlockPerSm>) return;
  using Row = StepRow<T, kOneBlockPerSm, Launch>;
  const SamplerVerifyArgs& args = launch.args;
  SelectionMemory::get().histogram.init_multipliers(false);
  pdl_wait_and_trigger();
  for (bool goes_on = open_request(args); goes_on; goes_on = advance(args)) {
    load_request<kOneBlockPerSm>(args);
    if (threadIdx.x == 5 * kWarpSize)
      prefetch_after(args.drafts, cluster_id(), PathMemory::get().node);
    SelectionMemory::get().histogram.clear();
    Row::init(launch);
    __syncthreads();
    Row::step(launch, needs_one_pass(args) && !args.drafts.has_probs,
              [&] { draw_in_passes<Row>(launch); });
  }
}

}  // namespace

void run_cuda(const SamplerVerifyArgs& given, Stream stream) {
  const StepPlan plan(given, stream);
  FloatTypes::with(given.logits.dtype, [&]<class T>(T) {
    plan.template launch<verify_kernel<T, kAlwaysOneBlockPerSm>, verify_kernel<T, true>>(stream);
  });
}

template void run_cuda(const ValueCheck<SamplerVerifyArgs>&, Stream);

}  // namespace ngramops::detail
