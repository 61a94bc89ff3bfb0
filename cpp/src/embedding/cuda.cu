// A block takes a run of tokens through three phases, each with its own spread of threads: one a
// token, one a (token, column), and one a piece of an embedding row.
#include "core/arena.h"
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "embedding/args.h"
#include "embedding/gather.cuh"
#include "embedding/geometry.h"
#include "embedding/ragged_scan.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kThreads = kGatherThreads;
constexpr int kMaxStagedStops = 256;
constexpr int kMaxMoves = 512;
constexpr int kMaxTileTokens =
    cuda::kPortable ? kThreads / 2 : kThreads;  // Tables take up to 53 KiB.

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
        factors(arena.take<FactorGroup>(args.hash.column_count * args.hash.groups())),
        stops(arena.take<uint32_t>(min_of(args.hash.stop_count, kMaxStagedStops))),
        windows(arena.take<WindowGroup>(tile * args.hash.groups())),
        moves(arena.take<RowMove>(args.gathers ? tile * args.hash.column_count : 0)),
        ends(arena.take<int64_t>(args.requests.ragged ? RaggedScan<kThreads>::kScanWidth : 0)) {}

  HashColumn* columns;
  FactorGroup* factors;
  uint32_t* stops;
  WindowGroup* windows;
  RowMove* moves;
  int64_t* ends;
};

/// Brings the hash into shared memory. A prepared hash never changes, so it can be fetched while
/// the prior kernel runs.
__device__ HashView stage_hash(const NgramArgs& args, const SharedTables& shared) {
  HashView hash = args.hash;
  const HashArrays& arrays = args.hash_arrays;
  const bool prepared = arrays.columns_per_order == 0;
  if (!prepared) pdl_wait();
  const int i = threadIdx.x;
  if (i < hash.column_count) shared.columns[i] = prepared ? hash.columns[i] : arrays.column(i);
  for (int m = i; m < hash.column_count * hash.groups(); m += kThreads) {
    shared.factors[m] = prepared ? hash.factors[m] : arrays.factors(hash, m);
  }
  if (hash.stop_count <= kMaxStagedStops) {
    if (i < hash.stop_count) shared.stops[i] = prepared ? hash.stops[i] : arrays.stop();
    hash.stops = shared.stops;
  }
  hash.columns = shared.columns;
  hash.factors = shared.factors;
  __syncthreads();
  return hash;
}

/// A ragged request with a bad count may have no token, so these are checked apart from the tokens:
/// by the upper half of each block, which seldom has tokens to load.
__device__ void report_ragged_faults(const NgramArgs& args) {
  constexpr int kChecking = kThreads / 2;
  if (threadIdx.x < kThreads - kChecking || !args.log.enabled()) return;
  NGRAMOPS_NO_UNROLL
  for (int64_t b = int64_t{blockIdx.x} * kChecking + threadIdx.x % kChecking;
       b < args.requests.batch; b += gridDim.x * kChecking)
    args.log.report(args.requests.fault(b));
}

__device__ __noinline__ void report_fault(const NgramArgs& args, int64_t b) {
  args.log.report(args.requests.fault(b));
}

__device__ __noinline__ void report_overflow(const NgramArgs& args) {
  args.log.report(args.requests.overflow<BlockTeam>());
}

/// With `kRagged` fixed, neither form jumps over the code of the other, which costs 0.1 µs.
template <Result kResult, bool kRagged>
__global__ void __launch_bounds__(kThreads, kResult == Result::kConvertedRows ? 2 : kResidentBlocks)
    ngram_kernel(const __grid_constant__ NgramLaunch launch) {
  const NgramArgs& args = launch.args;
  const RequestView& requests = args.requests;
  Arena arena(dynamic_shared<char>(), 16);
  const SharedTables shared(arena, args, launch.grid.tile);
  const HashView hash = stage_hash(args, shared);
  const unsigned columns = hash.column_count, tokens_at_once = kThreads / max_of(columns, 1u);
  const unsigned own_token = threadIdx.x / max_of(columns, 1u),
                 c = threadIdx.x - own_token * columns;

  RaggedScan<kThreads> scan(requests, shared.ends);
  int64_t first = blockIdx.x * launch.grid.per_block;
  const int64_t last = min_of(first + launch.grid.per_block, requests.total);
  const auto dense_request = [&] {
    return kRagged ? 0 : static_cast<uint64_t>(first + threadIdx.x) / requests.seq;
  };
  int64_t b = dense_request();
  const PieceWalk walk(launch.gather.pieces);
  pdl_wait_and_trigger();
  for (;;) {
    const int64_t held = kRagged ? scan.advance_to(first) : 0;
    const int64_t stop = held > first ? min_of(held, last) : last, flat = first + threadIdx.x;
    const auto count = static_cast<unsigned>(min_of<int64_t>(stop - first, launch.grid.tile));

    bool reports = false;
    if (threadIdx.x < count) {
      int64_t index = flat - b * requests.seq;
      const bool has_request = !kRagged || scan.find(flat, b, index);
      const TokenPlace place = has_request ? requests.place(b, index, flat) : TokenPlace{};
      reports = !kRagged && place.faulty && index == 0;
      if (kResult == Result::kIds && reports) [[unlikely]]
        report_fault(args, b);
      requests.visit(hash, place, shared.windows + threadIdx.x * hash.groups());
    }
    if (kRagged && first == blockIdx.x * launch.grid.per_block) report_ragged_faults(args);
    __syncthreads();

    for (unsigned token = own_token; token < count && own_token < tokens_at_once && c < columns;
         token += tokens_at_once) {
      const WindowGroup* window = shared.windows + token * hash.groups();
      const int32_t id = window->at[0] < 0 ? -1 : hash.id(c, window);
      if constexpr (kResult == Result::kIds) {
        args.out.ids(first + token).set(c, id);
      } else {
        const int64_t element = args.out.offset(first + token) + c * args.table.weight.width;
        const bool faulty = window->at[0] == kBadToken && args.log.enabled();
        const int64_t row = faulty ? RowMove::kFaulty : args.table.row_of(id);
        shared.moves[token * columns + c] = {
            row, static_cast<char*>(args.out.data) + element * launch.gather.out_item_bytes};
        if (kRagged && static_cast<int>(token * columns + c) < launch.gather.early_rows && row >= 0)
          prefetch_bulk(args.table.bytes_of(row), 16 * launch.gather.pieces);
      }
    }
    __syncthreads();

    if constexpr (kResult != Result::kIds) {
      move_rows<kResult == Result::kConvertedRows>(args.table, launch.gather, walk, args.out.dtype,
                                                   shared.moves, count * columns);
    }
    // Each place for that test is 0.1 µs quicker for its result.
    if (kResult != Result::kIds && reports) [[unlikely]]
      report_fault(args, b);
    if ((first += count) >= last) break;
    b = dense_request();
  }
  if (kRagged && last == requests.total && args.log.enabled() && scan.advance_to(last) > last)
      [[unlikely]]
    report_overflow(args);
}

