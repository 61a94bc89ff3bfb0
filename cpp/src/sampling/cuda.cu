#include "sampling/args.h"
#include "selection/block_row.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

/// Bans the chunk's elements that rank after `last`.
template <class T>
__device__ void ban_rest(Chunk<T>& chunk, uint32_t first, const Ranking<T>& ranking, Rank last) {
  using Part = Chunk<T>;
  const uint32_t last_tie = ranking.position(last);
  const float cut = ranking.value(last), above = ranking.value(last - ranking.mask() - 1);
  if (first > last_tie || first + Part::offset(Part::kSize - 1) <= last_tie) {
    return chunk.ban_below(first > last_tie ? above : cut);
  }
  const Part given = chunk;
#pragma unroll
  for (int i = 0; i < Part::kSize; ++i) {
    const uint32_t mine = Part::kPerWord > 1 ? 0xffffu << 16 * (i % 2) : ~0u;
    uint32_t& word = chunk.words[i / Part::kPerWord];
    if (!(given[i] >= (first + Part::offset(i) <= last_tie ? cut : above)))
      word = (word & ~mine) | (Part::kMasked & mine);
  }
}

/// Chunks that keep nothing are written without being read again.
template <class T>
__device__ __noinline__ void write_kept(bool keeps_any, Rank last, T* out) {
  const BlockSlice<T> slice;
  using Part = Chunk<T>;
  T* const base = out - slice.row.begin;
  const bool aligned = misalignment(base) == 0;
  NGRAMOPS_NO_UNROLL
  for (int step = 0; step < slice.steps(); ++step) {
    const uint32_t first = slice.first_of(step);
    Part chunk;
#pragma unroll
    for (uint32_t& word : chunk.words) word = Part::kMasked;
    if (keeps_any && to_float(slice.noted(step)) >= slice.ranking.value(last)) {
      chunk = slice.row.load(first);
      ban_rest(chunk, first, slice.ranking, last);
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

/// The first warp of each block makes the decisions, while the others wait.
template <class T>
__device__ __noinline__ void decide() {
  BlockRow<T> row;
  Decisions::chooser(lane_id()).advance(row, Decisions::get().job.request,
                                        SelectionMemory::get().search.found());
}

/// Carries out the chooser's tasks, all but a last kPluck, and passes a barrier even if there are
/// none. Returns the chosen rank, unless it is left to pluck.
template <class T>
__device__ Rank choose() {
  const Chooser& chooser = Decisions::chooser();
  for (bool decided = Decisions::get().job.request.starts_with_top_k();; decided = false) {
    if (!decided) {
      if (warp_id() == 0) decide<T>();
      __syncthreads();
    }
    if (chooser.task() == Chooser::Task::kWeigh) {
      BlockRow<T>::weigh(chooser.scale(), chooser.to_weigh());
    } else if (chooser.task() == Chooser::Task::kLocate) {
      const bool draws = chooser.is_drawing();
      const Located& found = BlockRow<T>::locate(chooser.scale(), chooser.search());
      if (!draws) continue;
      if (chooser.is_drawn(found)) return found.rank;
      __syncthreads();  // Before the first warp changes the chooser.
    } else {
      if (decided) __syncthreads();
      return chooser.last();
    }
  }
}

template <class T, bool Roomy>
__global__ void __launch_bounds__(kSelectThreads, Roomy ? 1 : kSelectBlocksResident)
    sample_kernel(const __grid_constant__ SelectionLaunch<SampleArgs> launch) {
  RowJob& job = Decisions::get().job;
  const SampleArgs& args = launch.args;
  const int64_t b = cluster_id();
  const bool leads = cluster_rank() == 0;
  const BlockRow<T> row;
  const ChunkedRow<T> scores(args.in.row<const T>(b), args.in.width);
  row.open(scores, false, launch.note_shift);
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.tabulate(args.probabilities);

  // Numbers are settled while the prior kernel runs.
  const bool early = !args.settles_from_arrays();
  if (!early) take_turn();
  // The last warp, which has the least of the row, settles them while the others ask for it.
  const bool settles = threadIdx.x == kSelectThreads - 1;
  for (int step = 0; step < (Roomy ? 3 : 1) && !early && warp_id() < kSelectWarps - 1; ++step) {
    const int warp = step * kSelectWarps + warp_id();
    scores.prefetch((warp * cluster_size() + cluster_rank()) * Chunk<T>::kWarpSpan);
  }
  // Another row with the same slot may change the state, and a cluster's blocks must not disagree.
  const bool relayed = args.steps && args.slots.is_array() && cluster_size() > 1;
  if (settles && (leads || !relayed)) args.settle(b, job);
  if (relayed) [[unlikely]] {
    cluster_sync();
    if (settles && !leads) job = in_block(0, job);
    cluster_sync();
  }
  __syncthreads();
  if (early) take_turn();
  Choice choice;
  bool finishes = threadIdx.x == 0 && leads;
  if (job.request.reads_row()) [[likely]] {
    row.template survey<Roomy>(
        job.request.survey_plan(),
        [&] {
          if (settles) args.draw(b, job);
        },
        [&](const Survey& survey) {
          Decisions::chooser(lane_id()) = Chooser(row, job.request, survey);
        });
    if (threadIdx.x == kWarpSize) args.open_slot(b, job);  // While the first warp decides.
    Rank rank = choose<T>();
    const Chooser& chooser = Decisions::chooser();
    cluster_arrive();
    if (chooser.task() == Chooser::Task::kPluck) {
      rank = row.pluck(chooser.scale(), chooser.search());
      finishes = rank != kLastRank;
    }
    if (finishes || args.goal == Goal::kKeptSet) choice = chooser.choice(row, job.request, rank);
  } else {
    cluster_arrive();
    if (finishes) args.open_slot(b, job);
  }
  if (finishes) args.finish(b, job, choice);
  cluster_wait();  // Until then, other blocks may be counting ties in this one's part of the row.
  if (args.goal == Goal::kKeptSet) [[unlikely]]
    write_kept(choice.keeps_any, choice.last_kept, args.kept.row<T>(b));
}

}  // namespace

void run_cuda(const SampleArgs& given, Stream stream) {
  // Rows that run side by side all wait for the slowest; rows that follow each other average out.
  SampleArgs args = given;
  const int resident = device_facts(stream).multiprocessors * kSelectBlocksResident;
  if (args.in.rows <= 2 * resident) args.caution = bit_width(args.in.rows);
  FloatTypes::with(args.in.dtype, [&]<class T>(T) {
    launch_selection<sample_kernel<T, false>, sample_kernel<T, true>>(stream, args, args.in.rows,
                                                                      args.in.width, args.in.dtype);
  });
}

}  // namespace ngramops::detail
