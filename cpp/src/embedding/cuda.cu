// A block takes a run of tokens through three phases, each with its own spread of threads: one a
// (token, place in its window), one a (token, column), and one a piece of an embedding row.
#include "core/arena.h"
#include "core/cuda/collectives.cuh"
#include "core/cuda/launch.cuh"
#include "embedding/args.h"
#include "embedding/gather.cuh"
#include "embedding/geometry.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kThreads = kGatherThreads;
constexpr int kCountsPerThread = 8;
constexpr int kScanWidth = kThreads * kCountsPerThread;
constexpr int kMaxStagedStops = 256;
constexpr int kMaxMoves = 512;
constexpr int kMaxWindowEntries = 2048;
constexpr int kResidentBlocks = 4;

enum class Result { kIds, kCopiedRows, kConvertedRows };

struct NgramLaunch {
  NgramArgs args;
  TokenGrid grid;
  GatherPlan gather;
};

struct SharedTables {
  __host__ __device__ SharedTables(Arena& arena, const NgramArgs& args, int tile)
      : columns(arena.take<HashColumn>(args.hash.column_count)),
        multipliers(arena.take<uint64_t>(args.hash.column_count * args.hash.order)),
        stops(arena.take<uint32_t>(min_of(args.hash.stop_count, kMaxStagedStops))),
        windows(arena.take<int32_t>(tile * args.hash.order)),
        moves(arena.take<RowMove>(args.gathers ? tile * args.hash.column_count : 0)),
        ends(arena.take<int64_t>(args.requests.ragged ? kScanWidth : 0)) {}

  HashColumn* columns;
  uint64_t* multipliers;
  uint32_t* stops;
  int32_t* windows;
  RowMove* moves;
  int64_t* ends;
};

/// Brings the hash into shared memory, and waits for the prior kernel. A prepared hash never
/// changes, so it is fetched during that wait.
__device__ HashView stage_hash(const NgramArgs& args, const SharedTables& shared) {
  HashView hash = args.hash;
  const HashArrays& arrays = args.hash_arrays;
  const bool prepared = arrays.columns_per_order == 0;
  if (!prepared) wait_for_prior_kernel();
  const int i = threadIdx.x;
  if (i < hash.column_count) shared.columns[i] = prepared ? hash.columns[i] : arrays.column(i);
  for (int m = i; m < hash.column_count * hash.order; m += kThreads) {
    shared.multipliers[m] = prepared ? hash.multipliers[m] : arrays.multiplier(m);
  }
  if (hash.stop_count <= kMaxStagedStops) {
    if (i < hash.stop_count) shared.stops[i] = prepared ? hash.stops[i] : arrays.stop();
    hash.stops = shared.stops;
  }
  hash.columns = shared.columns;
  hash.multipliers = shared.multipliers;
  __syncthreads();
  take_turn();
  return hash;
}

/// Walks ragged requests, kScanWidth at a time, holding where each one's tokens end.
class RaggedScan {
 public:
  __device__ RaggedScan(const RequestView& requests, int64_t* ends)
      : requests_(requests), ends_(ends) {}

  /// Moves on until the held requests include token `flat`, and returns where their tokens end:
  /// at or before `flat` if no request has it.
  __device__ int64_t advance_to(int64_t flat) {
    __shared__ int64_t warp_totals[kThreads / kWarpSize];
    while (flat >= end_ && next_ < requests_.batch) {
      int64_t running[kCountsPerThread], sum = 0;
#pragma unroll
      for (int i = 0; i < kCountsPerThread; ++i) {
        const int64_t b = next_ + threadIdx.x * kCountsPerThread + i;
        running[i] = sum += b < requests_.batch ? requests_.extent(b) : 0;
      }
      const int64_t through = warp_running_sum(sum);
      if (lane_id() == kWarpSize - 1) warp_totals[warp_id()] = through;
      __syncthreads();
      start_ = end_;
      int64_t before = start_ + through - sum;
#pragma unroll
      for (int w = 0; w < kThreads / kWarpSize; ++w) {
        if (w < warp_id()) before += warp_totals[w];
        end_ += warp_totals[w];
      }
      if (flat < end_) {
#pragma unroll
        for (int i = 0; i < kCountsPerThread; ++i) {
          ends_[i * kThreads + threadIdx.x] = before + running[i];
        }
      }
      next_ += kScanWidth;
      __syncthreads();
    }
    return end_;
  }

  __device__ TokenPlace place(int64_t flat) const {
    if (flat >= end_) return {};
    int held = 0;
    int64_t start = start_;
#pragma unroll
    for (int step = kScanWidth / 2; step > 0; step /= 2) {
      const unsigned probe = held + step - 1;
      const int64_t end = ends_[probe % kCountsPerThread * kThreads + probe / kCountsPerThread];
      if (end <= flat) held += step, start = end;
    }
    return requests_.place(next_ - kScanWidth + held, flat - start, flat);
  }

 private:
  const RequestView& requests_;
  int64_t* ends_;  ///< Transposed, so that threads write consecutive words.
  int64_t next_ = 0, start_ = 0, end_ = 0;
};

