#include "sampling/args.h"
#include "selection/block_row.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

/// Bans the chunk's elements after the last kept one.
template <class T>
__device__ void ban_rest(Chunk<T>& chunk, uint32_t first, float cut, uint32_t last_tie) {
  using Part = Chunk<T>;
  const Part given = chunk;
#pragma unroll
  for (int i = 0; i < Part::kSize; ++i) {
    const uint32_t mine = Part::kPerWord > 1 ? 0xffffu << 16 * (i % 2) : ~0u;
    const bool kept = given[i] > cut || (given[i] == cut && first + Part::offset(i) <= last_tie);
    uint32_t& word = chunk.words[i / Part::kPerWord];
    if (!kept) word = (word & ~mine) | (Part::kMasked & mine);
  }
}

/// Chunks that keep nothing are written without being read again.
template <class T>
__device__ void write_kept(const BlockSlice<T>& slice, const Choice& choice, T* out) {
  using Part = Chunk<T>;
  T* const base = out - slice.row.begin;
  const bool aligned = misalignment(base) == 0;
  NGRAMOPS_NO_UNROLL
  for (int step = 0; step < slice.steps(); ++step) {
    const uint32_t first = slice.first_of(step);
    Part chunk;
#pragma unroll
    for (uint32_t& word : chunk.words) word = Part::kMasked;
    if (choice.keeps_any && to_float(slice.noted(step)) >= choice.value) {
      chunk = slice.row.load(first);
      ban_rest(chunk, first, choice.value, slice.ranking.position(choice.last_kept));
    }
    const auto packs = bit_cast<Pack<Pack<T>, Part::kPacks>>(chunk);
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

/// The first warp of each block makes the decisions, and keeps them in shared memory between tasks.
/// Were every thread to make them, their state would crowd the streaming loops out of registers.
template <class T>
__device__ const Chooser& choose(BlockRow<T>& row, const Request& request) {
  __shared__ Pack<char, sizeof(Chooser)> storage;
  Chooser& shared = reinterpret_cast<Chooser&>(storage);
  Located found{};
  for (bool first = true;; first = false) {
    if (warp_id() == 0) {
      Chooser chooser = first ? Chooser(row, request, row.surveyed()) : shared;
      chooser.advance(row, request, found);
      __syncwarp();
      if (lane_id() == 0) shared = chooser;
    }
    __syncthreads();
    if (shared.task() == Chooser::Task::kNone || shared.task() == Chooser::Task::kPluck)
      return shared;
    // Both end with a barrier after their last look at their arguments.
    if (shared.task() == Chooser::Task::kWeigh) {
      row.weigh(shared.scale(), shared.to_weigh());
    } else {
      found = row.locate(shared.scale(), shared.search());
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kSelectThreads, kSelectBlocksResident)
    sample_kernel(const __grid_constant__ SelectionLaunch<SampleArgs> launch) {
  __shared__ RowJob job;
  const SampleArgs& args = launch.args;
  const int64_t b = cluster_id();
  const bool leads = cluster_rank() == 0;
  BlockRow<T> row({args.in.row<const T>(b), args.in.width}, false, launch.note_shift);
  SelectionMemory::get().clear();
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.tabulate(args.probabilities);

  // Numbers are settled while the prior kernel runs.
  const bool early = !args.settles_from_arrays();
  if (!early) take_turn(), row.prefetch();
  // Another row with the same slot may change the state, and a cluster's blocks must not disagree.
  const bool relayed = args.steps && args.slots.is_array() && cluster_size() > 1;
  if (threadIdx.x == 0 && (leads || !relayed)) args.settle(b, job);
  if (relayed) {
    cluster_sync();
    if (threadIdx.x == 0 && !leads) job = in_block(0, job);
    cluster_sync();
  }
  __syncthreads();
  if (early) take_turn();
  const auto complete_job = [&] {
    if (threadIdx.x == kSelectThreads - 1) args.draw(b, job);
    if (threadIdx.x == kSelectThreads - 1 - kWarpSize) args.open_slot(b, job);
  };

  Choice choice;
  bool finishes = threadIdx.x == 0 && leads;
  if (job.request.reads_row()) {
    row.survey(job.request.survey_plan(), complete_job);
    const Chooser& chooser = choose(row, job.request);
    cluster_arrive();
    Rank rank = chooser.last();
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
  if (args.goal == Goal::kKeptSet) write_kept(row.slice(), choice, args.kept.row<T>(b));
  cluster_wait();
}

}  // namespace

void run_cuda(const SampleArgs& args, Stream stream) {
  FloatTypes::with(args.in.dtype, [&]<class T>(T) {
    launch_selection<sample_kernel<T>>(stream, args, args.in.rows, args.in.width, args.in.dtype);
  });
}

}  // namespace ngramops::detail
