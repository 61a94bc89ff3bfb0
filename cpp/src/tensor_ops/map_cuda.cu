#include "core/cuda/launch.cuh"
#include "tensor_ops/args.h"
#include "tensor_ops/packs.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

/// Elements a thread: a 16-byte store, unless that would take more than two loads.
template <class Rule>
constexpr int kUnit = min_of(16 / sizeof(typename Rule::Out),
                             32 / sizeof(typename Rule::In));

template <class Rule>
struct MapLaunch {
  MapArgs args;
  UnitGrid grid;
  Rule rule;
};

template <int N, class T>
__device__ Pack<T, N> load_cycle(const Cycle& cycle, uint64_t flat) {
  int64_t at = cycle.place_of(flat);
  const T* first = static_cast<const T*>(cycle.elements.data) + at;
  if (cycle.contiguous() && is_whole_pack<N>(first, cycle.size() - at))
    return load_pack<T, N>(first);
  Pack<T, N> pack;
#pragma unroll
  for (T& element : pack.at) {
    element = *cycle.elements.row<const T>(at);
    if (++at == cycle.size()) at = 0;
  }
  return pack;
}

template <class Rule>
__global__ void __launch_bounds__(kPackThreads)
    map_kernel(const __grid_constant__ MapLaunch<Rule> launch) {
  using In = typename Rule::In;
  using Out = typename Rule::Out;
  constexpr int N = kUnit<Rule>;
  const MapArgs& args = launch.args;
  UnitGrid::Place place;
  const bool active = launch.grid.find(place);
  take_turn();
  if (!active) return;
  const int64_t column = place.unit * N, count = args.x.width - column;
  const auto x = load_some<N>(args.x.row<const In>(place.row) + column, count);
  Pack<In, N> second, third;
  if constexpr (Rule::kOperands == 2) {
    second = load_some<N>(args.other.row<const In>(place.row) + column, count);
  } else if constexpr (Rule::kOperands == 3) {
    second = load_cycle<N, In>(args.scale, place.row * args.x.width + column);
    third = load_cycle<N, In>(args.bias, place.row * args.x.width + column);
  }
  Pack<Out, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (Rule::kOperands == 1) result.at[i] = launch.rule(x.at[i]);
    if constexpr (Rule::kOperands == 2) result.at[i] = launch.rule(x.at[i], second.at[i]);
    if constexpr (Rule::kOperands == 3)
      result.at[i] = launch.rule(x.at[i], second.at[i], third.at[i]);
  }
  store_some(args.out.row<Out>(place.row) + column, count, result);
}

}  // namespace

void run_cuda(const MapArgs& args, Stream stream) {
  with_rule(args, [&]<class Rule>(Rule rule) {
    const UnitGrid grid{args.x.rows, ceil_div<int64_t>(args.x.width, kUnit<Rule>)};
    launch<map_kernel<Rule>>(stream, {grid.blocks(), kPackThreads},
                             MapLaunch<Rule>{args, grid, rule});
  });
}

}  // namespace ngramops::detail
