#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/args.h"
#include "sampling/gpu/sample_row.cuh"
#include "sampling/gpu/write_kept.cuh"
#include "sampling/sigmas.h"
#include "selection/gpu/stream/row_values.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

using SampleLaunch = WithOdds<SampleArgs>;

__device__ bool is_first() { return threadIdx.x == 0 && cluster_rank() == 0; }

/// Min-p alone needs no histogram of the whole row, but with one TopPFastPath can draw its token.
__device__ __forceinline__ FirstPassPlan plan_first_pass(const RowParams& params) {
  FirstPassPlan plan = params.first_pass_plan(most_bounded_top_k());
  if ((params.goal == Goal::kToken) & (params.top_k == 0)) plan.factor = params.factor;
  return plan;
}

/// The rest of the kernel on TopPFastPath's routes. The general ending would cost 0.25 µs in
/// branches.
template <class Row>
__device__ void finish_fast_path(const SampleArgs& args) {
  TopPFastPath& fast_path = SampleMemory::get().fast_path;
  const RowJob& job = SampleMemory::get().job;
  const auto store = [&](SortKey sort_key) {
    const SampleResult drawn = token_at(Row(), sort_key);
    args.store_token(job.row, job, drawn.token, drawn.value);
  };
  if (fast_path.route() == TopPFastPath::Route::kOnlyMatch) {
    cluster_arrive();
    if (const SortKey sort_key = fast_path.find_only_match<Row>(); sort_key != kMaxSortKey)
      store(sort_key);
  } else {
    const SortKey sort_key = fast_path.search<Row>(job.params);
    cluster_arrive();
    if (is_first()) store(sort_key);
  }
  cluster_wait();
}

/// The same with min-p, unless it returns false.
template <class Row>
__device__ __noinline__ bool finish_with_min_p(const SampleLaunch& args) {
  SampleMemory& memory = SampleMemory::get();
  const SamplingStateMachine& machine = SampleMemory::machine();
  if (!memory.fast_path.plan_with_min_p<Row>(memory.job.params, machine.binning(),
                                             machine.min_p_last(), args.redraw_odds_log2))
    return false;
  finish_fast_path<Row>(args);
  return true;
}

/// The same after TopKFastPath.
template <class Source>
__device__ void finish_top_k(const SampleArgs& args) {
  const SampleResult& drawn = SampleMemory::get().drawn;
  const int64_t b = SampleMemory::get().job.row;
  cluster_arrive();
  if (is_first() && args.goal == Goal::kToken) args.out.tokens.set(b, drawn.token);
  cluster_wait();
  if (args.goal == Goal::kKeptSet)
    write_kept<Source>(false, true, drawn.last_kept,
                       args.out.kept_logits.row<typename Source::Stored>(b));
}

/// The same for TopPFastPath's cut, unless it returns false. A search before the writes would read
/// the kept tokens once more, while the writes of other rows slow it.
template <class Source>
__device__ __noinline__ bool finish_listed_cut(const SampleArgs& args) {
  const SampleMemory& memory = SampleMemory::get();
  const auto out = [&] {
    return args.out.kept_logits.row<typename Source::Stored>(memory.job.row);
  };
  if (!write_and_list<Source>(memory.fast_path.cut_range(), out())) return false;
  cluster_arrive();
  drop_listed<Source>(memory.fast_path.find_listed_cut<ClusterRow<Source>>(), out());
  cluster_wait();
  return true;
}

template <class Source>
__device__ __noinline__ void limit_by_sigmas(const SampleArgs& args) {
  SampleMemory& memory = SampleMemory::get();
  pdl_wait_and_trigger();
  const RowParams params = args.limit_by_sigmas(cluster_id(), memory.job.params, [](float sigmas) {
    return count_within_sigmas(ClusterValues<Source>(), sigmas);
  });
  __syncthreads();
  if (threadIdx.x == 0) memory.job.params = params, memory.plan = plan_first_pass(params);
  __syncthreads();
}

