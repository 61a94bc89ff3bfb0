// A row that has edits is widened into scratch memory, edited there, and then sampled as any other.
#include "serving/step.h"

#include <optional>

#include "core/cpu/thread_pool.h"
#include "sampling/cpu/sample.h"
#include "sampling/scores/cpu.h"
#include "selection/cpu/row_simd.h"
#include "selection/cpu/row_values.h"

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
  });
  for (int32_t i = 0; i < edits.count; ++i) {
    const RowEdits::Entry entry = edits.entry(i);
    row[entry.count.token] = edits.value(i, entry, row[entry.count.token]);
  }
  return row;
}

/// Serves rows one after another, on one thread.
class RowStepper {
 public:
  explicit RowStepper(const SamplerStepArgs& args) : args_(args) {}

  void step(int64_t b) {
    const int64_t logits_row = args_.logits_rows[b];
    if ((slot_ = args_.slots[b]) < 0 || args_.fault<SerialTeam>(b))
      return args_.store_idle<SerialTeam>(b, 0);
    record_ = args_.view.records[slot_];
    if (!record_.is_live() || logits_row < 0)
      return args_.store_idle<SerialTeam>(b, record_.progress.finished, record_.text);

    logits_ = args_.logits.row<char>(logits_row * dtype_size(args_.logits.dtype));
    edits_ = RowEdits::of(args_.view, slot_, record_, args_.bitmask, args_.bitmask.rows[b]);
    edit();
    RowParams params = args_.params_of(record_);
    params.u = next_draw(record_);
    const SampleResult drawn = draw_token(*this, args_.view, record_, params);
    if (drawn.token >= 0 && record_.request.logprobs >= 0) score(b, drawn);
    args_.commit<SerialTeam>(b, slot_, record_, drawn.token);
  }

  // For `draw_token`.
  const RowEdits& edits() const { return edits_; }
  SampleResult pass(const RowParams& params) { return sample_row(*edited_row_, edited_, params); }
  int32_t count_within(float sigmas) { return count_within_sigmas(*edited_row_, edited_, sigmas); }
  CpuValues values() const { return {edited_row_->values(), edited_row_->width()}; }
  KeyCodec<float> codec() const { return edited_row_->codec(); }
  void ban(uint32_t position) { ban_token<SerialTeam>(args_.view, slot_, position); }
  void end_bans() {
    record_.progress.has_passing_bans = true, edits_.read_planes(args_.view), edit();
  }
  void free_ends() { edits_.holds_ends = false, edit(); }

 private:
  CpuRow& row_for(DType dtype) {
    std::optional<CpuRow>& row = rows_[dtype == DType::kFloat32];
    return row ? *row : row.emplace(args_.logits.width, dtype);
  }

  void edit() {
    const Matrix& logits = args_.logits;
    edited_ = edits_.any() ? edit_row(logits_, logits.dtype, logits.width, edits_) : logits_;
    edited_row_ = &row_for(edits_.any() ? DType::kFloat32 : logits.dtype);
  }

  void score(int64_t b, const SampleResult& drawn) {
    const int top = record_.request.logprobs;
    if (args_.processed && is_forced(record_, edits_))
      return args_.scores.store_certain<SerialTeam>(b, drawn.token, top);
    CpuRow& row = args_.processed ? *edited_row_ : row_for(args_.logits.dtype);
    const Softmax softmax = args_.processed ? drawn.kept : weigh_row(row, logits_, 1);
    if (!softmax.has_tokens()) return args_.scores.store_nothing<SerialTeam>(b, softmax.best);
    store_top_tokens(row, softmax, top, args_.scores, b,
                     args_.processed ? drawn.last_kept : kMaxSortKey);
    store_score(row, softmax, drawn.token, args_.scores, b);
  }

  const SamplerStepArgs& args_;
  std::optional<CpuRow> rows_[2];  ///< For 16 bits, and for float32.
  int64_t slot_ = 0;
  SlotRecord record_{};
  RowEdits edits_{};
  const void *logits_ = nullptr, *edited_ = nullptr;
  CpuRow* edited_row_ = nullptr;
};

}  // namespace

void run_cpu(const SamplerStepArgs& args) {
  parallel_for(args.slots.batch, 1000 + args.logits.width / 2.0, [&](int64_t begin, int64_t end) {
    RowStepper stepper(args);
    for (int64_t b = begin; b < end; ++b) stepper.step(b);
  });
}

}  // namespace ngramops::detail