template <Result kResult>
void launch_ngrams(Stream stream, const Geometry& geometry, const NgramLaunch& packed) {
  packed.args.requests.ragged ? launch<ngram_kernel<kResult, true>>(stream, geometry, packed)
                              : launch<ngram_kernel<kResult, false>>(stream, geometry, packed);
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
  const auto count =
      static_cast<int>(min_of<int64_t>(launch.per_block, args.lookups.ids.rows - first));
  const PieceWalk walk(launch.gather.pieces);
  pdl_wait_and_trigger();
  if (threadIdx.x < count) {
    const int64_t id = args.lookups.ids.ids(mine)[0];
    const Fault fault = args.log.enabled() ? args.lookups.fault_of(mine, id) : Fault{};
    args.log.report(fault);
    moves[threadIdx.x] = {
        fault ? RowMove::kFaulty : args.table.row_of(id),
        static_cast<char*>(args.out.data) + args.out.offset(mine) * launch.gather.out_item_bytes};
  }
  __syncthreads();
  move_rows<Converts>(args.table, launch.gather, walk, args.out.dtype, moves, count);
}

}  // namespace

void run_cuda(const NgramArgs& args, Stream stream) {
  const int columns = args.hash.column_count;
  const GatherPlan gather = args.gathers ? plan_gather(args.table, args.out) : GatherPlan{};
  const int64_t work_per_token = max_of<int64_t>(int64_t{columns} * max_of(gather.pieces, 1), 1);
  // Every block scans the counts before its own tokens, so the grid does not grow with them.
  const int most = args.gathers && !args.table.converts ? kResidentBlocks : 2;
  const int resident = args.requests.ragged ? (args.gathers ? 2 : 1) : most;
  // Blocks with long runs of tokens gain a few percent if there are twice as many.
  const int64_t blocks = device_facts(stream).multiprocessors * resident;
  const bool doubles =
      !args.requests.ragged && args.requests.total / blocks >= (args.gathers ? 12 : 96);
  const TokenGrid grid = plan_token_grid(
      args.requests.total, blocks << doubles, kThreads / work_per_token,
      args.gathers ? min_of(kMaxMoves / columns, int{kMaxTileTokens}) : kMaxTileTokens);
  Arena arena(nullptr, 16);
  static_cast<void>(SharedTables(arena, args, grid.tile));
  const Geometry geometry{grid.blocks, kThreads, static_cast<int>(arena.used())};
  const NgramLaunch packed{args, grid, gather};
  if (!args.gathers) return launch_ngrams<Result::kIds>(stream, geometry, packed);
  args.table.converts ? launch_ngrams<Result::kConvertedRows>(stream, geometry, packed)
                      : launch_ngrams<Result::kCopiedRows>(stream, geometry, packed);
}

void run_cuda(const EmbeddingArgs& args, Stream stream) {
  const GatherPlan gather = plan_gather(args.table, args.out);
  const int per_block = clamp_to(2 * kLoadsInFlight * kThreads / gather.pieces, 1, int{kThreads});
  const Geometry geometry{ceil_div<int64_t>(args.lookups.ids.rows, per_block), kThreads};
  const EmbeddingLaunch packed{args, per_block, gather};
  args.table.converts ? launch<embedding_kernel<true>>(stream, geometry, packed)
                      : launch<embedding_kernel<false>>(stream, geometry, packed);
}

template void run_cuda(const ValueCheck<RequestFaults>&, Stream);
template void run_cuda(const ValueCheck<Lookups>&, Stream);

}  // namespace ngramops::detail
