// The slots of a batch. No two rows may have the same one.
#pragma once

#include "core/checks/faults.h"
#include "core/views.h"

namespace ngramops::detail {

struct BatchSlots {
  Ints slots;
  int64_t batch, slot_count;
  /// On the CPU, how many rows have each slot, up to 2. On a GPU each row looks at the others.
  const uint8_t* uses = nullptr;

  NGRAMOPS_HOST_DEVICE int64_t operator[](int64_t b) const { return slots[b]; }

  /// Any member of the team may find the fault.
  template <class Team>
  NGRAMOPS_TEAM void validate(int64_t b, Fault& fault) const {
    const int64_t slot = slots[b];
    fault.require_index("slots", b, slot, INT64_MIN, slot_count - 1);
    if (!slots.is_array()) return;
    bool repeated = false;
    for (int64_t i = Team::rank(); !uses && i < batch; i += Team::size())
      repeated |= (slots[i] == slot) & (i != b);
    if (slot >= 0 && !fault && (uses ? uses[slot] > 1 : repeated))
      fault = {Fault::Kind::kRepeated, "slots", b, slot};
  }
};

}  // namespace ngramops::detail
