#include "core/checks/faults.h"

#include "core/checks/errors.h"

namespace ngramops::detail {

void throw_fault(const char* op, const Fault& fault, const char* remark) {
  using Kind = Fault::Kind;
  const auto& [kind, argument, place, value, low, high] = fault;
  const auto real = [](int64_t bits) { return bit_cast<float>(static_cast<int32_t>(bits)); };
  if (kind == Kind::kReal) {
    fail(op, argument, "[", place, "] must be between ", real(low), " and ", real(high), ", got ",
         real(value), remark);
  }
  if (kind == Kind::kProbabilities) {
    fail(op, "the largest entry of ", argument, "[", place, "] must be between ", real(low),
         " and 1, got ", real(value), "; divide the row by its sum", remark);
  }
  if (kind == Kind::kInteger) {
    fail(op, argument, "[", place, "] must be at least ", low, ", got ", value, remark);
  }
  if (kind == Kind::kRepeated) {
    fail<std::out_of_range>(op, argument, "[", place, "] must differ from every other entry, got ",
                            value, " twice", remark);
  }
  const bool below = value < low;
  const char* reason = kind == Kind::kPosition && !below ? " to leave room for the new tokens" : "";
  fail<std::out_of_range>(op, argument, "[", place, "] must be at ", below ? "least " : "most ",
                          below ? low : high, reason, ", got ", value, remark);
}

}  // namespace ngramops::detail
