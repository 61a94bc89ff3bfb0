#include "core/cuda/for_each.cuh"
#include "core/value_checks.h"
#include "sampling/args.h"
#include "sampling/quick_draw.cuh"
#include "selection/block_launch.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

/// Chunks that keep nothing are written without being read again. A `faulty` row becomes NaN.
template <class T>
__device__ __noinline__ void write_kept(bool faulty, bool keeps_any, Rank last, T* out) {
  const BlockSlice<T> slice;
  using Part = Chunk<T>;
  T* const base = out - slice.row.begin;
  const bool aligned = misalignment(base) == 0;
  NGRAMOPS_NO_UNROLL
  for (int step = 0; step < slice.steps(); ++step) {
    const uint32_t first = slice.first_of(step);
    Part chunk;
#pragma unroll
    for (uint32_t& word : chunk.words) word = faulty ? ~0u : Part::kMasked;
    if (keeps_any && to_float(slice.noted(step)) >= slice.ranking.value(last)) {
      chunk = slice.row.load(first);
      chunk.ban_after(first, slice.ranking, last);
    }
    const auto packs = bit_cast<Pack<Pack<T>, Part::kPacks>>(chunk);
    if (aligned && slice.row.holds_chunk(first)) {
#pragma unroll
      for (int p = 0; p < Part::kPacks; ++p)
        store_pack(base + first + Part::offset(p * Part::kPerPack), packs.at[p]);
      continue;
    }
#pragma unroll
    for (int p = 0; p < Part::kPacks; ++p) {
      const uint32_t start = first + Part::offset(p * Part::kPerPack);
      if (aligned && slice.row.holds_run(start, Part::kPerPack)) {
        store_pack(base + start, packs.at[p]);
        continue;
      }
#pragma unroll
      for (int i = 0; i < Part::kPerPack; ++i) {
        if (slice.row.holds(start + i)) base[start + i] = packs.at[p].at[i];
      }
    }
  }
}

struct Decisions {
  RowJob job;
  SurveyPlan plan;
  QuickDraw quick;
  /// One for each lane of the first warp, all equal. An odd stride spreads them over the banks.
  /// The first gives its search to `locate`.
  alignas(kSearchAlignment) uint64_t choosers[kWarpSize][sizeof(Chooser) / 8 | 1];

  __device__ static Decisions& get() {
    __shared__ Decisions memory;
    return memory;
  }
  __device__ static Chooser& chooser(int lane = 0) {
    return reinterpret_cast<Chooser&>(get().choosers[lane]);
  }
};
static_assert(sizeof(Decisions) <= kOwnStaticBytes);

/// The first warp of each block makes the decisions, while the others wait.
template <class Row>
__device__ __noinline__ void decide() {
  Row row;
  const Request request = Decisions::get().job.request;
  Decisions::chooser(lane_id()).advance(row, request, SelectionMemory::get().search.found());
}

/// Carries out the chooser's tasks, all but a last kPluck. Returns the chosen rank, unless it is
/// left to pluck.
template <class Row>
__device__ Rank choose() {
  const Chooser& chooser = Decisions::chooser();
  for (bool decided = Decisions::get().job.request.starts_with_top_k();; decided = false) {
    if (!decided) {
      if (warp_id() == 0) decide<Row>();
      __syncthreads();
    }
    if (chooser.task() == Chooser::Task::kWeigh) {
      Row::weigh(chooser.scale(), chooser.to_weigh(), chooser.trims());
    } else if (chooser.task() == Chooser::Task::kLocate) {
      const bool draws = chooser.is_drawing();  // Read before the first warp can change it.
      const Located& found = Row::locate(chooser.scale(), chooser.search());
      if (draws) return found.rank;
    } else {
      return chooser.last();
    }
  }
}

__device__ bool is_first() { return threadIdx.x == 0 && cluster_rank() == 0; }

/// The rest of the kernel on QuickDraw's routes. The general ending would cost 0.25 µs in branches.
template <class Row>
__device__ void end_quickly(const SampleArgs& args) {
  QuickDraw& quick = Decisions::get().quick;
  const RowJob& job = Decisions::get().job;
  const auto store = [&](Rank rank) {
    const auto ranking = Row::ranking();
    args.store_token(job.row, job, Row::id(ranking.position(rank)), ranking.value(rank));
  };
  if (quick.route() == QuickDraw::Route::kPluck) {
    cluster_arrive();
    if (const Rank rank = quick.pluck<Row>(); rank != kLastRank) store(rank);
  } else {
    const Rank rank = quick.search<Row>(job.request);
    cluster_arrive();
    if (is_first()) store(rank);
  }
  cluster_wait();
}

