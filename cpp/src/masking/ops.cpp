#include "core/checks/value_checks.h"
#include "masking/args.h"
#include "masking/bitmask.h"
#include "masking/text/tables.h"
#include "ngramops/drafts.h"

namespace ngramops {

using namespace detail;

namespace {

/// A call's checker, with the checks that every op of this family makes.
class HistoryCall : public Checker {
 public:
  /// For an op that edits logits, which set the batch.
  HistoryCall(const char* op, const ConstTensorView& logits, const History& history,
              const TensorView& out, const Context& context)
      : Checker(op, context) {
    input("logits", logits, kFloatTypes, {"batch", "vocab"});
    require_range("the vocabulary of logits", size("vocab"), 0, kMaxTile);
    output("out", out, logits.dtype, {"batch", "vocab"}, {&logits});
    in_ = as_matrix(logits);
    out_ = as_matrix(out);
    input("history", history.tokens, kIndexTypes, {"history_rows", "length"});
    check_history(history);
  }

  /// For one that does not: the batch is that of `rows`, or else of the history.
  HistoryCall(const char* op, const History& history, const Context& context)
      : Checker(op, context) {
    input("history", history.tokens, kIndexTypes,
          {history.rows ? "history_rows" : "batch", "length"});
    check_history(history);
  }

  PhraseRows phrases(const TokenTrie& trie, const PerRow<int64_t>& groups) {
    const Ints picked = per_row("groups", groups);
    return {TrieTables::of(trie).view(*this), picked};
  }

  template <class Op>
  void edit(const Op& op) {
    const RowArgs<Op> rows = checked_rows(op);
    if (in_.rows > 0 && in_.width > 0) dispatch(*this, EditArgs<Op>{rows, in_, out_});
  }

  template <class Op>
  void query(const Op& op) {
    const RowArgs<Op> rows = checked_rows(op);
    if (size("batch") > 0) dispatch(*this, QueryArgs<Op>{rows, size("batch")});
  }

 private:
  void check_history(const History& history) {
    const Matrix table = as_matrix(history.tokens);
    require_range("the length of history", table.width, 0, kMaxTile);
    history_.table = table;
    history_.rows = row_indices("rows", history.rows, "history", table.rows);
    history_.starts = per_row("starts", history.starts, 0);
    history_.ends = history.ends ? per_row("ends", *history.ends, 0) : Ints::constant(table.width);
    history_.may_be_padded = !history.ends;
  }

  template <class Op>
  RowArgs<Op> checked_rows(const Op& op) const {
    const RowArgs<Op> rows{history_, op, fault_log(), has_row_arrays()};
    check_values(*this, size("batch"), rows);
    return rows;
  }

