// How `top_p_step` takes a row's parameters from its slot, and records the token there.
#pragma once

#include "sampling/logarithm.h"
#include "sampling/state/rules.h"

namespace ngramops::detail {

struct StepArgs {
  /// What one row needs of its slot.
  struct Row {
    int64_t slot, column;
    StateView::Snapshot snapshot;
    bool records;
  };

  Ints slots{}, record{};
  StateView state{};

  NGRAMOPS_HOST_DEVICE bool is_live(int64_t b) const { return state.next_column(slots[b]) >= 0; }

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    state.validate(b, slots[b], true, fault);
    if (is_live(b)) fault.require_real("state.top_p", slots[b], state.top_p.get(slots[b]), 0, 1);
  }

  /// Fills in the rest of a row that has its slot and column.
  NGRAMOPS_HOST_DEVICE void load(int64_t b, Row& row) const {
    if (row.column >= 0) row.snapshot = state.snapshot(row.slot);
    row.records = row.column != -1 && record[b] != 0;
  }

  NGRAMOPS_HOST_DEVICE void store(const Row& row, int32_t token, float probability) const {
    const bool drawn = token >= 0;
    state.record(row.slot, row.column, row.snapshot, token,
                 drawn ? static_cast<float>(natural_log(probability)) : 0);
    if (drawn) state.top_p.set(row.slot, row.snapshot.top_p_after(token));
  }
};

}  // namespace ngramops::detail
