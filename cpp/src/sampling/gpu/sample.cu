#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/args.h"
#include "sampling/gpu/top_p_fast_path.cuh"
#include "sampling/gpu/write_kept.cuh"
#include "selection/gpu/launch.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;
using Task = SamplingStateMachine::Task;

struct SampleLaunch : SampleArgs {
  int redraw_odds_log2;  ///< See TopPFastPath::plan.
};

struct SampleMemory {
  RowJob job;
  FirstPassPlan plan;
  TopPFastPath fast_path;
  /// One for each lane of the first warp, all equal. An odd stride spreads them over the banks.
  /// The first gives its search to `locate`.
  alignas(kSearchAlignment) uint64_t machines[kWarpSize][sizeof(SamplingStateMachine) / 8 | 1];

  __device__ static SampleMemory& get() {
    __shared__ SampleMemory memory;
    return memory;
  }
  __device__ static SamplingStateMachine& machine(int lane = 0) {
    return reinterpret_cast<SamplingStateMachine&>(get().machines[lane]);
  }
};
static_assert(sizeof(SampleMemory) <= kOwnStaticBytes);

/// The first warp of each block makes the decisions, while the others wait.
template <class Row>
__device__ __noinline__ void advance_machine() {
  Row row;
  const RowParams params = SampleMemory::get().job.params;
  SampleMemory::machine(lane_id()).advance(row, params, SelectionMemory::get().search.found());
}

/// Carries out the machine's tasks, all but a last kOnlyMatch. Without that one, it returns the
/// chosen sort key.
template <class Row>
__device__ SortKey run_tasks() {
  const SamplingStateMachine& machine = SampleMemory::machine();
  for (bool advanced = SampleMemory::get().job.params.starts_with_top_k();; advanced = false) {
    if (!advanced) {
      if (warp_id() == 0) advance_machine<Row>();
      __syncthreads();
    }
    if (machine.task() == Task::kBuildHistogram) {
      Row::build_histogram(machine.binning(), machine.histogram_range(), machine.trims());
    } else if (machine.task() == Task::kLocate) {
      const bool draws = machine.is_drawing();  // Read before the first warp can change it.
      const SearchResult& found = Row::locate(machine.binning(), machine.search());
      if (draws) return found.sort_key;
    } else {
      return machine.last();
    }
  }
}

__device__ bool is_first() { return threadIdx.x == 0 && cluster_rank() == 0; }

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

template <class Source, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    sample_kernel(const __grid_constant__ SelectionLaunch<SampleLaunch> launch) {
  RowJob& job = SampleMemory::get().job;
  const SampleArgs& args = launch.args;
  const int64_t b = cluster_id();  // After the scan it is read from the job, or it would spill.
  const bool leads = cluster_rank() == 0;
  using Row = ClusterRow<Source>;
  using T = typename Source::Stored;
  const Row row;
  FirstPassPlan& plan = SampleMemory::get().plan;
  TopPFastPath& fast_path = SampleMemory::get().fast_path;
  row.init(Source::of(args.in.row<const T>(b), args.in.width), false, launch.grid);
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.init_multipliers(args.probabilities);

  // Parameters that are numbers are loaded while the prior kernel runs.
  const bool early = !args.params_in_arrays();
  if (!early) pdl_wait_and_trigger();
  // The last warp has the least of the row.
  const bool loads_params = threadIdx.x == kSelectThreads - 1;
  // Another row with the same slot may change the state, and a cluster's blocks must not disagree.
  const bool relayed = args.steps && args.step.slots.is_array() && cluster_size() > 1;
  if (loads_params && (leads || !relayed)) args.load_params(b, job);
  if (relayed) [[unlikely]] {
    cluster_sync();
    if (loads_params && !leads) job = map_to_block(0, job);
    cluster_sync();
  }
  if (loads_params) plan = job.params.first_pass_plan();
  __syncthreads();
  SampleResult result;
  bool finishes;
  if (job.params.reads_row()) [[likely]] {
    const auto top = row.template scan<kOneBlockPerSm>(plan, [&] {
      if (loads_params) args.draw(b, job);
    });
    row.reduce(
        plan, top,
        [&](const RowStats& stats) {
          const SamplingStateMachine first(row, job.params, stats);
          SampleMemory::machine(lane_id()) = first;
          if (lane_id() == 0) fast_path.enable(first.starts_by_weight(), stats.best);
        },
        [&](const Binning& binning) {
          fast_path.plan<Row>(job.params, binning, launch.args.redraw_odds_log2);
        });
    // While the last two warps decide.
    if (threadIdx.x == (kSelectWarps - 3) * kWarpSize) args.load_slot(job.row, job);
    if (kOneBlockPerSm && !Source::kTagged && job.params.is_top_p_only()) row.warm_cache();
    __syncthreads();
    if (fast_path.route() != TopPFastPath::Route::kNone) return finish_fast_path<Row>(args);
    const SamplingStateMachine& machine = SampleMemory::machine();
    SortKey sort_key = run_tasks<Row>();
    cluster_arrive();
    finishes = is_first();
    if (machine.task() == Task::kOnlyMatch) {
      const KeyRange range = machine.search().range;
      sort_key = row.find_only_match(machine.binning(), machine.search().bin,
                                     row.codec().values(range), range.last);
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
  warp_sync();     // A thread that has reported a fault would not rejoin its warp.
  cluster_wait();  // Until then, other blocks may be counting ties in this one's part of the row.
  if (!Source::kTagged && args.goal == Goal::kKeptSet) [[unlikely]]
    write_kept<Source>(job.params.strict && !job.params.valid, result.keeps_any, result.last_kept,
                       args.out.kept_logits.row<T>(job.row));
}

}  // namespace

void run_cuda(const SampleArgs& given, Stream stream) {
  const Matrix& in = given.in;
  const SliceGrid grid = plan_selection(stream, in.rows, in.width, in.dtype, given.probabilities);
  // Rows that run side by side all wait for the slowest; rows that follow each other average out.
  const int resident = device_facts(stream).multiprocessors * kSelectBlocksResident;
  const SampleLaunch args{given, in.rows <= 2 * resident ? bit_width(in.rows) : 3};
  if (grid.tagged_steps > 0) {
    constexpr auto kTagged = sample_kernel<TaggedRow, true>;
    return launch_selection<kTagged, kTagged>(stream, args, in.rows, in.dtype, grid);
  }
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    launch_selection<sample_kernel<ContiguousRow<T>, false>, sample_kernel<ContiguousRow<T>, true>>(
        stream, args, in.rows, in.dtype, grid);
  });
}

template void run_cuda(const ValueCheck<SampleFaults>&, Stream);

}  // namespace ngramops::detail
