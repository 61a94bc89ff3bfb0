#include "embedding/sglang.h"

#include "embedding/checks.h"

namespace ngramops::detail::sglang {
namespace {

const int32_t* packed_int32(Checker& check, const char* name, const ConstTensorView& view,
                            const Shape& shape) {
  check.input(name, view, DType::kInt32, shape);
  const Rows elements = as_single_elements(view);
  if (elements.fold_count > 0 || elements.stride != 1) check.fail(name, " must be contiguous");
  return static_cast<const int32_t*>(view.data);
}

}  // namespace

void compute_n_gram_ids(const char* op, const Hash& hash, const Requests& requests,
                        const TensorView& out, const Context& context) {
  Checker check(op, context);
  const RequestNames names = RequestNames::of(RequestNames::Of::kSglangIds);
  check.require_range("ne_n", hash.n, 2, kMaxOrder);
  check.require_range("ne_k", hash.k, 1, kMaxColumns / (hash.n - 1));
  const int64_t columns = (hash.n - 1) * hash.k;
  const HashArrays arrays{
      .weights = packed_int32(check, "ne_weights", hash.weights, {hash.n - 1, hash.k, hash.n}),
      .moduli = packed_int32(check, "ne_mods", hash.moduli, {hash.n - 1, hash.k}),
      .offsets =
          packed_int32(check, "exclusive_ne_embedder_size_sums", hash.offsets, {columns + 1}),
      .columns_per_order = static_cast<int32_t>(hash.k),
      .eos_token = as_token(hash.eos_token)};

  const bool ragged = requests.counts.has_value();
  check.input(names.rows, requests.rows.value(), kIndexTypes, {"batch"});
  if (ragged) check.input("tokens", requests.tokens, kIndexTypes, {"total"});
  check.output("n_gram_ids", out, kIndexTypes, {ragged ? "total" : "batch", columns});
  RequestView view{
      .seq = 1,
      .total = out.shape[0],
      .counts = ragged ? check.index_input(names.counts, *requests.counts, check.size("batch") + 1)
                       : Ints::constant(1),
      .ragged = ragged,
      .naming = RequestNames::Of::kSglangIds,
      .counts_are_offsets = ragged,
      .tokens_in_table = true};
  check_past(check, requests, view);
  run_requests(check, {.requests = view,
                       .hash = {.stop_count = arrays.eos_token >= 0,
                                .column_count = static_cast<int32_t>(columns),
                                .order = static_cast<int32_t>(hash.n)},
                       .hash_arrays = arrays,
                       .out = as_rows(out)});
}

void update_token_table(const char* op, const Requests& requests,
                        const std::optional<ConstTensorView>& ignore_tokens,
                        const Context& context) {
  Checker check(op, context);
  RequestView view = check_requests(check, requests, true, RequestNames::Of::kSglangUpdate);
  if (ignore_tokens) {
    view.negated = check.index_input("ignore_tokens", *ignore_tokens, "ignored");
    view.negated_count = check.size("ignored");
  }
  run_requests(check, {.requests = view});
}

}  // namespace ngramops::detail::sglang