__device__ TokenPlace dense_place(const RequestView& requests, int64_t flat) {
  const int64_t b = requests.seq == 1 ? flat : flat / requests.seq;
  return requests.place(b, flat - b * requests.seq, flat);
}

template <Result kResult>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    ngram_kernel(const __grid_constant__ NgramLaunch launch) {
  const NgramArgs& args = launch.args;
  const RequestView& requests = args.requests;
  Arena arena(dynamic_shared<char>(), 16);
  const SharedTables shared(arena, args, launch.grid.tile);
  const HashView hash = stage_hash(args, shared);
  const unsigned order = hash.order, columns = hash.column_count;

  RaggedScan scan(requests, shared.ends);
  int64_t first = blockIdx.x * launch.grid.per_block;
  const int64_t last = min_of(first + launch.grid.per_block, requests.total);
  while (first < last) {
    const int64_t held = requests.ragged ? scan.advance_to(first) : 0;
    const int64_t stop = held > first ? min_of(held, last) : last;
    const auto count = static_cast<unsigned>(min_of<int64_t>(stop - first, launch.grid.tile));

    for (unsigned i = threadIdx.x; i < count * order; i += kThreads) {
      const int64_t flat = first + i / order;
      const TokenPlace place = requests.ragged ? scan.place(flat) : dense_place(requests, flat);
      shared.windows[i] = requests.visit(hash, place, i % order);
    }
    __syncthreads();

    for (unsigned i = threadIdx.x; i < count * columns; i += kThreads) {
      const unsigned token = i / columns, c = i % columns;
      const int32_t* window = shared.windows + token * order;
      const int32_t id = window[0] == kNoToken ? -1 : hash.reduce(c, hash.mix(c, window));
      if constexpr (kResult == Result::kIds) {
        args.out.ids(first + token).set(c, id);
      } else {
        const int64_t element = args.out.offset(first + token) + c * args.table.weight.width;
        shared.moves[i] = {args.table.row_of(id), static_cast<char*>(args.out.data) +
                                                      element * launch.gather.out_item_bytes};
      }
    }
    __syncthreads();

    if constexpr (kResult != Result::kIds) {
      move_rows<kResult == Result::kConvertedRows>(args.table, launch.gather, args.out.dtype,
                                                   shared.moves, count * columns);
    }
    first += count;
  }
}

struct EmbeddingLaunch {
  EmbeddingArgs args;
  int32_t per_block;
  GatherPlan gather;
};

template <bool Converts>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    embedding_kernel(const __grid_constant__ EmbeddingLaunch launch) {
  __shared__ RowMove moves[kThreads];
  const EmbeddingArgs& args = launch.args;
  const int64_t first = int64_t{blockIdx.x} * launch.per_block, mine = first + threadIdx.x;
  const auto count = static_cast<int>(min_of<int64_t>(launch.per_block, args.ids.rows - first));
  take_turn();
  if (threadIdx.x < count) {
    moves[threadIdx.x] = {
        args.table.row_of(args.ids.ids(mine)[0]),
        static_cast<char*>(args.out.data) + args.out.offset(mine) * launch.gather.out_item_bytes};
  }
  __syncthreads();
  move_rows<Converts>(args.table, launch.gather, args.out.dtype, moves, count);
}

}  // namespace

void run_cuda(const NgramArgs& args, Stream stream) {
  const int order = args.hash.order, columns = args.hash.column_count;
  const GatherPlan gather = args.gathers ? plan_gather(args.table, args.out) : GatherPlan{};
  const int64_t work_per_token =
      max_of<int64_t>(int64_t{columns} * max_of(gather.pieces, 1), order);
  // Every block scans the counts before its own tokens, so the grid does not grow with them.
  const TokenGrid grid =
      plan_token_grid(args.requests.total, device_facts(stream).multiprocessors * kResidentBlocks,
                      kThreads / work_per_token,
                      args.gathers ? min_of(kMaxMoves / columns, kMaxWindowEntries / order)
                                   : kMaxWindowEntries / order);
  Arena arena(nullptr, 16);
  static_cast<void>(SharedTables(arena, args, grid.tile));
  const Geometry geometry{grid.blocks, kThreads, static_cast<int>(arena.used())};
  const NgramLaunch packed{args, grid, gather};
  if (!args.gathers) return launch<ngram_kernel<Result::kIds>>(stream, geometry, packed);
  args.table.converts ? launch<ngram_kernel<Result::kConvertedRows>>(stream, geometry, packed)
                      : launch<ngram_kernel<Result::kCopiedRows>>(stream, geometry, packed);
}

void run_cuda(const EmbeddingArgs& args, Stream stream) {
  const GatherPlan gather = plan_gather(args.table, args.out);
  const int per_block = clamp_to(2 * kLoadsInFlight * kThreads / gather.pieces, 1, int{kThreads});
  const Geometry geometry{ceil_div<int64_t>(args.ids.rows, per_block), kThreads};
  const EmbeddingLaunch packed{args, per_block, gather};
  args.table.converts ? launch<embedding_kernel<true>>(stream, geometry, packed)
                      : launch<embedding_kernel<false>>(stream, geometry, packed);
}

}  // namespace ngramops::detail
