#include "core/gpu/launch.cuh"
#include "tensor_ops/args.h"
#include "tensor_ops/packs.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

/// Elements a thread: a 16-byte store, unless that would take more than two loads.
template <class Rule>
constexpr int kUnit = min_of(16 / sizeof(typename Rule::Out), 32 / sizeof(typename Rule::In));

#if NGRAMOPS_PTX == 800 || NGRAMOPS_PTX == 900 || NGRAMOPS_PTX == 1000
constexpr int kMaxResidentThreads = 2048;
#else
constexpr int kMaxResidentThreads = 1536;
#endif

template <class Rule>
struct MapLaunch {
  MapArgs args;
  UnitGrid grid;
  Rule rule;
};

/// Whether each thread's part of the cycle is one aligned pack.
template <int N, class T>
bool comes_in_packs(const Cycle& cycle, const Rows& x) {
  return cycle.contiguous() && cycle.size() % N == 0 && x.width % N == 0 &&
         misalignment(static_cast<const T*>(cycle.elements.data)) == 0;
}

template <int N, class T, bool InPacks>
__device__ Pack<T, N> load_cycle(const Cycle& cycle, uint64_t flat) {
  int64_t at = cycle.place_of(flat);
  if constexpr (InPacks) {
    return load_pack<T, N>(static_cast<const T*>(cycle.elements.data) + at);
  } else {
    Pack<T, N> pack;
#pragma unroll
    for (T& element : pack.at) {
      element = *cycle.elements.row<const T>(at);
      if (++at == cycle.size()) at = 0;
    }
    return pack;
  }
}

/// The general way to read cycles takes registers that halve the threads in flight.
template <class Rule, bool InPacks = false>
__global__ void __launch_bounds__(kPackThreads, InPacks ? kMaxResidentThreads / kPackThreads : 0)
    map_kernel(const __grid_constant__ MapLaunch<Rule> launch) {
  using In = typename Rule::In;
  using Out = typename Rule::Out;
  constexpr int N = kUnit<Rule>;
  const MapArgs& args = launch.args;
  UnitGrid::Place place;
  const bool active = launch.grid.find(place);
  pdl_wait_and_trigger();
  if (!active) return;
  const int64_t column = place.unit * N, count = args.x.width - column;
  const auto x = load_some<N>(args.x.row<const In>(place.row) + column, count);
  Pack<In, N> second, third;
  if constexpr (Rule::kOperands == 2) {
    second = load_some<N>(args.other.row<const In>(place.row) + column, count);
  } else if constexpr (Rule::kOperands == 3) {
    second = load_cycle<N, In, InPacks>(args.scale, place.row * args.x.width + column);
    third = load_cycle<N, In, InPacks>(args.bias, place.row * args.x.width + column);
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
    const Geometry geometry{grid.blocks(), kPackThreads};
    const MapLaunch<Rule> packed{args, grid, rule};
    if constexpr (Rule::kOperands == 3) {
      using In = typename Rule::In;
      if (comes_in_packs<kUnit<Rule>, In>(args.scale, args.x) &&
          comes_in_packs<kUnit<Rule>, In>(args.bias, args.x)) {
        return launch<map_kernel<Rule, true>>(stream, geometry, packed);
      }
    }
    launch<map_kernel<Rule>>(stream, geometry, packed);
  });
}

}  // namespace ngramops::detail
