#include "core/cuda/block_team.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/segmented_sort.h"
#include "sampling/sort_rules.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kThreads = 1024;

template <class T>
__global__ void __launch_bounds__(kThreads) screen_kernel(const __grid_constant__ SortArgs args) {
  __shared__ RowJob job;
  take_turn();
  if (threadIdx.x == 0) job = args.sample.job(blockIdx.x);
  __syncthreads();
  args.screen<BlockTeam, T>(blockIdx.x, job);
}

struct ConcludeLaunch {
  SortArgs args;
  int side;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    conclude_kernel(const __grid_constant__ ConcludeLaunch launch) {
  take_turn();
  launch.args.conclude<BlockTeam, T>(blockIdx.x, launch.side);
}

}  // namespace

void run_cuda(const SortArgs& args, Stream stream) {
  const Matrix& in = args.sample.in;
  const SortScratch& scratch = args.scratch;
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    launch<screen_kernel<T>>(stream, {in.rows, kThreads}, args);
    int side = 0;
    for (int64_t first = 0; in.width > 1 && first < in.rows; first += args.group_rows()) {
      const int64_t rows = min_of(args.group_rows(), in.rows - first), offset = first * in.width;
      side = segmented_sort(stream, {.keys = {scratch.keys[0] + offset, scratch.keys[1] + offset},
                                     .values = {scratch.ids[0] + offset, scratch.ids[1] + offset},
                                     .items = static_cast<int32_t>(rows * in.width),
                                     .segments = static_cast<int32_t>(rows),
                                     .begins = scratch.begins + first,
                                     .ends = scratch.ends + first,
                                     .key_bits = args.key_bits(),
                                     .scratch = scratch.sorter,
                                     .scratch_bytes = SortScratch::kSorterBytes});
    }
    launch<conclude_kernel<T>>(stream, {in.rows, kThreads}, ConcludeLaunch{args, side});
  });
}

}  // namespace ngramops::detail
