// Top-p over probabilities, and its workspace.
#pragma once

#include <string>
#include <vector>

#include "ngramops/sampling.h"
#include "ngramops/state.h"

namespace ngramops {

enum class Boundary {
  kKeep,  ///< The token that crosses `top_p` keeps all its weight.
  kClip,  ///< It keeps only the part below `top_p`.
};

/// Both give the same token.
enum class TopPMethod {
  kSelect,  ///< One launch and no workspace.
  kSort,    ///< A segmented radix sort in a workspace.
};

struct TopPPlan {
  struct Segment {
    std::string name;
    int64_t offset;  ///< From the workspace's first 256-byte boundary.
    int64_t bytes;
  };

  int64_t total_bytes = 0;  ///< With slack for a workspace of any alignment.
  std::vector<Segment> segments;
};

/// The workspace that a method needs, on either device. It needs no GPU.
TopPPlan plan_top_p(int64_t batch, int64_t vocab, DType dtype = DType::kFloat32,
                    TopPMethod method = TopPMethod::kSort);

struct TopPOptions {
  Boundary boundary = Boundary::kKeep;
  TopPMethod method = TopPMethod::kSelect;
  std::optional<TensorView> workspace{};  ///< Contiguous uint8. Required by kSort.
};

// `probs` is `[batch, vocab]`. A token weighs `floor(prob * 2^40)`. Rows need not sum to 1, but the
// largest entry of each must be from 2^-26 to 1. A row with a NaN, or nothing positive, gives -1.

void sample_top_p(const ConstTensorView& probs, const PerRow<float>& top_p,
                  const PerRow<int64_t>& top_k, const TopPOptions& options,
                  const Randomness& randomness, const TensorView& tokens,
                  const Context& context = {});

/// Writes `[batch, vocab]`: the kept ids in rank order, then -1.
void top_p_tokens(const ConstTensorView& probs, const PerRow<float>& top_p,
                  const PerRow<int64_t>& top_k, const TensorView& workspace, const TensorView& out,
                  const Context& context = {});

struct StepOptions {
  std::optional<TensorView> kept{};  ///< Receives `top_p_tokens`. Needs kSort.
  PerRow<int64_t> record = 1;        ///< Where 0, the row only returns its draw.
  std::optional<PerRow<uint64_t>> seed{};
  std::optional<PerRow<float>> uniform{};
};

/// For each live slot: `sample_top_p`, `record_tokens`, then `decay_top_p`. Other rows give -1.
void top_p_step(const ConstTensorView& probs, const DecodeState& state, const Slots& slots,
                const TopPOptions& options, const StepOptions& step, const TensorView& tokens,
                const Context& context = {});

}  // namespace ngramops
