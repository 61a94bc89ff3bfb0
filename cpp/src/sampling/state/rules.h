// What each op does to a slot of the decoding state.
#pragma once

#include "core/checks/faults.h"
#include "core/views.h"
#include "ngramops/state.h"
#include "sampling/state/fields.h"

namespace ngramops::detail {

struct StateView {
#define NGRAMOPS_DECLARE(name, View, ...) View name{};
  NGRAMOPS_STATE_FIELDS(NGRAMOPS_DECLARE)
#undef NGRAMOPS_DECLARE

  NGRAMOPS_HOST_DEVICE bool has(int64_t slot) const { return slot >= 0 && slot < tokens.rows; }

  static constexpr int64_t kFull = -2;

  /// Where the slot's next token goes. It is -1 unless the slot is live, with a length inside its
  /// row, and kFull if that length has reached its `max_lengths`.
  NGRAMOPS_HOST_DEVICE int64_t next_column(int64_t slot) const {
    if (!has(slot)) return -1;
    const int64_t length = lengths.index(slot), flags = finished.byte(slot) | skip.byte(slot);
    const int64_t column = length < max_lengths.index(slot) ? length : kFull;
    return ((flags == 0) & (length >= 0) & (length < tokens.width)) ? column : -1;
  }

  /// Asks for what a step reads of it.
  NGRAMOPS_HOST_DEVICE void prefetch_slot(int64_t slot) const {
    const auto each = [&](const auto&... views) { (views.prefetch_entry(slot), ...); };
    each(top_k, top_p, lengths, finished, skip, max_lengths);
    each(reset_tokens, decay, cum_log_probs, initial_top_p, top_p_min);
  }

  /// Of row `b`'s slot. `appends` adds the length of a live one.
  NGRAMOPS_HOST_DEVICE void validate(int64_t b, int64_t slot, bool appends, Fault& fault) const {
    fault.require_index("slots", b, slot, INT64_MIN, tokens.rows - 1);
    if (appends && has(slot) && (finished[slot] | skip[slot]) == 0)
      fault.require_index("state.lengths", slot, lengths[slot], 0, tokens.width - 1);
  }

  /// Gives the slot's entries their values when new, in the arrays that `op` writes.
  template <class Team>
  NGRAMOPS_TEAM void clear(int64_t slot, StateOps op) const {
#define NGRAMOPS_CLEAR(name, View, dtype, columns, initial, writers) \
  if (is_written(op, writers)) fill<Team>(name, slot, initial);
    NGRAMOPS_STATE_FIELDS(NGRAMOPS_CLEAR)
#undef NGRAMOPS_CLEAR
  }

  template <class Team, class View, class Number>
  NGRAMOPS_TEAM static void fill(const View view, int64_t slot, Number value) {
    if constexpr (!std::is_same_v<View, Matrix>) {
      if (Team::rank() == 0) view.set(slot, value);
    } else {  // A float32 0 has the bits of an int32 0.
      for (int64_t i = Team::rank(); i < view.width; i += Team::size())
        view.ids(slot).set(i, value);
    }
  }

  /// What recording and decay need of a slot. Reading it all at once overlaps the loads.
  struct Snapshot {
    int64_t longest, first_end_token, reset_token;
    float cum_log_prob, initial_top_p, decayed_top_p;

    NGRAMOPS_HOST_DEVICE float top_p_after(int32_t token) const {
      return token == reset_token ? initial_top_p : decayed_top_p;
    }
  };

  NGRAMOPS_HOST_DEVICE Snapshot snapshot(int64_t slot) const {
    return {min_of(max_lengths.index(slot), tokens.width),
            end_tokens.width > 0 ? end_tokens.ids(slot)[0] : -1,
            reset_tokens.index(slot),
            cum_log_probs.get(slot),
            initial_top_p.get(slot),
            from_float<float>(max_of(top_p.get(slot) * decay.get(slot), top_p_min.get(slot)))};
  }

  /// `column` is the slot's `next_column`, and not -1.
  NGRAMOPS_HOST_DEVICE void record(int64_t slot, int64_t column, const Snapshot& old, int32_t token,
                                   float log_prob) const {
    if (column == kFull) return finished.set(slot, Finished::kLength);
    if (token < 0) return finished.set(slot, Finished::kError);
    bool ends = token == old.first_end_token;
    NGRAMOPS_NO_UNROLL
    for (int64_t i = 1; i < end_tokens.width; ++i) ends |= end_tokens.ids(slot)[i] == token;
    tokens.ids(slot).set(column, token);
    log_probs.row<float>(slot)[column] = log_prob;
    cum_log_probs.set(slot, from_float<float>(old.cum_log_prob + log_prob));
    if (!ends) lengths.set(slot, column + 1);
    if (ends || column + 1 >= old.longest)
      finished.set(slot, ends ? Finished::kEnd : Finished::kLength);
  }
};

/// One team a slot.
struct InitializeState {
  StateView state;

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t slot) const {
    state.clear<Team>(slot, kCreateOp);
  }
};

