// A cluster takes a row through one pass that draws its token, and through more if the request
// asks for log-probabilities. The first block then records the token.
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "serving/gpu/step_row.cuh"

namespace ngramops::detail {
namespace {

using Launch = SelectionLaunch<StepPlan<SamplerStepArgs>>;

__device__ __noinline__ void report_fault(const SamplerStepArgs& args) {
  args.log.report(args.fault<BlockTeam>(cluster_id()));
}

/// Waits for the prior kernel, and reads the row's slot into StepMemory. Returns false, with its
/// results stored, if it is not live.
template <class T>
__device__ bool open_row(const SamplerStepArgs& args) {
  StepMemory& memory = StepMemory::get();
  // Indices that are no arrays are checked while the prior kernel runs.
  const bool early =
      !(args.slots.slots.is_array() | args.logits_rows.is_array() | args.bitmask.rows.is_array());
  if (!early) pdl_wait_and_trigger();
  const int64_t b = cluster_id(), slot = args.slots[b], logits_row = args.logits_rows[b];
  const int64_t mask_row = args.bitmask.rows[b];
  const bool finds_fault = bool(args.fault<BlockTeam>(b));
  if (threadIdx.x == kWarpSize) {
    memory.slot = slot, memory.mask_row = mask_row, memory.output_row = b;
    PassMemory::get().logits = args.logits.row<const T>(logits_row);
    PassMemory::get().width = args.view.vocab;
  }
  if (early) pdl_wait_and_trigger();
  store_record_word(load_record_word(args.view, slot));
  const bool faulty = BlockTeam::any(finds_fault);
  if (!faulty && memory.record.is_live() && logits_row >= 0) [[likely]]
    return true;
  if (cluster_rank() != 0) return false;
  const uint8_t at_fault = args.log.enabled() ? Finished::kError : 0;
  args.store_idle<BlockTeam>(b, faulty ? at_fault : memory.record.progress.finished,
                             faulty ? TextProgress{} : memory.record.text);
  if (faulty) report_fault(args);
  return false;
}

template <class Row>
__device__ __noinline__ void draw_in_passes(const Launch& launch) {
  const RowParams params = launch.args.params_of(StepMemory::get().record);
  Row::draw_in_passes(launch, params, [](Row& row, const RowParams& own) { return row.pass(own); });
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    step_kernel(const __grid_constant__ Launch launch) {
  if (kNeverLaunched<kOneBlockPerSm>) return;
  using Row = StepRow<T, kOneBlockPerSm, Launch>;
  const SamplerStepArgs& args = launch.args;
  if (!args.logits_rows.is_array()) {
    ClusterRow<EditedRow<T>>::prefetch_start(
        Row::source(args.logits.row<const T>(cluster_id()), args.logits.width));
  }
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.init_multipliers(false);
  if (!open_row<T>(args)) return;
  load_request<kOneBlockPerSm>(args);
  Row::init(launch);
  __syncthreads();

  const auto draw_otherwise = [&] { draw_in_passes<Row>(launch); };
  Row::commit(launch, Row::template draw_and_score<true, true>(launch, needs_one_pass(args),
                                                               draw_otherwise));
}

}  // namespace

void run_cuda(const SamplerStepArgs& given, Stream stream) {
  const StepPlan plan(given, stream);
  FloatTypes::with(given.logits.dtype, [&]<class T>(T) {
    plan.template launch<step_kernel<T, kAlwaysOneBlockPerSm>, step_kernel<T, true>>(stream);
  });
}

template void run_cuda(const ValueCheck<SamplerStepArgs>&, Stream);

}  // namespace ngramops::detail
