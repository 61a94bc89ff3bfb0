#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "masking/args.h"
#include "masking/geometry.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kMaxThreads = 1024;  // Also what a multiprocessor holds, at 64 registers a thread.
constexpr int kFewThreads = 128;

/// The op's first work is to read the whole history.
template <class Op>
constexpr bool kScansAtOnce = std::is_same_v<Op, ProposeDraft> || std::is_same_v<Op, ProposeTree>;

/// Finds the row's history, while the prior kernel runs if that reads no array.
template <class Op>
__device__ RowHistory open_row(const RowArgs<Op>& args, int64_t b) {
  if (args.reads_arrays) pdl_wait_and_trigger();
  const RowHistory row = args.open(b);
  // The scan cannot start before the last token has shown that there is no padding.
  constexpr int kTokensALine = 32;
  const int32_t at = row.length - 1 - kTokensALine * static_cast<int32_t>(threadIdx.x);
  if (at >= 0 && (threadIdx.x == 0 || kScansAtOnce<Op>)) prefetch(row.tokens.from(at).data);
  if (!args.reads_arrays) pdl_wait_and_trigger();
  return row;
}

template <class Op>
struct EditLaunch {
  EditArgs<Op> args;
  TileGrid grid;
};

template <class Op>
__global__ void __launch_bounds__(kMaxThreads)
    edit_kernel(const __grid_constant__ EditLaunch<Op> launch) {
  const uint32_t tiles = launch.grid.tiles, b = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  const EditArgs<Op>& args = launch.args;
  const LogitTile logits = args.tile(b, tile * launch.grid.tile_size, launch.grid.tile_size);
  args.template run<BlockTeam>(b, open_row(args, b), logits, dynamic_shared<char>());
}

template <class Op>
__global__ void __launch_bounds__(kMaxThreads)
    query_kernel(const __grid_constant__ QueryArgs<Op> args) {
  args.template run<BlockTeam>(blockIdx.x, open_row(args, blockIdx.x));
}

}  // namespace

template <class Op>
void run_cuda(const EditArgs<Op>& args, Stream stream) {
  const LaunchHints hints = args.launch_hints();
  const int teams = device_facts(stream).multiprocessors * (kMaxThreads / hints.threads);
  const TileGrid grid = plan_tiles(args.in.rows, args.in.width, hints, teams);
  // A narrow tile has little to edit, and every thread repeats the row's set-up.
  const bool narrow =
      grid.tile_size <= 4 * kMaxThreads && args.history.table.width <= 8 * kMaxThreads;
  const int threads = narrow ? min_of(hints.threads, kMaxThreads / 2) : hints.threads;
  const auto scratch = args.template scratch_bytes<BlockTeam>(threads, grid.tile_size);
  launch<edit_kernel<Op>>(stream, {args.in.rows * grid.tiles, threads, static_cast<int>(scratch)},
                          EditLaunch<Op>{args, grid});
}

template <class Op>
void run_cuda(const QueryArgs<Op>& args, Stream stream) {
  const int64_t width = args.history.table.width;
  const int threads = width <= kFewThreads ? kFewThreads : scan_threads(width);
  launch<query_kernel<Op>>(stream, {args.batch, threads}, args);
}

template void run_cuda(const EditArgs<FillSuccessors>&, Stream);
template void run_cuda(const EditArgs<KeepSuccessors>&, Stream);
template void run_cuda(const EditArgs<BiasEndings>&, Stream);
template void run_cuda(const EditArgs<BanRepeats>&, Stream);
template void run_cuda(const EditArgs<ApplyPenalties>&, Stream);
template void run_cuda(const EditArgs<PenalizeRepeats>&, Stream);
template void run_cuda(const EditArgs<BanStrings>&, Stream);
template void run_cuda(const QueryArgs<FindPhrases>&, Stream);
template void run_cuda(const QueryArgs<FindStrings>&, Stream);
template void run_cuda(const QueryArgs<ProposeDraft>&, Stream);
template void run_cuda(const QueryArgs<ProposeTree>&, Stream);

template void run_cuda(const ValueCheck<RowArgs<FillSuccessors>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<KeepSuccessors>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<BiasEndings>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<BanRepeats>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<ApplyPenalties>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<PenalizeRepeats>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<BanStrings>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<FindPhrases>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<FindStrings>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<ProposeDraft>>&, Stream);
template void run_cuda(const ValueCheck<RowArgs<ProposeTree>>&, Stream);

}  // namespace ngramops::detail
