// The checked arguments of this family, and the back ends that run them.
#pragma once

#include "core/cuda/runtime.h"
#include "masking/history_rules.h"
#include "masking/phrase_rules.h"

namespace ngramops::detail {

/// An op that edits logits: one team takes one tile of one row.
template <class Op>
struct EditArgs {
  Matrix in, out;
  HistoryView history;
  Op op;

  Appetite appetite() const {
    Appetite wanted = op.appetite(in.width, history.table.width);
    if (in.data != out.data) wanted.logits_edited = in.width;
    wanted.logits_edited = min_of(wanted.logits_edited, in.width);
    return wanted;
  }

  template <class Team>
  int64_t scratch_bytes(int threads, int32_t tile_size) const {
    Arena scratch(nullptr, 16);
    op.template measure<Team>(scratch, threads, tile_size, history.table.width);
    return scratch.used();
  }

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t b, int32_t begin, int32_t tile_size, void* scratch) const {
    LogitTile tile{static_cast<const char*>(in.data), static_cast<char*>(out.data), begin,
                   begin + min_of(tile_size, static_cast<int32_t>(in.width) - begin), in.dtype};
    tile.in += b * in.stride * tile.item_bytes();
    tile.out += b * out.stride * tile.item_bytes();
    const RowHistory row = history.of(b);
    if (!row.live) return tile.carry_over<Team>();
    op.template edit<Team>(b, row, tile, Arena(scratch, 16));
  }
};

/// An op that answers a question about each row's history: one team takes one row.
template <class Op>
struct QueryArgs {
  int64_t batch;
  HistoryView history;
  Op op;
};

template <class Op>
void run_cpu(const EditArgs<Op>& args);
template <class Op>
void run_cpu(const QueryArgs<Op>& args);
template <class Op>
void run_cuda(const EditArgs<Op>& args, cuda::Stream stream);
template <class Op>
void run_cuda(const QueryArgs<Op>& args, cuda::Stream stream);

}  // namespace ngramops::detail
