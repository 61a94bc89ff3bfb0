#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "masking/bitmask.h"

namespace ngramops::detail {
namespace {

using namespace cuda;

/// Small tiles even out the last wave: 4 packs a thread take an eighth longer.
constexpr int kThreads = 256, kPacksEach = 2;

struct BitmaskLaunch {
  BitmaskArgs args;
  uint32_t tiles;  ///< In one row.
  uint32_t fill;
};

/// Packs are aligned in the output. A pack that keeps nothing is not read, and in place a pack that
/// keeps everything is not touched.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    bitmask_kernel(const __grid_constant__ BitmaskLaunch launch) {
  constexpr int kSize = Pack<Bits>::kSize;
  constexpr uint32_t kWhole = (1 << kSize) - 1;
  const BitmaskArgs& args = launch.args;
  const uint32_t b = blockIdx.x / launch.tiles, tile = blockIdx.x % launch.tiles;
  const Bits* const in = args.in.row<const Bits>(b);
  Bits* const out = args.out.row<Bits>(b);
  const auto width = static_cast<int32_t>(args.in.width);
  const int32_t first = (tile * kPacksEach * kThreads + threadIdx.x) * kSize - misalignment(out);
  const bool aligned = misalignment(in) == misalignment(out);
  pdl_wait_and_trigger();

  const int64_t row = args.bitmask.rows[b];
  const bool masked = args.bitmask.has(row), faulty = !masked && row >= 0 && args.log.enabled();
  const TokenBits bits = masked ? args.bitmask.mask(row) : TokenBits{};
  const auto fill = static_cast<Bits>(faulty ? ~0u : launch.fill);
  const auto start = [&](int p) { return first + p * kThreads * kSize; };
  const auto is_whole = [&](int p) {
    return aligned && start(p) >= 0 && start(p) + kSize <= width;
  };

  uint32_t kept[kPacksEach];
  Pack<Bits> packs[kPacksEach] = {};
#pragma unroll
  for (int p = 0; p < kPacksEach; ++p)
    kept[p] = masked || faulty ? bits.from(start(p)) & kWhole : kWhole;
  const auto changes = [&](int p) { return in != out || kept[p] != kWhole; };
#pragma unroll
  for (int p = 0; p < kPacksEach; ++p) {
    if (is_whole(p) && changes(p) && kept[p] != 0) packs[p] = load_pack(in + start(p));
  }
#pragma unroll
  for (int p = 0; p < kPacksEach; ++p) {
    if (!changes(p)) continue;
    if (is_whole(p)) [[likely]] {
#pragma unroll
      for (int i = 0; i < kSize; ++i) packs[p].at[i] = kept[p] >> i & 1 ? packs[p].at[i] : fill;
      store_pack(out + start(p), packs[p]);
      continue;
    }
    for (int32_t token = max_of(start(p), 0); token < min_of(start(p) + kSize, width); ++token)
      out[token] = kept[p] >> (token - start(p)) & 1 ? in[token] : fill;
  }
  if (faulty && tile == 0 && threadIdx.x == 0) [[unlikely]]
    args.log.report(args.fault(b));
}

}  // namespace

void run_cuda(const BitmaskArgs& args, Stream stream) {
  FloatTypes::with(args.in.dtype, [&]<class T>(T) {
    constexpr int64_t kSize = Pack<T>::kSize;
    const int64_t tiles = ceil_div(args.in.width + kSize - 1, kPacksEach * kThreads * kSize);
    const BitmaskLaunch packed{args, static_cast<uint32_t>(tiles), kSignBit<T> | kInfinityBits<T>};
    launch<bitmask_kernel<BitsOf<T>>>(stream, {args.in.rows * tiles, kThreads}, packed);
  });
}

template void run_cuda(const ValueCheck<BitmaskArgs>&, Stream);

}  // namespace ngramops::detail
