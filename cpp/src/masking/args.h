// The checked arguments of this family, and the back ends that run them.
#pragma once

#include "core/gpu/runtime.h"
#include "masking/draft_tree.h"
#include "masking/dry.h"
#include "masking/history_rules.h"
#include "masking/phrase_rules.h"
#include "masking/text/rules.h"

namespace ngramops::detail {

/// An op, and the histories of its rows. It is also the rule for `check_values`.
template <class Op>
struct RowArgs {
  HistoryView history;
  Op op;
  FaultLog log;
  bool reads_arrays;  ///< Otherwise `open` reads no memory.

  template <class Team = void>
  NGRAMOPS_HOST_DEVICE Fault fault(int64_t b) const {
    Fault found;
    if (history.rows[b] < 0) return found;
    history.validate(b, found);
    if constexpr (requires { op.validate(b, found); }) op.validate(b, found);
    return found;
  }

  NGRAMOPS_HOST_DEVICE RowHistory open(int64_t b) const {
    const RowHistory row = history.of(b);
    if (log.enabled() && (reads_arrays || !row.live) && fault(b)) [[unlikely]]
      return {.faulty = true};
    return row;
  }
};

/// An op that edits logits: one team takes one tile of one row.
template <class Op>
struct EditArgs : RowArgs<Op> {
  using RowArgs<Op>::history, RowArgs<Op>::op;

  Matrix in, out;

  LaunchHints launch_hints() const {
    LaunchHints wanted = op.launch_hints(in.width, history.table.width);
    if (in.data != out.data) wanted.logits_edited = in.width;
    wanted.logits_edited = min_of(wanted.logits_edited, in.width);
    return wanted;
  }

  template <class Team>
  int64_t scratch_bytes(int threads, int32_t tile_size) const {
    Arena scratch(nullptr, 16);
    op.template reserve_scratch<Team>(scratch, threads, tile_size, history.table.width);
    return scratch.used();
  }

  NGRAMOPS_HOST_DEVICE LogitTile tile(int64_t b, int32_t begin, int32_t tile_size) const {
    LogitTile made{static_cast<const char*>(in.data), static_cast<char*>(out.data), begin,
                   begin + min_of(tile_size, static_cast<int32_t>(in.width) - begin), in.dtype};
    made.in += b * in.stride * made.item_bytes();
    made.out += b * out.stride * made.item_bytes();
    return made;
  }

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t b, RowHistory row, const LogitTile& tile, void* scratch) const {
    if (row.faulty) [[unlikely]] {
      if (tile.begin == 0 && Team::rank() == 0) this->log.report(this->fault(b));
      return tile.fill_with_nan<Team>();
    }
    if (!row.live) return tile.copy_through<Team>();
    history.template drop_padding<Team>(row);
    op.template edit<Team>(b, row, tile, Arena(scratch, 16));
  }
};

/// An op that answers a question about each row's history: one team takes one row.
template <class Op>
struct QueryArgs : RowArgs<Op> {
  int64_t batch;

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t b, RowHistory row) const {
    if (row.faulty && Team::rank() == 0) [[unlikely]]
      this->log.report(this->fault(b));
    this->history.template drop_padding<Team>(row);
    this->op.template query<Team>(b, row);
  }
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
