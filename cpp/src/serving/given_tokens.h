// The prompt or the output of a new request, on the host or on the sampler's device.
#pragma once

#include "core/checks/checker.h"
#include "core/checks/footprint.h"
#include "serving/slot.h"

namespace ngramops::detail {

/// `add` copies those on the host, less their padding, and its kernel reads the others.
class GivenTokens {
 public:
  GivenTokens(const Checker& check, const char* name, const std::optional<ConstTensorView>& given)
      : name_(name), view_(given.value_or(ConstTensorView(nullptr, DType::kInt32, {0}))) {
    if (view_.device.is_cuda() && view_.device != check.device())
      check.fail(name, " must be on the CPU or on the sampler's device, got ", view_.device);
    Checker(check.op(), {}).input(name, view_, kIndexTypes, {"length"});
    while (copied_size() > 0 && as_ints(view_)[size() - 1] == -1) --view_.shape[0];
  }

  int64_t size() const { return view_.shape[0]; }
  int64_t copied_size() const { return view_.device.is_cuda() ? 0 : size(); }

  /// They may be the slot's own tokens, but only where they already are: at `column`.
  void require_apart(const Checker& check, const SamplerView& view, int64_t slot,
                     int64_t column) const {
    const ConstTensorView history(view.history(slot), DType::kInt32, {view.max_len}, view_.device);
    const bool in_place = view_.data == view.history(slot) + column && view_.strides[0] == 1 &&
                          view_.dtype == DType::kInt32;
    if (copied_size() < size() && !in_place && overlap(footprint_of(view_), footprint_of(history)))
      check.fail(name_, " must not overlap the slot's tokens at other columns; pass a copy");
  }

  void require_below(const Checker& check, int64_t vocab) const {
    const Ints ids = as_ints(view_);
    for (int64_t i = 0; i < copied_size(); ++i) {
      if (ids[i] >= vocab)
        check.fail(name_, " must hold token ids below ", vocab, ", got ", ids[i], " at ", i);
    }
  }

  /// What the kernel reads. `room` has `copied_size` entries.
  Ints hand_over(int32_t* room) const {
    if (view_.device.is_cuda()) return as_ints(view_);
    const IdSpan ids{const_cast<void*>(view_.data), view_.dtype == DType::kInt64};
    for (int64_t i = 0, stride = view_.strides[0]; i < size(); ++i) room[i] = ids.token(i * stride);
    return {.data = room, .stride = 1, .kind = Ints::Kind::kInt32};
  }

 private:
  const char* name_;
  ConstTensorView view_;
};

}  // namespace ngramops::detail
