#include "core/gpu/launch.cuh"
#include "tensor_ops/args.h"
#include "tensor_ops/packs.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;

struct SplitLaunch {
  SplitArgs args;
  UnitGrid grid;
};

/// A thread copies one pack of one part.
template <class Word>
__global__ void __launch_bounds__(kPackThreads)
    cut_kernel(const __grid_constant__ SplitLaunch launch) {
  constexpr int N = Pack<Word>::kSize;
  UnitGrid::Place place;
  const bool active = launch.grid.find(place);
  pdl_wait_and_trigger();
  if (!active) return;
  const Word* source = launch.args.in.row<const Word>(place.row);
  const Rows* part = launch.args.parts;
  int64_t column = place.unit * N;
  for (; column >= part->width; ++part) {
    column -= round_up<uint64_t>(part->width, N);
    source += part->width;
  }
  const int64_t count = part->width - column;
  store_some(part->row<Word>(place.row) + column, count, load_some<N>(source + column, count));
}

/// A thread loads `Parts` consecutive packs, and deals them into one pack for each part.
template <class Word, int Parts>
__global__ void __launch_bounds__(kPackThreads)
    deal_kernel(const __grid_constant__ SplitLaunch launch) {
  constexpr int N = Pack<Word>::kSize;
  const SplitArgs& args = launch.args;
  UnitGrid::Place place;
  const bool active = launch.grid.find(place);
  pdl_wait_and_trigger();
  if (!active) return;
  const int64_t column = place.unit * N, count = args.parts[0].width - column;
  const auto in =
      load_some<Parts * N>(args.in.row<const Word>(place.row) + column * Parts, count * Parts);
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
    Pack<Word> out;
#pragma unroll
    for (int i = 0; i < N; ++i) out.at[i] = in.at[i * Parts + part];
    store_some(args.parts[part].row<Word>(place.row) + column, count, out);
  }
}

}  // namespace

void run_cuda(const SplitArgs& args, Stream stream) {
  with_word(args.in.dtype, [&]<class Word>(Word) {
    SplitLaunch packed{args, {args.in.rows, 0}};
    for (int part = 0; part < (args.interleaved ? 1 : args.count); ++part) {
      packed.grid.units += ceil_div<int64_t>(args.parts[part].width, Pack<Word>::kSize);
    }
    const Geometry geometry{packed.grid.blocks(), kPackThreads};
    if (!args.interleaved) return launch<cut_kernel<Word>>(stream, geometry, packed);
    with_part_count(args.count, [&]<int Parts>(std::integral_constant<int, Parts>) {
      launch<deal_kernel<Word, Parts>>(stream, geometry, packed);
    });
  });
}

}  // namespace ngramops::detail
