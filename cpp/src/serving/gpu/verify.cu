// A cluster follows one request's path. At each row it takes a step, and then reads the slot anew.
// In a small batch, guesses.cuh goes first.
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "serving/gpu/guesses.cuh"

namespace ngramops::detail {
namespace {

using Launch = SelectionLaunch<StepPlan<SamplerVerifyArgs>>;

/// Waits for the prior kernel, and reads the slot into StepMemory. Returns false, with the results
/// stored, if it is not live.
__device__ __forceinline__ bool open_request(const SamplerVerifyArgs& args, int32_t b,
                                             int32_t node) {
  StepMemory& memory = StepMemory::get();
  // What depends on no array is worked out while the prior kernel runs.
  const bool early =
      !(args.slots.slots.is_array() | args.drafts.is_flat | args.bitmask.rows.is_array());
  if (!early) pdl_wait_and_trigger();
  const int64_t slot = args.slots[b];
  if (threadIdx.x == 3 * kWarpSize) memory.slot = slot, PassMemory::get().width = args.view.vocab;
  point_at(args, b, node, 0);
  if (threadIdx.x == 0) prefetch(args.drafts.drafts.ids(b).data);
  if (early) pdl_wait_and_trigger();
  const cuda::Bytes16 word = load_record_word(args.view, slot);
  if (threadIdx.x == kWarpSize && node > 0) list_drafts_before(args, b, node);
  const Fault found = args.fault<BlockTeam>(b);
  store_record_word(word);
  const bool faulty = BlockTeam::any(bool(found));
  if (!faulty && memory.record.is_live() && !args.drafts.is_padding(b)) return true;
  if (cluster_rank() != 0 || node != 0) return false;
  const uint8_t at_fault = args.log.enabled() ? Finished::kError : 0;
  args.end_path<BlockTeam>(b, 0, faulty ? at_fault : memory.record.progress.finished,
                           faulty ? TextProgress{} : memory.record.text);
  args.log.report(found);
  return false;
}

template <class Row>
__device__ __noinline__ void draw_in_passes(const Launch& launch) {
  RowParams params;
  const Proposal proposal = launch.args.prepare(PathMemory::get().request, PathMemory::get().node,
                                                StepMemory::get().record, params);
  Row::draw_in_passes(launch, params, [&](Row& row, const RowParams& own) {
    return draw_with_proposal(row, own, proposal);
  });
}

/// After the commit, goes to the next node. Returns false, with the results stored, if none is
/// left.
__device__ __forceinline__ bool advance(const SamplerVerifyArgs& args) {
  const SlotRecord& record = StepMemory::get().record;
  const auto [b, node, depth] = PathMemory::get();
  const int32_t token = SampleMemory::get().drawn.token;
  const int32_t child = args.drafts.child<BlockTeam>(b, node, token), count = depth + (token >= 0);
  cluster_sync_all_memory();
  store_record_word(load_record_word(args.view, StepMemory::get().slot));
  if (threadIdx.x == 3 * kWarpSize && cluster_rank() == 0 && token >= 0)
    args.drafts.nodes.ids(b).set(depth, node);
  point_at(args, b, child, count);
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
  using Row = StepRow<T, kOneBlockPerSm, Launch, kOneBlockPerSm>;
  const SamplerVerifyArgs& args = launch.args;
  const PathMemory& path = PathMemory::get();
  const uint32_t each = kOneBlockPerSm ? launch.args.clusters_a_request : 1;
  const int32_t b = cluster_id() / each, node = kOneBlockPerSm ? cluster_id() - b * each : 0;
  if (!args.drafts.is_flat) {
    ClusterRow<EditedRow<T>>::prefetch_start(
        Row::source(args.drafts.logits_of(b, node), args.logits.width));
  }
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.init_multipliers(false);
  if (!open_request(args, b, node)) return;
  if (each > 1 && !hand_in_guess(args, guess<Row>(launch))) return;
  do {
    load_request<kOneBlockPerSm>(args);
    if (threadIdx.x == 5 * kWarpSize) prefetch_after(args.drafts, path.request, path.node);
    if (kOneBlockPerSm && threadIdx.x == 0) PendingTokens::get().count = 0;
    SelectionMemory::get().histogram.clear();
    Row::init(launch);
    __syncthreads();
    const bool is_plain = needs_one_pass(args) && !args.drafts.has_probs;
    Row::commit(launch,
                Row::draw_and_score(launch, is_plain, [&] { draw_in_passes<Row>(launch); }));
  } while (advance(args));
}

}  // namespace

void run_cuda(const SamplerVerifyArgs& given, Stream stream) {
  // A path that outlasts its guesses must still have a large cluster.
  constexpr int kLeastCluster = 4;
  const int32_t nodes = given.drafts.size() + 1;
  const bool guesses =
      !given.drafts.has_probs && nodes <= kMaxGuesses &&
      kLeastCluster * given.slots.batch * nodes <= device_facts(stream).multiprocessors;
  const StepPlan plan(given, stream, guesses ? nodes : 1);
  FloatTypes::with(given.logits.dtype, [&]<class T>(T) {
    plan.template launch<verify_kernel<T, kAlwaysOneBlockPerSm>, verify_kernel<T, true>>(stream);
  });
}

template void run_cuda(const ValueCheck<SamplerVerifyArgs>&, Stream);

}  // namespace ngramops::detail
