#include "selection/gpu/launch.cuh"
#include "tensor_ops/args.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

constexpr int kShortRowThreads = 256;

template <class T>
using Slice = ThreadSlice<StridedRow<T>>;

template <class T>
struct Results {
  __device__ Results(const TopKArgs& args, int64_t r)
      : values(args.values.row<T>(r)),
        indices(args.indices.ids(r)),
        value_step(args.values.step),
        index_step(args.indices.step) {}

  __device__ T value(uint32_t place) const { return values[place * value_step]; }
  __device__ uint32_t index(uint32_t place) const {
    return static_cast<uint32_t>(indices[place * index_step]);
  }
  __device__ void set(uint32_t place, T value, uint32_t index) const {
    values[place * value_step] = value;
    indices.set(place * index_step, index);
  }

  T* values;
  IdSpan indices;
  int64_t value_step, index_step;
};

/// A warp holds a row of up to 32 * N elements in registers, and takes the best that is left, k
/// times.
template <class T, int N>
__global__ void __launch_bounds__(kShortRowThreads)
    short_rows_kernel(const __grid_constant__ TopKArgs args) {
  // A key, then 16 bits of position.
  using Tag = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
  const int64_t r = int64_t{blockIdx.x} * (kShortRowThreads / kWarpSize) + warp_id();
  pdl_wait_and_trigger();
  if (r >= args.in.rows) return;
  const T* row = args.in.row<const T>(r);
  const auto width = static_cast<uint32_t>(args.in.width);
  const uint32_t flip = args.by_position ? 0x7fff : 0;
  T values[N];
  Tag tags[N];
#pragma unroll
  for (int i = 0; i < N; ++i)
    values[i] = row[min_of<uint32_t>(i * kWarpSize + lane_id(), width - 1) * args.in.step];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const uint32_t position = i * kWarpSize + lane_id();
    tags[i] = position < width ? Tag{key_of(values[i])} << 16 | (position ^ flip) : ~Tag{0};
  }

  const Results<T> results(args, r);
  Tag from = 0, mine = 0;
  for (int place = 0; place < args.k; ++place) {
    Tag least = ~Tag{0};
#pragma unroll
    for (const Tag tag : tags)
      least = min_of<Tag>(least, tag - from);  // Those taken wrap to the end.
    from += warp_min(least);
    if (place % kWarpSize == lane_id()) mine = from;
    ++from;
    const bool flushes = place % kWarpSize == kWarpSize - 1 || place == args.k - 1;
    if (flushes && !args.by_position && lane_id() <= place % kWarpSize) {
      results.set(place / kWarpSize * kWarpSize + lane_id(), row[(mine & 0xffff) * args.in.step],
                  mine & 0xffff);
    }
  }
  if (!args.by_position) return;
  int placed = 0;
#pragma unroll
  for (int i = N - 1; i >= 0; --i) {
    const uint32_t taken = warp_ballot(tags[i] < from);
    if (tags[i] < from)
      results.set(placed + __popc(taken >> lane_id() >> 1), values[i], i * kWarpSize + lane_id());
    placed += __popc(taken);
  }
}

/// A bitonic network for any count. `order(low, high)` must put the lesser at `low`.
template <class Order, class Barrier>
__device__ void sort_network(uint32_t count, uint32_t thread, uint32_t threads, const Order& order,
                             const Barrier& barrier) {
  for (uint32_t half = 1; half < count; half *= 2) {
    for (uint32_t gap = half; gap > 0; gap /= 2) {
      for (uint32_t pair = thread;; pair += threads) {
        const uint32_t low = pair + (pair & -gap), high = low ^ (gap == half ? 2 * gap - 1 : gap);
        if (low >= count) break;
        if (high < count) order(low, high);
      }
      barrier();
    }
  }
}

template <class T>
__device__ void emit(const SortKey* sorted, uint32_t k, const Results<T>& results) {
  const Slice<T> slice;
  NGRAMOPS_NO_UNROLL
  for (uint32_t place = threadIdx.x; place < k; place += kSelectThreads) {
    const uint32_t position = slice.codec.position(sorted[place]);
    if (slice.row.contains(position))
      results.set(place, slice.row.at(position), position - slice.row.begin);
  }
}

