#include "core/gpu/launch.cuh"
#include "selection/gpu/stream/row_source.cuh"
#include "tensor_ops/args.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kMaxThreads = 1024;
constexpr int64_t kLongestRowOfAWarp = 4096;  // Bytes.

struct ArgmaxLaunch {
  ArgmaxArgs args;
  bool warp_a_row;  ///< Otherwise a cluster takes each row.
};

/// The best of the warp's chunks as its key and then its position, with NaN first.
template <class T>
__device__ uint64_t best_of_warp(const StridedRow<T>& row, int warp, int warps) {
  using ChunkT = Chunk<T>;
  uint32_t best_key = key_of(negative_infinity<T>()), position = 0;
  NGRAMOPS_NO_UNROLL
  for (uint32_t first = warp * ChunkT::kWarpSpan + lane_id() * ChunkT::kPerPack; first < row.end;
       first += warps * ChunkT::kWarpSpan) {
    const ChunkT chunk = row.load(first);
    const T top = chunk.max();
    if (key_or_nan(top) >= best_key) continue;
    best_key = key_or_nan(top);
    position = first + ChunkT::offset(lowest_bit(chunk.equal(to_float(top))));  // Any, for a NaN.
  }
  return warp_min(uint64_t{best_key} << 32 | position);
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    argmax_kernel(const __grid_constant__ ArgmaxLaunch launch) {
  __shared__ uint64_t of_warps[kWarpSize];
  const Rows& in = launch.args.in;
  const int warps = blockDim.x / kWarpSize;
  const bool alone = launch.warp_a_row;
  const int64_t r = alone ? int64_t{blockIdx.x} * warps + warp_id() : cluster_id();
  pdl_wait_and_trigger();
  if (r >= in.rows) return;
  const auto row = StridedRow<T>::of(in.row<const T>(r), in.width, in.step);
  uint64_t best = best_of_warp(row, alone ? 0 : warp_id() * cluster_size() + cluster_rank(),
                               alone ? 1 : warps * cluster_size());
  if (!alone) {
    if (lane_id() == 0) of_warps[warp_id()] = best;
    cluster_sync();
    if (cluster_rank() == 0 && warp_id() == 0) {
      load_from_blocks(cluster_size(), of_warps[lane_id() % warps],
                       [&](uint64_t copy) { best = min_of(best, copy); });
      best = warp_min(best);
    }
    cluster_arrive();
  }
  const bool found = to_float(value_of_key<T>(best >> 32)) > -kInfinity;
  if (alone ? lane_id() == 0 : threadIdx.x == 0 && cluster_rank() == 0)
    launch.args.out.ids(r).set(0, found ? int64_t{static_cast<uint32_t>(best) - row.begin} : -1);
  if (!alone) cluster_wait();
}

}  // namespace

void run_cuda(const ArgmaxArgs& args, Stream stream) {
  const DeviceFacts facts = device_facts(stream);
  const int64_t rows = args.in.rows, bytes = args.in.width * dtype_size(args.in.dtype);
  const bool alone = bytes <= kLongestRowOfAWarp;
  Geometry geometry{ceil_div<int64_t>(rows, 8), 8 * kWarpSize};
  if (!alone) {
    geometry.cluster = plan_cluster(
        bytes, 16384, min_of<int64_t>(facts.multiprocessors / rows, facts.max_cluster));
    geometry.blocks = rows * geometry.cluster;
    // As many threads as are resident at once, and as have something to load.
    const int64_t useful = min_of(int64_t{facts.multiprocessors} * kMaxThreads / geometry.blocks,
                                  2 * bytes / geometry.cluster / kChunkBytes);
    geometry.threads = 1 << (bit_width(clamp_to<int64_t>(useful, 128, kMaxThreads)) - 1);
  }
  FloatTypes::with(args.in.dtype, [&]<class T>(T) {
    launch<argmax_kernel<T>>(stream, geometry, ArgmaxLaunch{args, alone});
  });
}

}  // namespace ngramops::detail