template <class T, bool Roomy, RowKind Kind = RowKind::kPlain>
__global__ void __launch_bounds__(kSelectThreads, Roomy ? 1 : kSelectBlocksResident)
    sample_kernel(const __grid_constant__ SelectionLaunch<SampleArgs> launch) {
  RowJob& job = Decisions::get().job;
  const SampleArgs& args = launch.args;
  const int64_t b = cluster_id();  // After the scan it is read from the job, or it would spill.
  const bool leads = cluster_rank() == 0;
  using Row = BlockRow<T, Kind>;
  const Row row;
  SurveyPlan& plan = Decisions::get().plan;
  QuickDraw& quick = Decisions::get().quick;
  row.open({args.in.row<const T>(b), args.in.width}, false, launch.grid);
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.tabulate(args.probabilities);

  // Numbers are settled while the prior kernel runs.
  const bool early = !args.settles_from_arrays();
  if (!early) take_turn();
  const bool settles = threadIdx.x == kSelectThreads - 1;  // Its warp has the least of the row.
  // Another row with the same slot may change the state, and a cluster's blocks must not disagree.
  const bool relayed = args.steps && args.slots.is_array() && cluster_size() > 1;
  if (settles && (leads || !relayed)) args.settle(b, job);
  if (relayed) [[unlikely]] {
    cluster_sync();
    if (settles && !leads) job = in_block(0, job);
    cluster_sync();
  }
  if (settles) plan = job.request.survey_plan();
  __syncthreads();
  Choice choice;
  bool finishes;
  if (job.request.reads_row()) [[likely]] {
    const T top = row.template scan<Roomy>(plan, [&] {
      if (settles) args.draw(b, job);
    });
    row.conclude(
        plan, top,
        [&](const Survey& survey) {
          const Chooser first(row, job.request, survey);
          Decisions::chooser(lane_id()) = first;
          if (lane_id() == 0) quick.admit(first.starts_by_weight(), survey.best);
        },
        [&](const Scale& scale) { quick.plan<Row>(job.request, scale, args.caution); });
    // While the last two warps decide.
    if (threadIdx.x == (kSelectWarps - 3) * kWarpSize) args.open_slot(job.row, job);
    if (Roomy && Kind == RowKind::kPlain && job.request.is_plain()) row.warm_cache();
    __syncthreads();
    if (quick.route() != QuickDraw::Route::kNone) return end_quickly<Row>(args);
    const Chooser& chooser = Decisions::chooser();
    Rank rank = choose<Row>();
    cluster_arrive();
    finishes = is_first();
    if (chooser.task() == Chooser::Task::kPluck) {
      rank = row.pluck(chooser.scale(), chooser.search());
      finishes = rank != kLastRank;
    }
    if (finishes || args.goal == Goal::kKeptSet) choice = chooser.choice(row, job.request, rank);
  } else {
    take_turn();
    cluster_arrive();
    finishes = is_first();
    if (finishes) args.open_slot(b, job);
  }
  if (finishes) args.finish(job.row, job, choice);
  cluster_wait();  // Until then, other blocks may be counting ties in this one's part of the row.
  if (Kind == RowKind::kPlain && args.goal == Goal::kKeptSet) [[unlikely]]
    write_kept(job.request.strict && !job.request.valid, choice.keeps_any, choice.last_kept,
               args.kept.row<T>(job.row));
}

}  // namespace

void run_cuda(const SampleArgs& given, Stream stream) {
  SampleArgs args = given;
  const Matrix& in = args.in;
  const SliceGrid grid = plan_selection(stream, in.rows, in.width, in.dtype, args.probabilities);
  // Rows that run side by side all wait for the slowest; rows that follow each other average out.
  const int resident = device_facts(stream).multiprocessors * kSelectBlocksResident;
  args.caution = in.rows <= 2 * resident ? bit_width(in.rows) : 3;
  if (grid.tagged_steps > 0) {
    constexpr auto kTagged = sample_kernel<float, true, RowKind::kTagged>;
    return launch_selection<kTagged, kTagged>(stream, args, in.rows, in.dtype, grid);
  }
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    launch_selection<sample_kernel<T, false>, sample_kernel<T, true>>(stream, args, in.rows,
                                                                      in.dtype, grid);
  });
}

template void run_cuda(const ValueCheck<SampleFaults>&, Stream);

}  // namespace ngramops::detail
