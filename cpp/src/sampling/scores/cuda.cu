#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/scores/args.h"
#include "sampling/scores/row_scorer.cuh"
#include "selection/gpu/launch.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

__device__ __noinline__ void report_fault(const ScoreArgs& args, int64_t b) {
  args.log.report(args.fault<BlockTeam>(b));
}

template <class T>
__device__ __forceinline__ void store_scores(const ScoreArgs& args) {
  const int64_t b = cluster_id();
  RowScorer<ContiguousRow<T>> scorer;
  const Softmax softmax = scorer.softmax();
  const bool faulty = args.log.enabled() && BlockTeam::any(bool(args.fault<BlockTeam>(b)));
  if (faulty || !softmax.has_tokens()) [[unlikely]] {
    if (cluster_rank() != 0) return;
    args.store_nothing<BlockTeam>(b, faulty ? kNaN : softmax.best);
    if (faulty) report_fault(args, b);
    return;
  }
  for (int i = 0; i < args.tokens.width; ++i) {
    const int32_t token = args.token(b, i);
    scorer.store_score(softmax, token, to_float(args.in.row<const T>(b)[max_of(token, 0)]),
                       args.out, b, i);
  }
  scorer.store_entropy(softmax, args.entropy, b);
  scorer.store_top_tokens(softmax, static_cast<int>(args.out.top_tokens.width), args.out, b);
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    score_kernel(const __grid_constant__ SelectionLaunch<ScoreArgs> launch) {
  if (kNeverLaunched<kOneBlockPerSm>) return;
  using Source = ContiguousRow<T>;
  const ScoreArgs& args = launch.args;
  const int64_t b = cluster_id();
  ClusterRow<Source>::init(Source::of(args.in.row<const T>(b), args.in.width), false, launch.grid);
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.init_multipliers(false);
  if (args.temperatures.is_array) pdl_wait_and_trigger();
  const float temperature = args.temperature(b);
  __syncthreads();
  if (temperature == temperature) [[likely]] {
    RowScorer<Source>::template read_row<kOneBlockPerSm>(
        temperature, static_cast<int>(args.out.top_tokens.width));
    store_scores<T>(args);
  } else if (cluster_rank() == 0) {
    args.store_nothing<BlockTeam>(b, kNaN);
    report_fault(args, b);
  }
  cluster_arrive();
  cluster_wait();
}

}  // namespace

void run_cuda(const ScoreArgs& args, Stream stream) {
  const Matrix& in = args.in;
  const SliceGrid grid = plan_selection(stream, in.rows, in.width, in.dtype);
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    launch_selection<score_kernel<T, kAlwaysOneBlockPerSm>, score_kernel<T, true>>(
        stream, args, in.rows, in.dtype, grid);
  });
}

template void run_cuda(const ValueCheck<ScoreArgs>&, Stream);

}  // namespace ngramops::detail
