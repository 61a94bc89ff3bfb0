#include "core/checks/value_checks.h"
#include "sampling/checks.h"

namespace ngramops {

using namespace detail;

namespace {

/// Without `slots`, the batch is every slot.
Ints check_any_slots(Checker& check, const StateView& state, const Slots& slots) {
  if (!slots) check.bind("batch", state.tokens.rows, "the state's slots");
  return check.row_indices("slots", slots, "state", state.tokens.rows);
}

template <class Rule, class Body>
void for_each_row(const Checker& check, Body& body) {
  body.log = check.fault_log();
  check_values<Rule>(check, check.size("batch"), body);
  if (check.size("batch") > 0) dispatch(check, ForEach<Body>{check.size("batch"), body});
}

template <class Body>
void clear_slots(const Checker& check, int64_t count, const Body& body) {
  if (count > 0) dispatch(check, ForEachTeam<Body>{count, body, 20.0 + body.state.tokens.width});
}

}  // namespace

void DecodeState::initialize(const Context& context) const {
  Checker check("DecodeState.create", context);
  const InitializeState body{check_state(check, *this, kCreateOp)};
  clear_slots(check, check.size("slots"), body);
}

void DecodeState::configure(const Slots& slots, const SlotSettings& settings,
                            const Context& context) const {
  Checker check("DecodeState.configure", context);
  ConfigureSlots body{{check_state(check, *this, kConfigureOp)}};
  body.slots = check_any_slots(check, body.state, slots);
  const auto share = [&](const char* name, const std::optional<PerRow<float>>& value) {
    return value ? Setting<Floats>{true, check.per_row(name, *value, 0, 1)} : Setting<Floats>{};
  };
  const auto integer = [&](const char* name, const std::optional<PerRow<int64_t>>& value,
                           int64_t low = -kNoLimit - 1, TypeSet types = kIndexTypes) {
    return value ? Setting<Ints>{true, check.per_row(name, *value, low, types)} : Setting<Ints>{};
  };
  body.top_p = share("top_p", settings.top_p);
  body.decay = share("decay", settings.decay);
  body.top_p_min = share("top_p_min", settings.top_p_min);
  body.top_k = integer("top_k", settings.top_k);
  body.skip = integer("skip", settings.skip, 0, kFlagTypes);
  body.max_length = integer("max_length", settings.max_length, 0);
  body.reset_token = integer("reset_token", settings.reset_token);
  const auto& ends = settings.end_tokens;
  if (ends && ends->array && ends->array->ndim > 1) {
    check.input("end_tokens", *ends->array, kIndexTypes, {"batch", "max_end_tokens"});
    body.end_tokens = {true, as_matrix(*ends->array)};
  } else if (ends) {
    check.require_range("max_end_tokens", check.size("max_end_tokens"), 1);
    body.end_token = integer("end_tokens", ends);
  }
  for_each_row<ConfigureSlots>(check, body);
}

void DecodeState::reset(const Slots& slots, const Context& context) const {
  Checker check("DecodeState.reset", context);
  const StateView view = check_state(check, *this, kResetOp);
  const SlotRows<false> rows{view, check_any_slots(check, view, slots), check.fault_log()};
  check_values(check, check.size("batch"), rows);
  clear_slots(check, check.size("batch"), ResetSlots{rows});
}

void record_tokens(const DecodeState& state, const ConstTensorView& tokens,
                   const std::optional<ConstTensorView>& log_probs, const Slots& slots,
                   const Context& context) {
  Checker check("record_tokens", context);
  RecordTokens body{{check_state(check, state, kRecordOp)}};
  body.tokens = check.index_input("tokens", tokens, "batch");
  if (log_probs) body.log_probs = check.per_row("log_probs", *log_probs, -kInfinity, kInfinity);
  body.slots = check.row_indices("slots", slots, "state", check.size("slots"));
  for_each_row<SlotRows<true>>(check, body);
}

void decay_top_p(const DecodeState& state, const ConstTensorView& tokens, const Slots& slots,
                 const Context& context) {
  Checker check("decay_top_p", context);
  DecayTopP body{{check_state(check, state, kDecayOp)}};
  body.tokens = check.index_input("tokens", tokens, "batch");
  body.slots = check.row_indices("slots", slots, "state", check.size("slots"));
  for_each_row<SlotRows<false>>(check, body);
}

}  // namespace ngramops
