// A row that has edits is widened into scratch memory, edited there, and then sampled as any other,
// unless top_k_step.h can do without that.
#include <optional>

#include "core/cpu/thread_pool.h"
#include "sampling/cpu/row_passes.h"
#include "sampling/scores/cpu.h"
#include "selection/cpu/row_simd.h"
#include "serving/cpu/edits_simd.h"
#include "serving/cpu/top_k_step.h"
#include "serving/verify.h"

namespace ngramops::detail {
namespace {

/// The result lasts until the thread's next call.
const float* edit_row(const void* logits, DType dtype, int64_t width, const RowEdits& edits) {
  thread_local std::vector<float> scratch;
  if (std::ssize(scratch) < width) scratch.resize(width);
  float* const row = scratch.data();
  with_simd_level([&](auto level) {
    using Masks = BitmaskKernels<level>;
    const void* source = logits;
    if (dtype != DType::kFloat32)
      SelectionKernels<level>::widen(logits, dtype, width, row), source = row;
    if (edits.masked)
      Masks::mask_row(source, DType::kFloat32, width, edits.allowed, false, row), source = row;
    if (edits.banned.count > 0 || source != row)
      Masks::mask_row(source, DType::kFloat32, width, edits.banned, true, row);
    EditKernels<level>::edit_listed(edits, row);
  });
  return row;
}

/// Serves rows one after another, on one thread.
class RowStepper : public CpuPasses {
 public:
  explicit RowStepper(const SamplerStepArgs& args) : args_(args) {}

  void step(int64_t b) {
    const int64_t logits_row = args_.logits_rows[b];
    open(args_.fault<SerialTeam>(b) ? -1 : args_.slots[b]);
    if (!record_.is_live() || logits_row < 0)
      return args_.store_idle<SerialTeam>(b, record_.progress.finished, record_.text);
    serve(b, args_.logits.row<char>(logits_row * dtype_size(args_.logits.dtype)),
          args_.bitmask.rows[b], args_.params_of(record_), {});
  }

  void verify(const SamplerVerifyArgs& args, int64_t b) {
    const DraftView& drafts = args.drafts;
    int32_t depth = 0, node = drafts.is_padding(b) ? -1 : 0;
    for (open(args.fault<SerialTeam>(b) ? -1 : args.slots[b]); node >= 0 && record_.is_live();
         open(slot_)) {
      RowParams params;
      const Proposal proposal = args.prepare(b, node, record_, params);
      const int32_t token = serve(args.output_row(b, depth), drafts.logits_of(b, node),
                                  args.mask_row(b, node), params, proposal);
      if (token >= 0) drafts.nodes.ids(b).set(depth++, node);
      node = drafts.child<SerialTeam>(b, node, token);
    }
    args.end_path<SerialTeam>(b, depth, record_.progress.finished, record_.text);
  }

  // For `draw_token`.
  const RowEdits& edits() const { return edits_; }
  void ban(int32_t token) { recorder_.slot.ban<SerialTeam>(token); }
  void end_bans() {
    record_.progress.has_passing_bans = true, edits_.read_planes(args_.view), edit();
  }
  void free_ends() { edits_.holds_ends = false, edit(); }

 private:
  void open(int64_t slot) {
    record_ = (slot_ = slot) < 0 ? SlotRecord{} : args_.view.records[slot];
  }

  /// Draws the slot's next token, records it, and stores its results in row `b`.
  int32_t serve(int64_t b, const void* raw, int64_t mask_row, const RowParams& params,
                const Proposal& proposal) {
    raw_ = raw, edits_ = RowEdits::of(args_.view, slot_, record_, args_.bitmask, mask_row);
    recorder_.open<SerialTeam>(args_.view, slot_, record_.request);
    const SampleResult drawn = draw(params, proposal);
    if (drawn.token >= 0 && record_.request.logprobs >= 0) score(b, drawn);
    const Recorded recorded = recorder_.push<SerialTeam>(record_, drawn.token);
    args_.store_step<SerialTeam>(b, record_, drawn.token, recorded);
    return drawn.token;
  }

  SampleResult draw(const RowParams& params, const Proposal& proposal) {
    if (edits_.any() && proposal.token < 0 && !record_.request.reshapes &&
        !record_.text.is_forced) {
      if (const auto drawn = draw_from_raw_row(row_for(args_.logits.dtype), raw_, edits_, params))
        return *drawn;
    }
    edit();
    return draw_token(*this, args_.view, record_, params,
                      [&](RowStepper& self, const RowParams& own) {
                        return draw_with_proposal(self, own, proposal);
                      });
  }

  CpuRow& row_for(DType dtype) {
    std::optional<CpuRow>& own = rows_[dtype == DType::kFloat32];
    return own ? *own : own.emplace(args_.logits.width, dtype);
  }

  void edit() {
    const DType dtype = args_.logits.dtype;
    logits = edits_.any() ? edit_row(raw_, dtype, args_.logits.width, edits_) : raw_;
    row = &row_for(edits_.any() ? DType::kFloat32 : dtype);
  }

  void score(int64_t b, const SampleResult& drawn) {
    const int top = record_.request.logprobs;
    if (args_.processed && is_forced(record_, edits_))
      return args_.scores.store_certain<SerialTeam>(b, drawn.token, top);
    CpuRow& scored = args_.processed ? *row : row_for(args_.logits.dtype);
    const Softmax softmax = args_.processed ? drawn.kept : weigh_row(scored, raw_, 1);
    if (!softmax.has_tokens()) return args_.scores.store_nothing<SerialTeam>(b, softmax.best);
    store_top_tokens(scored, softmax, top, args_.scores, b,
                     args_.processed ? drawn.last_kept : kMaxSortKey);
    store_score(scored, softmax, drawn.token, args_.scores, b);
  }

  const SamplerStepArgs& args_;
  std::optional<CpuRow> rows_[2];  ///< For 16 bits, and for float32.
  int64_t slot_ = 0;
  SlotRecord record_{};
  RowEdits edits_{};
  Recorder recorder_{};
  const void* raw_ = nullptr;
};

}  // namespace

void run_cpu(const SamplerStepArgs& args) {
  parallel_for(args.slots.batch, 1000 + args.logits.width / 2.0, [&](int64_t begin, int64_t end) {
    RowStepper stepper(args);
    for (int64_t b = begin; b < end; ++b) stepper.step(b);
  });
}

void run_cpu(const SamplerVerifyArgs& args) {
  parallel_for(args.slots.batch, 1000.0 + args.logits.width, [&](int64_t begin, int64_t end) {
    RowStepper stepper(args);
    for (int64_t b = begin; b < end; ++b) stepper.verify(args, b);
  });
}

}  // namespace ngramops::detail