/// For a k that fits the search's list.
template <class T>
__device__ void emit_from_list(KeyRange kept, uint32_t k, SortKey compared,
                               const Results<T>& results) {
  CandidateList& gathered = SelectionMemory::get().search.list;
  if (!gathered.contains(kept)) gathered.gather<Slice<T>>(kept, {});
  cluster_sync();
  if (cluster_rank() != 0) return;
  SortKey* list = gathered.sort_keys();
  const uint32_t size = gathered.held().size;
  for (uint32_t i = threadIdx.x; i < size; i += kSelectThreads) {
    list[i] = list[i] <= kept.last ? list[i] & compared : kMaxSortKey;
  }
  __syncthreads();
  const auto order = [&](uint32_t low, uint32_t high) {
    const SortKey a = list[low], b = list[high];
    if (b < a) list[low] = b, list[high] = a;
  };
  sort_network(size, threadIdx.x, kSelectThreads, order, [] { __syncthreads(); });
  emit(list, k, results);
}

/// For any k: the results are written in no order, and sorted where they are.
template <class T>
__device__ void emit_in_place(KeyRange kept, uint32_t k, SortKey compared,
                              const Results<T>& results, uint32_t& written) {
  const Slice<T> slice;
  slice.visit(kept, {}, [&](T, uint32_t first, int count) {
    const uint32_t place = atomicAdd(&map_to_block(0, written), count);
    for (int i = 0; i < count && place + i < k; ++i) {
      const uint32_t position = first + Chunk<T>::offset(i);
      results.set(place + i, slice.row.at(position), position - slice.row.begin);
    }
  });
  cluster_sync_all_memory();
  const auto order = [&](uint32_t low, uint32_t high) {
    const T a = results.value(low), b = results.value(high);
    const uint32_t i = results.index(low), j = results.index(high);
    if ((slice.codec.encode(b, j) & compared) > (slice.codec.encode(a, i) & compared)) return;
    results.set(low, b, j);
    results.set(high, a, i);
  };
  sort_network(k, cluster_rank() * kSelectThreads + threadIdx.x, cluster_size() * kSelectThreads,
               order, [] { cluster_sync_all_memory(); });
}

template <class T>
__global__ void __launch_bounds__(kSelectThreads, kSelectBlocksResident)
    long_rows_kernel(const __grid_constant__ SelectionLaunch<TopKArgs> launch) {
  __shared__ uint32_t written;
  const TopKArgs& args = launch.args;
  const int64_t r = cluster_id();
  alignas(kSearchAlignment) __shared__ char storage[sizeof(Search)];
  Search& search = reinterpret_cast<Search&>(storage);
  const ClusterRow<StridedRow<T>> row;
  row.init(StridedRow<T>::of(args.in.row<const T>(r), args.in.width, args.in.step),
           args.by_position, launch.grid);
  if (threadIdx.x == 0) written = 0;
  __syncthreads();
  const FirstPassPlan plan{.top_k = args.k};
  row.reduce(
      plan, row.template scan<false>(plan, [] {}),
      [&](const RowStats& stats) {
        if (lane_id() == 0) search = {stats.candidates, static_cast<uint64_t>(args.k)};
      },
      [](const Binning&, float) {});
  __syncthreads();
  const bool lists = args.k <= kMaxSortedTopK && !args.by_position;
  for (bool again = lists;; again = false) {
    const SearchResult& found = row.locate(SelectionMemory::get().guessed_binning, search);
    if (lists && found.sorted) break;
    if (threadIdx.x == 0) search.narrow_to(found.sort_key);
    __syncthreads();
    if (!again) break;
  }
  const Results<T> results(args, r);
  if (lists) {
    cluster_arrive();
    if (cluster_rank() == 0) emit(row.sorted_top_k().sort_keys, args.k, results);
    return cluster_wait();
  }
  const SortKey compared = row.codec().sorted_bits(args.by_position);
  args.k <= CandidateList::kCapacity
      ? emit_from_list(search.range, args.k, compared, results)
      : emit_in_place(search.range, args.k, compared, results, written);
}

}  // namespace

void run_cuda(const TopKArgs& args, Stream stream) {
  const Rows& in = args.in;
  const Geometry warp_a_row{ceil_div<int64_t>(in.rows, kShortRowThreads / kWarpSize),
                            kShortRowThreads};
  FloatTypes::with(in.dtype, [&]<class T>(T) {
    if (in.width <= 8 * kWarpSize) return launch<short_rows_kernel<T, 8>>(stream, warp_a_row, args);
    if (in.width <= 32 * kWarpSize && args.k <= 64)
      return launch<short_rows_kernel<T, 32>>(stream, warp_a_row, args);
    launch_selection<long_rows_kernel<T>, long_rows_kernel<T>>(
        stream, args, in.rows, in.dtype, plan_selection(stream, in.rows, in.width, in.dtype));
  });
}

}  // namespace ngramops::detail
