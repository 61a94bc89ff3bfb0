#include "core/cuda/block_team.cuh"
#include "core/cuda/launch.cuh"
#include "masking/args.h"
#include "masking/geometry.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kMaxThreads = 1024;  // Also what a multiprocessor holds, at 64 registers a thread.

template <class Op>
struct EditLaunch {
  EditArgs<Op> args;
  TileGrid grid;
};

template <class Op>
__global__ void __launch_bounds__(kMaxThreads)
    edit_kernel(const __grid_constant__ EditLaunch<Op> launch) {
  const uint32_t tiles = launch.grid.tiles, b = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  take_turn();
  launch.args.template run<BlockTeam>(b, tile * launch.grid.tile_size, launch.grid.tile_size,
                                      dynamic_shared<char>());
}

template <class Op>
__global__ void __launch_bounds__(kMaxThreads)
    query_kernel(const __grid_constant__ QueryArgs<Op> args) {
  take_turn();
  args.op.template answer<BlockTeam>(blockIdx.x, args.history.of(blockIdx.x));
}

}  // namespace

template <class Op>
void run_cuda(const EditArgs<Op>& args, Stream stream) {
  const Appetite appetite = args.appetite();
  const int teams = device_facts(stream).multiprocessors * (kMaxThreads / appetite.threads);
  const TileGrid grid = plan_tiles(args.in.rows, args.in.width, appetite, teams);
  // A narrow tile has little to edit, and every thread repeats the row's set-up.
  const bool narrow =
      grid.tile_size <= 4 * kMaxThreads && args.history.table.width <= 8 * kMaxThreads;
  const int threads = narrow ? min_of(appetite.threads, kMaxThreads / 2) : appetite.threads;
  const auto scratch = args.template scratch_bytes<BlockTeam>(threads, grid.tile_size);
  launch<edit_kernel<Op>>(stream, {args.in.rows * grid.tiles, threads, static_cast<int>(scratch)},
                          EditLaunch<Op>{args, grid});
}

template <class Op>
void run_cuda(const QueryArgs<Op>& args, Stream stream) {
  const int threads = scan_threads(args.history.table.width);
  launch<query_kernel<Op>>(stream, {args.batch, threads}, args);
}

template void run_cuda(const EditArgs<FillSuccessors>&, Stream);
template void run_cuda(const EditArgs<KeepSuccessors>&, Stream);
template void run_cuda(const EditArgs<BiasEndings>&, Stream);
template void run_cuda(const EditArgs<BanRepeats>&, Stream);
template void run_cuda(const EditArgs<ApplyPenalties>&, Stream);
template void run_cuda(const QueryArgs<FindPhrases>&, Stream);
template void run_cuda(const QueryArgs<ProposeDraft>&, Stream);

}  // namespace ngramops::detail