  Matrix in_, out_;
  HistoryView history_;
};

}  // namespace

BitmaskView detail::check_bitmask(Checker& check, const ConstTensorView& bitmask,
                                  const char* rows_name,
                                  const std::optional<ConstTensorView>& rows) {
  check.input("bitmask", bitmask, {DType::kInt32, DType::kUInt32}, {"masks", "words"});
  return {as_matrix(bitmask), check.row_indices(rows_name, rows, "bitmask", check.size("masks"))};
}

void mask_continuations(const ConstTensorView& logits, const TokenTrie& trie,
                        const History& history, const PerRow<int64_t>& groups,
                        const MaskOptions& options, const TensorView& out, const Context& context) {
  HistoryCall call("mask_continuations", logits, history, out, context);
  const PhraseRows phrases = call.phrases(trie, groups);
  options.reverse ? call.edit(KeepSuccessors{phrases, options.fill, false, -1})
                  : call.edit(FillSuccessors{phrases, Successors::kChildren, options.fill});
}

void ban_phrases(const ConstTensorView& logits, const TokenTrie& trie, const History& history,
                 const PerRow<int64_t>& groups, const TensorView& out, const Context& context) {
  HistoryCall call("ban_phrases", logits, history, out, context);
  call.edit(FillSuccessors{call.phrases(trie, groups), Successors::kEndings, -kInfinity});
}

void bias_phrases(const ConstTensorView& logits, const TokenTrie& trie, const History& history,
                  const PerRow<int64_t>& groups, const TensorView& out, const Context& context) {
  HistoryCall call("bias_phrases", logits, history, out, context);
  if (!TrieTables::of(trie).sizes.has_values) {
    call.fail("trie must have values; build it with TokenTrie(phrases, values=...)");
  }
  call.edit(BiasEndings{call.phrases(trie, groups)});
}

void allow_phrases(const ConstTensorView& logits, const TokenTrie& trie, const History& history,
                   const PerRow<int64_t>& groups, int64_t end_token, const TensorView& out,
                   const Context& context) {
  HistoryCall call("allow_phrases", logits, history, out, context);
  call.require_range("end_token", end_token, 0, max_of<int64_t>(call.size("vocab") - 1, 0));
  call.edit(KeepSuccessors{call.phrases(trie, groups), -kInfinity, true, as_token(end_token)});
}

void ban_repeats(const ConstTensorView& logits, const History& history,
                 const RepeatOptions& options, const TensorView& out, const Context& context) {
  HistoryCall call("ban_repeats", logits, history, out, context);
  call.edit(BanRepeats{
      .n = call.per_row("n", options.n, 0),
      .window = call.per_row("window", options.window, 0),
      .exempt = options.exempt ? call.index_input("exempt", *options.exempt, "tokens") : Ints{},
      .exempt_count = options.exempt ? call.size("tokens") : 0});
}

void apply_penalties(const ConstTensorView& logits, const History& history,
                     const Penalties& penalties, const TensorView& out, const Context& context) {
  HistoryCall call("apply_penalties", logits, history, out, context);
  constexpr float kLargest = kLargestPenalty;
  call.edit(
      ApplyPenalties{call.per_row("repetition", penalties.repetition, kLeastRepetition, kLargest),
                     call.per_row("presence", penalties.presence, -kLargest, kLargest),
                     call.per_row("frequency", penalties.frequency, -kLargest, kLargest),
                     call.per_row("output_starts", penalties.output_starts, 0)});
}

void penalize_repeats(const ConstTensorView& logits, const History& history,
                      const RepeatPenalty& penalty, const TensorView& out, const Context& context) {
  HistoryCall call("penalize_repeats", logits, history, out, context);
  const auto& breakers = penalty.breakers;
  call.edit(PenalizeRepeats{
      .multiplier = call.per_row("multiplier", penalty.multiplier, 0, kLargestPenalty),
      .base = call.per_row("base", penalty.base, 1, kLargestPenalty),
      .allowed_length = call.per_row("allowed_length", penalty.allowed_length, 1),
      .window = call.per_row("window", penalty.window, 0),
      .breakers = breakers ? call.index_input("breakers", *breakers, "tokens") : Ints{},
      .breaker_count = breakers ? call.size("tokens") : 0,
      .vocab = static_cast<int32_t>(call.size("vocab"))});
}

void ban_strings(const ConstTensorView& logits, const StringSet& strings, const History& history,
                 const PerRow<int64_t>& groups, const TensorView& out, const Context& context) {
  HistoryCall call("ban_strings", logits, history, out, context);
  const Ints picked = call.per_row("groups", groups);
  call.edit(BanStrings{StringTables::of(strings).view(call), picked});
}

void find_strings(const StringSet& strings, const History& history, const PerRow<int64_t>& groups,
                  const PerRow<int64_t>& since, const StringMatches& out, const Context& context) {
  HistoryCall call("find_strings", history, context);
  call.query(FindStrings{StringTables::of(strings).view(call), call.per_row("groups", groups),
                         call.per_row("since", since, 0),
                         call.index_output("out.ends", out.ends, "batch"),
                         call.index_output("out.strings", out.strings, "batch"),
                         call.index_output("out.excess", out.excess, "batch")});
}

void apply_bitmask(const ConstTensorView& logits, const ConstTensorView& bitmask,
                   const std::optional<ConstTensorView>& rows, const TensorView& out,
                   const Context& context) {
  Checker check("apply_bitmask", context);
  check.input("logits", logits, kFloatTypes, {"batch", "vocab"});
  check.require_range("the vocabulary of logits", check.size("vocab"), 0, kMaxTile);
  check.output("out", out, logits.dtype, {"batch", "vocab"}, {&logits});
  const BitmaskArgs args{check_bitmask(check, bitmask, "rows", rows), as_matrix(logits),
                         as_matrix(out), check.fault_log()};
  check_values(check, args.in.rows, args);
  if (out.size() > 0) dispatch(check, args);
}

void find_phrases(const TokenTrie& trie, const History& history, const PerRow<int64_t>& groups,
                  const PerRow<int64_t>& since, const TensorView& ends, const TensorView& phrases,
                  const Context& context) {
  HistoryCall call("find_phrases", history, context);
  call.query(FindPhrases{call.phrases(trie, groups), call.per_row("since", since, 0),
                         call.index_output("out.ends", ends, "batch"),
                         call.index_output("out.phrases", phrases, "batch")});
}

void propose_draft(const History& history, const DraftOptions& options, const TensorView& out,
                   const Context& context) {
  HistoryCall call("propose_draft", history, context);
  call.require_range("count", options.count, 0, kMaxTile);
  call.require_range("min_n", options.min_n, 1);
  call.require_range("max_n", options.max_n, options.min_n);
  if (options.end_token) call.require_range("end_token", *options.end_token, 0);
  call.output("out", out, kIndexTypes, {"batch", options.count});
  call.query(ProposeDraft{.max_n = static_cast<int32_t>(min_of(options.max_n, kMaxTile)),
                          .min_n = static_cast<int32_t>(min_of(options.min_n, kMaxTile)),
                          .latest = options.latest,
                          .end_token = as_token(options.end_token.value_or(-1)),
                          .out = as_matrix(out)});
}

void propose_tree(const History& history, const TreeOptions& options, const Tree& out,
                  const Context& context) {
  HistoryCall call("propose_tree", history, context);
  call.require_range("count", options.count, 0, Drafts::kMaxCount);
  call.require_range("min_n", options.min_n, 1, TreeOptions::kMaxN);
  call.require_range("max_n", options.max_n, options.min_n, TreeOptions::kMaxN);
  if (options.end_token) call.require_range("end_token", *options.end_token, 0);
  call.output("out.drafts", out.drafts, kIndexTypes, {"batch", options.count});
  call.output("out.parents", out.parents, kIndexTypes, {"batch", options.count});
  call.query(ProposeTree{.max_n = static_cast<int32_t>(options.max_n),
                         .min_n = static_cast<int32_t>(options.min_n),
                         .fill = options.fill,
                         .end_token = as_token(options.end_token.value_or(-1)),
                         .drafts = as_matrix(out.drafts),
                         .parents = as_matrix(out.parents)});
}

}  // namespace ngramops