template <class Source, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    sample_kernel(const __grid_constant__ SelectionLaunch<SampleLaunch> launch) {
  if (kNeverLaunched<kOneBlockPerSm>) return;
  RowJob& job = SampleMemory::get().job;
  const SampleArgs& args = launch.args;
  const int64_t b = cluster_id();  // After the scan it is read from the job, or it would spill.
  const bool leads = cluster_rank() == 0;
  using Row = ClusterRow<Source>;
  using T = typename Source::Stored;
  const Row row;
  FirstPassPlan& plan = SampleMemory::get().plan;
  TopPFastPath& fast_path = SampleMemory::get().fast_path;
  if (threadIdx.x == kWarpSize) args.prefetch_params(b);
  if (threadIdx.x == 2 * kWarpSize)
    args.random.seeds.prefetch_entry(b), args.random.offsets.prefetch_entry(b);
  row.init(Source::of(args.in.row<const T>(b), args.in.width), false, launch.grid);
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.init_multipliers(args.probabilities);

  // The last warp has the least of the row.
  const bool loads_params = threadIdx.x == kSelectThreads - 1;
  // Another row with the same slot may change the state, and a cluster's blocks must not disagree.
  const bool relayed = args.steps && args.step.slots.is_array() && cluster_size() > 1;
  if (loads_params && (leads || !relayed)) {
    args.load_params(b, job, [] { pdl_wait(); });
    plan = plan_first_pass(job.params);
  }
  if (relayed) [[unlikely]] {
    cluster_sync();
    if (loads_params && !leads) job = map_to_block(0, job), plan = map_to_block(0, plan);
    cluster_sync();
  }
  __syncthreads();
  if (!Source::kTagged && args.filters.has_sigmas()) [[unlikely]]
    limit_by_sigmas<Source>(args);
  SampleResult result;
  bool finishes;
  if (job.params.reads_row()) [[likely]] {
    const auto top = row.template scan<kOneBlockPerSm>(plan, [&] {
      if (loads_params) args.draw(b, job);
    });
    Row::publish(plan, top);
    if (!Source::kTagged && plan.top_k > 0 && plan.top_k <= GroupMaxima::kMaxTopK) [[unlikely]] {
      if (draw_from_top_k<Row>(top)) return finish_top_k<Source>(args);
    }
    plan_tasks<Row>(plan, launch.args.redraw_odds_log2);
    // While the last two warps decide.
    if (threadIdx.x == (kSelectWarps - 3) * kWarpSize) args.load_slot(job.row, job);
    if (kOneBlockPerSm && !Source::kTagged && job.params.is_top_p_only()) row.warm_cache();
    __syncthreads();
    if (fast_path.draws()) return finish_fast_path<Row>(args);
    if (!Source::kTagged && fast_path.lists_cut()) [[unlikely]] {
      if (finish_listed_cut<Source>(args)) return;
    }
    if (!Source::kTagged && fast_path.route() == TopPFastPath::Route::kMinP) [[unlikely]] {
      if (finish_with_min_p<Row>(launch.args)) return;
    }
    const SamplingStateMachine& machine = SampleMemory::machine();
    SortKey sort_key = run_tasks<Row>();
    cluster_arrive();
    finishes = is_first();
    if (machine.task() == Task::kOnlyMatch) {
      sort_key = find_only_match<Row>();
      finishes = sort_key != kMaxSortKey;
    }
    if (finishes || args.goal == Goal::kKeptSet) result = machine.result(row, job.params, sort_key);
  } else {
    pdl_wait_and_trigger();
    cluster_arrive();
    finishes = is_first();
    if (finishes) args.load_slot(b, job);
  }
  if (finishes) args.finish(job.row, job, result);
  cluster_wait();  // Until then, other blocks may be counting ties in this one's part of the row.
  if (!Source::kTagged && args.goal == Goal::kKeptSet) [[unlikely]]
    write_kept<Source>(job.params.strict && !job.params.valid, result.keeps_any, result.last_kept,
                       args.out.kept_logits.row<T>(job.row));
}

}  // namespace

void run_cuda(const SampleArgs& given, Stream stream) {
  const Matrix& in = given.in;
  SliceGrid grid = plan_selection(stream, in.rows, in.width, in.dtype, given.probabilities);
  // More of what is read again is then cached, and reads overlap with writes sooner.
  if (given.goal == Goal::kKeptSet) grid = split_long_rows(stream, grid, in.width, in.dtype);
  const SampleLaunch args(given, stream, in.rows, in.width <= 1 << 16);
  if (grid.tagged_steps > 0) {
    constexpr auto kTagged = sample_kernel<TaggedRow, true>;
    return launch_selection<kTagged, kTagged>(stream, args, in.rows, in.dtype, grid);
  }
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    launch_selection<sample_kernel<ContiguousRow<T>, kAlwaysOneBlockPerSm>,
                     sample_kernel<ContiguousRow<T>, true>>(stream, args, in.rows, in.dtype, grid);
  });
}

template void run_cuda(const ValueCheck<SampleFaults>&, Stream);

}  // namespace ngramops::detail
