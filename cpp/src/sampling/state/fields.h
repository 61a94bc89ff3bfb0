// The one table of DecodeState's arrays. The view, the checks, the bindings and Python follow it.
#pragma once

#include <cstdint>

namespace ngramops::detail {

/// A set of ops. An array that the op does not write may be read-only, or alias an argument.
enum StateOps : uint8_t {
  kCreateOp = 1,
  kRecordOp = 2,
  kDecayOp = 4,
  kConfigureOp = 8,
  kResetOp = 16,
  kStepOp = kRecordOp | kDecayOp,
};

// Name; view; type when new; second dimension; value when new; the ops beside create that write it.
// clang-format off
#define NGRAMOPS_STATE_FIELDS(X)                                                               \
  X(tokens,         Matrix, kInt32,   "max_len",        -1,           kRecordOp | kResetOp)    \
  X(log_probs,      Matrix, kFloat32, "max_len",        0,            kRecordOp | kResetOp)    \
  X(end_tokens,     Matrix, kInt32,   "max_end_tokens", -1,           kConfigureOp)            \
  X(lengths,        Ints,   kInt32,   nullptr,          0,            kRecordOp | kResetOp)    \
  X(max_lengths,    Ints,   kInt32,   nullptr,          tokens.width, kConfigureOp)            \
  X(cum_log_probs,  Floats, kFloat32, nullptr,          0,            kRecordOp | kResetOp)    \
  X(skip,           Ints,   kBool,    nullptr,          0,            kConfigureOp)            \
  X(top_k,          Ints,   kInt32,   nullptr,          0,            kConfigureOp)            \
  X(top_p,          Floats, kFloat32, nullptr,          1, kConfigureOp | kDecayOp | kResetOp) \
  X(initial_top_p,  Floats, kFloat32, nullptr,          1,            kConfigureOp)            \
  X(decay,          Floats, kFloat32, nullptr,          1,            kConfigureOp)            \
  X(top_p_min,      Floats, kFloat32, nullptr,          1e-6f,        kConfigureOp)            \
  X(reset_tokens,   Ints,   kInt32,   nullptr,          -1,           kConfigureOp)            \
  X(finished,       Ints,   kUInt8,   nullptr,          0,            kRecordOp | kResetOp)    \
  X(request_counts, Ints,   kInt32,   nullptr,          0,            kResetOp)
// clang-format on

constexpr bool is_written(StateOps op, int writers) { return op & (writers | kCreateOp); }

}  // namespace ngramops::detail