template <class Values>
struct Setting {
  bool given = false;
  Values values{};
};

/// What the ops below share. It is also their rule for `check_values`.
template <bool kAppends>
struct SlotRows {
  StateView state;
  Ints slots;
  FaultLog log;

  template <class Team = void>
  NGRAMOPS_HOST_DEVICE Fault fault(int64_t b) const {
    Fault found;
    state.validate(b, slots[b], kAppends, found);
    return found;
  }
};

struct ConfigureSlots : SlotRows<false> {
  Setting<Floats> top_p, decay, top_p_min;
  Setting<Ints> top_k, skip, max_length, reset_token;
  Setting<Ints> end_token;  ///< One a slot; the others become -1.
  Setting<Matrix> end_tokens;

  template <class Team = void>
  NGRAMOPS_HOST_DEVICE Fault fault(int64_t b) const {
    Fault found = SlotRows::fault(b);
    if (slots[b] < 0) return found;
    found.require_real("top_p", b, top_p.values[b], 0, 1);
    found.require_real("decay", b, decay.values[b], 0, 1);
    found.require_real("top_p_min", b, top_p_min.values[b], 0, 1);
    found.require_not_negative("max_length", b, max_length.values[b]);
    return found;
  }

  NGRAMOPS_HOST_DEVICE void operator()(int64_t b) const {
    const int64_t slot = slots[b];
    const Fault found = log.enabled() ? fault(b) : Fault{};
    log.report(found);
    if (!state.has(slot)) return;
    if (found) {  // The slot then gives no token.
      state.top_p.set(slot, kNaN);
      return state.initial_top_p.set(slot, kNaN);
    }
    const auto set_share = [&](const Floats& field, const Setting<Floats>& setting) {
      if (setting.given)
        field.set(slot, from_float<float>(clamp_to(setting.values[b], 0.0f, 1.0f)));
    };
    const auto set_count = [&](const Ints& field, const Setting<Ints>& setting) {
      if (setting.given) field.set(slot, clamp_to<int64_t>(setting.values[b], 0, 0x7fffffff));
    };
    set_share(state.top_p, top_p);
    set_share(state.initial_top_p, top_p);
    set_share(state.decay, decay);
    set_share(state.top_p_min, top_p_min);
    set_count(state.top_k, top_k);
    set_count(state.max_lengths, max_length);
    if (skip.given) state.skip.set(slot, skip.values[b] != 0);
    if (reset_token.given) state.reset_tokens.set(slot, as_token(reset_token.values[b]));
    if (!end_token.given && !end_tokens.given) return;
    NGRAMOPS_NO_UNROLL
    for (int64_t i = 0; i < state.end_tokens.width; ++i) {
      const int64_t token = end_tokens.given ? end_tokens.values.ids(b)[i]
                            : i == 0         ? end_token.values[b]
                                             : -1;
      state.end_tokens.ids(slot).set(i, as_token(token));
    }
  }
};

/// One team a row.
struct ResetSlots : SlotRows<false> {
  template <class Team>
  NGRAMOPS_TEAM void run(int64_t b) const {
    const int64_t slot = slots[b];
    if (!state.has(slot)) return log.report(Team::rank() == 0 ? fault(b) : Fault{});
    if (Team::rank() == 0) {
      const bool used = (state.lengths[slot] | state.finished[slot]) != 0;
      state.request_counts.set(slot, static_cast<uint64_t>(state.request_counts[slot]) + used);
      state.top_p.set(slot, state.initial_top_p.get(slot));
    }
    state.clear<Team>(slot, kRecordOp);
  }
};

struct RecordTokens : SlotRows<true> {
  Ints tokens;
  Floats log_probs;

  NGRAMOPS_HOST_DEVICE void operator()(int64_t b) const {
    const int64_t slot = slots[b], column = state.next_column(slot);
    if (column == -1) return log.report(fault(b));
    state.record(slot, column, state.snapshot(slot), as_token(tokens[b]),
                 from_float<float>(log_probs[b]));
  }
};

struct DecayTopP : SlotRows<false> {
  Ints tokens;

  NGRAMOPS_HOST_DEVICE void operator()(int64_t b) const {
    const int64_t slot = slots[b];
    const int32_t token = as_token(tokens[b]);
    if (!state.has(slot)) return log.report(fault(b));
    if (token >= 0) state.top_p.set(slot, state.snapshot(slot).top_p_after(token));
  }
};

}  // namespace ngramops::detail
