// The checked arguments of the sampling kernels: where a row's request comes from, and where its
// choice goes.
#pragma once

#include "core/cuda/runtime.h"
#include "sampling/random.h"
#include "sampling/rules.h"
#include "sampling/state_rules.h"

namespace ngramops::detail {

inline constexpr float kMaxTemperature = 1e30f;

struct SampleArgs {
  Matrix in;
  Goal goal = Goal::kToken;
  bool probabilities = false;
  bool clips = false;
  bool steps = false;  ///< Parameters come from `state`, and the token is recorded there.
  Floats temperature = Floats::constant(1), top_p{}, min_p{};
  Ints top_k{};
  RandomView random{};
  Ints tokens{};
  Floats log_probs{}, kept_log_probs{};
  Matrix kept{};  ///< Filtered logits, or the ids of a sorted nucleus.
  Ints slots{}, record{};
  StateView state{};

  NGRAMOPS_HOST_DEVICE Request request(int64_t b) const {
    const int64_t slot = steps ? slots[b] : b;
    if (steps && !state.has(slot)) return {};
    const int64_t k = steps ? state.top_k[slot] : top_k[b];
    const float p = clamp_to(steps ? state.top_p[slot] : top_p[b], 0.0f, 1.0f);
    const int64_t offset = steps ? state.next_column(slot) : random.offsets[b];
    const float heat = clamp_to(temperature[b], 0.0f, kMaxTemperature);
    const float least = clamp_to(min_p[b], 0.0f, 1.0f);
    const bool greedy = heat == 0 || p == 0;
    return {.live = !steps || offset >= 0,
            .valid = heat == heat && p == p && least == least && !random.is_nan(b) && in.width > 0,
            .probabilities = probabilities,
            .clips = clips,
            .goal = goal,
            .top_k = greedy ? 1 : static_cast<int32_t>(k > 0 && k < in.width ? k : 0),
            .temperature = greedy ? 1 : heat,
            .top_p = p,
            .min_p = least,
            .factor = greedy ? kLog2E : min_of(kLog2E / heat, 3e38f),
            .u = random.draw(b, slot, offset),
            .slot = slot};
  }

  /// Stores all but the kept set. One thread calls it.
  NGRAMOPS_HOST_DEVICE void finish(int64_t b, const Request& request, const Choice& choice) const {
    if (goal == Goal::kKeptSet) return;
    if (steps && request.live && record[b] != 0) {
      const bool drawn = choice.token >= 0;
      const float decayed = state.decayed_top_p(request.slot, choice.token);
      state.record(request.slot, choice.token,
                   drawn ? static_cast<float>(natural_log(choice.value)) : 0);
      if (drawn) state.top_p.set(request.slot, decayed);
    }
    tokens.set(b, choice.token);
    if (goal != Goal::kTokenAndLogProbs) return;
    log_probs.set(b, choice.log_prob);
    kept_log_probs.set(b, choice.kept_log_prob);
  }
};

void run_cpu(const SampleArgs& args);
void run_cuda(const SampleArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail
