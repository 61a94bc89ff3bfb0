#include <memory>

#include "core/cpu/serial_team.h"
#include "core/cpu/thread_pool.h"
#include "masking/args.h"
#include "masking/bitmask.h"
#include "masking/geometry.h"

namespace ngramops::detail {

template <class Op>
void run_cpu(const EditArgs<Op>& args) {
  const LaunchHints hints = args.launch_hints();
  const TileGrid grid = plan_tiles(args.in.rows, args.in.width, hints, 1);
  const int64_t packs = args.template scratch_bytes<SerialTeam>(1, grid.tile_size) / 16;
  const double nanoseconds = 200 + hints.logits_edited / 2.0 + hints.tokens_read;
  parallel_for(args.in.rows, nanoseconds, [&](int64_t begin, int64_t end) {
    const auto scratch = std::make_unique_for_overwrite<Pack<uint32_t>[]>(packs);
    for (int64_t b = begin; b < end; ++b) {
      for (int32_t tile = 0; tile < grid.tiles; ++tile) {
        const LogitTile logits = args.tile(b, tile * grid.tile_size, grid.tile_size);
        args.template run<SerialTeam>(b, args.open(b), logits, scratch.get());
      }
    }
  });
}

template <class Op>
void run_cpu(const QueryArgs<Op>& args) {
  parallel_for(args.batch, 200.0 + args.history.table.width, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) args.template run<SerialTeam>(b, args.open(b));
  });
}

void run_cpu(const BitmaskArgs& args) {
  const Matrix &in = args.in, &out = args.out;
  const int item_bytes = dtype_size(in.dtype);
  parallel_for(in.rows, 50 + in.width / 4.0, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      const int64_t row = args.bitmask.rows[b];
      const bool masked = args.bitmask.has(row);
      with_simd_level([&](auto level) {
        BitmaskKernels<level>::mask_row(in.row<char>(b * item_bytes), in.dtype, in.width,
                                        masked ? args.bitmask.mask(row) : TokenBits{}, !masked,
                                        out.row<char>(b * item_bytes));
      });
    }
  });
}

template void run_cpu(const EditArgs<FillSuccessors>&);
template void run_cpu(const EditArgs<KeepSuccessors>&);
template void run_cpu(const EditArgs<BiasEndings>&);
template void run_cpu(const EditArgs<BanRepeats>&);
template void run_cpu(const EditArgs<ApplyPenalties>&);
template void run_cpu(const EditArgs<PenalizeRepeats>&);
template void run_cpu(const EditArgs<BanStrings>&);
template void run_cpu(const QueryArgs<FindPhrases>&);
template void run_cpu(const QueryArgs<FindStrings>&);
template void run_cpu(const QueryArgs<ProposeDraft>&);
template void run_cpu(const QueryArgs<ProposeTree>&);

}  // namespace ngramops::detail
