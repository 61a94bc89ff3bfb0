#include "core/gpu/block_team.cuh"
#include "core/gpu/launch.cuh"
#include "core/gpu/segmented_sort.h"
#include "sampling/sort/rules.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kThreads = 1024;

template <class T>
__global__ void __launch_bounds__(kThreads) compact_kernel(const __grid_constant__ SortArgs args) {
  NGRAMOPS_SHARED(RowJob, job);
  pdl_wait_and_trigger();
  if (threadIdx.x == 0) job = args.sample.job(blockIdx.x);
  __syncthreads();
  args.compact<BlockTeam, T>(blockIdx.x, job);
}

struct ScanSortedLaunch {
  SortArgs args;
  int side;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    scan_sorted_kernel(const __grid_constant__ ScanSortedLaunch launch) {
  pdl_wait_and_trigger();
  launch.args.scan_sorted<BlockTeam, T>(blockIdx.x, launch.side);
}

}  // namespace

void run_cuda(const SortArgs& args, Stream stream) {
  const Matrix& in = args.sample.in;
  const SortScratch& scratch = args.scratch;
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    launch<compact_kernel<T>>(stream, {in.rows, kThreads}, args);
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
    launch<scan_sorted_kernel<T>>(stream, {in.rows, kThreads}, ScanSortedLaunch{args, side});
  });
}

}  // namespace ngramops::detail
