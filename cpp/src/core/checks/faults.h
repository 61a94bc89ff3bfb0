// Bad values inside arrays. An op states its limits once, as a rule that gives an item's Fault. The
// CPU runs the rule before the op and throws; a kernel runs it in passing and logs what it finds.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

/// Entry `place` of an argument is outside its limits. Each `require` keeps an earlier fault.
struct Fault {
  enum class Kind : uint8_t {
    kNone,
    kIndex,
    kPosition,  ///< An index whose upper limit leaves room for new tokens.
    kRepeated,  ///< An index that another entry has too.
    kInteger,
    kReal,           ///< The value and the limits of these two are the bits of floats.
    kProbabilities,  ///< The value is the largest of row `place`.
  };

  Kind kind = Kind::kNone;
  const char* argument = nullptr;
  int64_t place = 0, value = 0, low = 0, high = 0;

  NGRAMOPS_HOST_DEVICE explicit operator bool() const { return kind != Kind::kNone; }

  NGRAMOPS_HOST_DEVICE void require_index(const char* name, int64_t at, int64_t given,
                                          int64_t least, int64_t most, Kind as = Kind::kIndex) {
    if (kind == Kind::kNone && ((given < least) | (given > most))) [[unlikely]]
      *this = {as, name, at, given, least, most};
  }

  NGRAMOPS_HOST_DEVICE void require_not_negative(const char* name, int64_t at, int64_t given) {
    require_index(name, at, given, 0, INT64_MAX, Kind::kInteger);
  }

  /// NaN is outside every range.
  NGRAMOPS_HOST_DEVICE void require_real(const char* name, int64_t at, float given, float least,
                                         float most, Kind as = Kind::kReal) {
    if (kind == Kind::kNone && !((given >= least) & (given <= most))) [[unlikely]] {
      *this = {as,
               name,
               at,
               bit_cast<int32_t>(given),
               bit_cast<int32_t>(least),
               bit_cast<int32_t>(most)};
    }
  }
};

/// Throws std::out_of_range for an index, and std::invalid_argument for a parameter.
[[noreturn]] void throw_fault(const char* op, const Fault& fault, const char* remark = "");

/// One GPU's first unreported fault, in host memory that the GPU can write. The counters count
/// faults. Each has one writer and its own cache line, since atomics need not work across the bus.
struct FaultMailbox {
  alignas(128) uint32_t claimed;    ///< By a kernel, before it writes.
  alignas(128) uint32_t published;  ///< By that kernel, afterwards.
  alignas(128) uint32_t consumed;   ///< By the host.
  alignas(128) Fault fault;
  const char* op;
  char argument[40];  ///< A copy, because `fault.argument` points to device memory.
};

/// Where a kernel reports faults. Without a mailbox a bad index is padding, and a bad parameter is
/// clamped: checks are off, or the CPU has made them already.
struct FaultLog {
  FaultMailbox* mailbox = nullptr;
  const char* op = nullptr;  ///< A host string that lasts as long as the process.

  NGRAMOPS_HOST_DEVICE bool enabled() const { return mailbox != nullptr; }

  /// Does nothing if there is no fault, or while an earlier one is unreported.
  NGRAMOPS_HOST_DEVICE void report([[maybe_unused]] const Fault& fault) const {
#ifdef NGRAMOPS_ON_DEVICE
    if (!fault || !enabled()) return;
    if (!cuda::is_first_active_lane()) return;  // Each try crosses the bus.
    const uint32_t count = *static_cast<volatile uint32_t*>(&mailbox->consumed);
    if (atomicCAS(&mailbox->claimed, count, count + 1) != count) return;
    mailbox->fault = fault, mailbox->op = op;
    NGRAMOPS_NO_UNROLL
    for (int i = 0; (mailbox->argument[i] = fault.argument[i]) != 0;) ++i;
    __threadfence_system();
    *static_cast<volatile uint32_t*>(&mailbox->published) = count + 1;
#endif
  }
};

}  // namespace ngramops::detail
