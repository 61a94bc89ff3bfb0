#include "core/dispatch.h"
#include "embedding/checks.h"
#include "embedding/hash_tables.h"

namespace ngramops {

using namespace detail;

void ngram_ids(const NgramHash& hash, const Requests& requests, bool store, const TensorView& out,
               const Context& context) {
  Checker check("ngram_ids", context);
  const RequestView view = check_requests(check, requests, store);
  check.output("out", out, kIndexTypes, Shape::of(requests.tokens).then(hash.columns()));
  check_request_values(check, view);
  if (view.total == 0) return;
  dispatch(check,
           NgramArgs{.requests = view, .hash = HashTables::view(hash, check), .out = as_rows(out)});
}

void ngram_embedding(const NgramHash& hash, const EmbeddingTable& table, const Requests& requests,
                     bool store, const TensorView& out, const Context& context) {
  Checker check("ngram_embedding", context);
  const RequestView view = check_requests(check, requests, store);
  const TableView rows = check_table(check, table, requests.tokens, hash.columns(), out);
  if (!table.first_row && rows.weight.rows < hash.num_rows()) {
    check.fail("weight must have at least the hash's ", hash.num_rows(), " rows, got ",
               rows.weight.rows, "; pass first_row if it is a shard");
  }
  check_request_values(check, view);
  if (view.total == 0) return;
  dispatch(check, NgramArgs{.requests = view,
                            .hash = HashTables::view(hash, check),
                            .out = as_rows(out),
                            .gathers = true,
                            .table = rows});
}

void update_token_table(const Requests& requests, const Context& context) {
  Checker check("update_token_table", context);
  const RequestView view = check_requests(check, requests, true);
  check_request_values(check, view);
  if (view.total == 0) return;
  dispatch(check, NgramArgs{.requests = view});
}

void embedding(const EmbeddingTable& table, const ConstTensorView& ids, const TensorView& out,
               const Context& context) {
  Checker check("embedding", context);
  check.input("ids", ids, kIndexTypes, Shape::of(ids), Layout::kAnyStrides);
  const TableView rows = check_table(check, table, ids, 1, out);
  if (!table.first_row && check.checks_values()) {
    const Rows host = check.fetch(ids);
    for (int64_t i = 0; i < host.rows; ++i) {
      check.require_value("ids", i, host.ids(i)[0], -kNoLimit - 1, rows.weight.rows - 1);
    }
  }
  if (out.size() == 0) return;
  dispatch(check, EmbeddingArgs{as_single_elements(ids), rows, as_rows(out)});
}

}  // namespace ngramops
