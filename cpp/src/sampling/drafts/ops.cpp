#include "core/checks/value_checks.h"
#include "sampling/checks.h"
#include "sampling/drafts/args.h"

namespace ngramops {

using namespace detail;

namespace {

/// The rows of one request of a 3-D array.
Matrix rows_of_a_request(const ConstTensorView& view) {
  return {const_cast<void*>(view.data), view.shape[1], view.shape[2], view.strides[1], view.dtype};
}

}  // namespace

DraftView detail::check_drafts(Checker& check, const Drafts& given, const TensorView& counts,
                               const TensorView& nodes, std::optional<int64_t> vocab) {
  check.input("drafts", given.drafts, kIndexTypes, {"batch", "n"});
  const int64_t n = check.size("n");
  check.require_range("the number of drafts a request", n, 0, Drafts::kMaxCount);
  check.bind("n + 1", n + 1, "drafts");
  DraftView view{.drafts = as_matrix(given.drafts), .is_flat = given.first_rows.has_value()};
  if (view.is_flat) {
    check.input("logits", given.logits, kFloatTypes, {"rows", "vocab"});
    view.logits = as_matrix(given.logits);
    view.first_rows = check.index_input("first_rows", *given.first_rows, "batch");
  } else {
    check.input("logits", given.logits, kFloatTypes, {"batch", "n + 1", "vocab"});
    view.logits = rows_of_a_request(given.logits);
    view.logits_request_stride = given.logits.strides[0];
    view.first_rows.stride = n + 1;
  }
  if (vocab > view.logits.width)
    check.fail("logits must have at least vocab_size=", *vocab, " columns, got ",
               view.logits.width);
  view.logits.width = vocab.value_or(view.logits.width);
  check.require_range("the vocabulary of logits", view.logits.width, 0, kMaxSamplingVocab);

  if (given.parents) {
    check.input("parents", *given.parents, kIndexTypes, {"batch", "n"});
    view.parents = as_matrix(*given.parents);
  }
  if ((view.has_probs = given.draft_probs.has_value())) {
    if (given.parents) check.fail("draft_probs is for chains; omit it, or omit parents");
    check.input("draft_probs", *given.draft_probs, kFloatTypes, {"batch", "n", "draft vocab"});
    check.require_range("the vocabulary of draft_probs", check.size("draft vocab"),
                        view.logits.width, check.size("vocab"));
    view.probs = rows_of_a_request(*given.draft_probs);
    view.probs.width = view.logits.width, view.probs_request_stride = given.draft_probs->strides[0];
  }
  view.counts = check.index_output("out.counts", counts, "batch");
  check.output("out.nodes", nodes, kIndexTypes, {"batch", "n + 1"});
  view.nodes = as_matrix(nodes);
  return view;
}

void verify_draft(const Drafts& drafts, const SamplingParams& params, const Randomness& randomness,
                  const Verified& out, const Context& context) {
  Checker check("verify_draft", context);
  VerifyArgs args{.drafts = check_drafts(check, drafts, out.counts, out.nodes)};
  args.sampling = {.in = args.drafts.logits, .filters = check_filters(check, params)};
  if (randomness.uniform) check.fail("each depth needs its own number; pass a seed, not uniform");
  args.sampling.random = check_randomness(check, randomness, args.sampling);
  check.output("out.tokens", out.tokens, kIndexTypes, {"batch", "n + 1"});
  args.tokens = as_matrix(out.tokens);
  args.sampling.log = check.fault_log();
  check_values(check, args.tokens.rows, args, 20.0 + args.drafts.size());
  if (args.tokens.rows > 0) dispatch(check, args);
}

}  // namespace ngramops
