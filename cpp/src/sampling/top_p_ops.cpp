#include "core/arena.h"
#include "core/dispatch.h"
#include "sampling/checks.h"
#include "sampling/sort/rules.h"

namespace ngramops {

using namespace detail;

namespace {

constexpr int64_t kSegmentAlignment = 256;

/// Lays out the workspace, and tells `report(name, offset, bytes)` of each segment.
template <class Report>
SortScratch partition_workspace(Arena& arena, int64_t batch, int64_t vocab, const Report& report) {
  return SortScratch(batch, vocab, [&]<class T>(const char* name, T*& segment, int64_t count) {
    report(name, arena.used(), count * static_cast<int64_t>(sizeof(T)));
    segment = arena.take<T>(count);
  });
}

int64_t with_slack(const Arena& arena) { return arena.used() + kSegmentAlignment - 1; }

SampleArgs check_probs(Checker& check, Goal goal, const ConstTensorView& probs, Boundary boundary) {
  return {.in = check_scores(check, "probs", probs),
          .goal = goal,
          .probabilities = true,
          .clips = boundary == Boundary::kClip};
}

Matrix check_kept(Checker& check, const char* name, const TensorView& kept) {
  check.output(name, kept, kIndexTypes, {"batch", "vocab"});
  return as_matrix(kept);
}

void run(Checker& check, SampleArgs& args, const TopPOptions& options, const Matrix& kept = {}) {
  const auto& workspace = options.workspace;
  if (workspace) check.output("workspace", *workspace, DType::kUInt8, {"bytes"});
  check_sample_values(check, args);
  if (args.in.rows == 0) return;
  if (options.method == TopPMethod::kSelect) return dispatch(check, args);

  const auto address = workspace ? reinterpret_cast<uintptr_t>(workspace->data) : 0;
  Arena arena(reinterpret_cast<void*>(round_up<uintptr_t>(address, kSegmentAlignment)),
              kSegmentAlignment);
  const SortScratch scratch =
      partition_workspace(arena, args.in.rows, args.in.width, [](auto...) {});
  const int64_t given = workspace ? workspace->size() : 0;
  if (given < with_slack(arena)) {
    check.fail("workspace must hold the ", with_slack(arena), " bytes of plan_top_p(", args.in.rows,
               ", ", args.in.width, "), got ", given);
  }
  if (workspace->strides[0] != 1) {
    check.fail("workspace must be contiguous, got stride ", workspace->strides[0]);
  }
  dispatch(check, SortArgs{args, scratch, kept});
}

}  // namespace

TopPPlan plan_top_p(int64_t batch, int64_t vocab, DType dtype, TopPMethod method) {
  const Checker check("plan_top_p", {});
  check.require_range("batch", batch, 0, std::numeric_limits<int32_t>::max());
  check.require_range("vocab", vocab, 0, kMaxSamplingVocab);
  if (!kFloatTypes.has(dtype))
    check.fail<DTypeError>("dtype must be ", kFloatTypes, ", got ", dtype);
  TopPPlan plan;
  if (method == TopPMethod::kSelect) return plan;
  Arena arena(nullptr, kSegmentAlignment);
  partition_workspace(arena, batch, vocab, [&](const char* name, int64_t offset, int64_t bytes) {
    plan.segments.push_back({name, offset, bytes});
  });
  plan.total_bytes = with_slack(arena);
  return plan;
}

void sample_top_p(const ConstTensorView& probs, const PerRow<float>& top_p,
                  const PerRow<int64_t>& top_k, const TopPOptions& options,
                  const Randomness& randomness, const TensorView& tokens, const Context& context) {
  Checker check("sample_top_p", context);
  SampleArgs args = check_probs(check, Goal::kToken, probs, options.boundary);
  args.filters.top_p = check.per_row("top_p", top_p, 0, 1);
  args.filters.top_k = check.per_row("top_k", top_k);
  args.random = check_randomness(check, randomness, args);
  args.out.tokens = check.index_output("out", tokens, "batch");
  run(check, args, options);
}

void top_p_tokens(const ConstTensorView& probs, const PerRow<float>& top_p,
                  const PerRow<int64_t>& top_k, const TensorView& workspace, const TensorView& out,
                  const Context& context) {
  Checker check("top_p_tokens", context);
  SampleArgs args = check_probs(check, Goal::kKeptSet, probs, Boundary::kKeep);
  args.filters.top_p = check.per_row("top_p", top_p, 0, 1);
  args.filters.top_k = check.per_row("top_k", top_k);
  run(check, args, {.method = TopPMethod::kSort, .workspace = workspace},
      check_kept(check, "out", out));
}

void top_p_step(const ConstTensorView& probs, const DecodeState& state, const Slots& slots,
                const TopPOptions& options, const StepOptions& step, const TensorView& tokens,
                const Context& context) {
  Checker check("top_p_step", context);
  SampleArgs args = check_probs(check, Goal::kToken, probs, options.boundary);
  args.steps = true;
  args.step.state = check_state(check, state, kStepOp);
  args.step.slots = check.row_indices("slots", slots, "state", check.size("slots"));
  args.step.record = check.per_row("record", step.record, 0, kFlagTypes);
  args.random = check_randomness(check, {.seed = step.seed, .uniform = step.uniform}, args);
  args.out.tokens = check.index_output("out", tokens, "batch");
  if (step.kept && options.method != TopPMethod::kSort)
    check.fail("kept needs method \"sort\", got \"select\"");
  run(check, args, options, step.kept ? check_kept(check, "kept", *step.kept) : Matrix{});
}

}  // namespace ngramops
