// A row that has edits is widened into scratch memory, edited there, and then sampled as any other.
#include "serving/step.h"

#include <optional>

#include "core/cpu/thread_pool.h"
#include "sampling/cpu/sample.h"
#include "sampling/scores/cpu.h"
#include "selection/cpu/row_simd.h"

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
    row[entry.count.token] = edits.value(entry, row[entry.count.token]);
  }
  return row;
}

/// Serves rows one after another, on one thread.
class RowStepper {
 public:
  explicit RowStepper(const SamplerStepArgs& args) : args_(args) {}

  void step(int64_t b) {
    const int64_t slot = args_.slots[b], logits_row = args_.logits_rows[b];
    if (slot < 0 || args_.fault<SerialTeam>(b)) return args_.store_idle<SerialTeam>(b, 0);
    const SlotRecord record = args_.view.records[slot];
    if (!record.is_live() || logits_row < 0)
      return args_.store_idle<SerialTeam>(b, record.progress.finished);

    logits_ = args_.logits.row<char>(logits_row * dtype_size(args_.logits.dtype));
    RowEdits edits = RowEdits::of(args_.view, slot, record, args_.bitmask, args_.bitmask.rows[b]);
    RowParams params = args_.params_of(record);
    params.u = args_.draw(record);
    SampleResult drawn = draw(edits, params);
    if (drawn.token < 0 && drawn.value == -kInfinity && edits.holds_ends) {
      edits.holds_ends = false;
      drawn = draw(edits, params);
    }
    if (drawn.token >= 0 && record.request.logprobs >= 0)
      score(b, drawn, params, record.request.logprobs);
    args_.commit<SerialTeam>(b, slot, record, drawn.token);
  }

 private:
  CpuRow& row_for(DType dtype) {
    std::optional<CpuRow>& row = rows_[dtype == DType::kFloat32];
    return row ? *row : row.emplace(args_.logits.width, dtype);
  }

  SampleResult draw(const RowEdits& edits, const RowParams& params) {
    const Matrix& logits = args_.logits;
    edited_ = edits.any() ? edit_row(logits_, logits.dtype, logits.width, edits) : logits_;
    edited_row_ = &row_for(edits.any() ? DType::kFloat32 : logits.dtype);
    return sample_row(*edited_row_, edited_, params);
  }

  void score(int64_t b, const SampleResult& drawn, RowParams params, int top) {
    CpuRow& row = args_.processed ? *edited_row_ : row_for(args_.logits.dtype);
    const Softmax softmax = args_.processed ? drawn.kept : weigh_row(row, logits_, 1);
    if (!softmax.has_tokens()) return args_.scores.store_nothing<SerialTeam>(b);
    params.goal = Goal::kKeptSet;
    const SortKey last =
        args_.processed && top > 0 ? sample_row(row, edited_, params).last_kept : kMaxSortKey;
    store_top_tokens(row, softmax, top, args_.scores, b, last);
    store_score(row, softmax, drawn.token, args_.scores, b);
  }

  const SamplerStepArgs& args_;
  std::optional<CpuRow> rows_[2];  ///< For 16 bits, and for float32.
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
