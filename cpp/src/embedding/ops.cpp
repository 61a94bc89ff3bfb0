#include "core/checks/value_checks.h"
#include "embedding/checks.h"
#include "embedding/hash_tables.h"

namespace ngramops {

using namespace detail;

void ngram_ids(const NgramHash& hash, const Requests& requests, bool store, const TensorView& out,
               const Context& context) {
  Checker check("ngram_ids", context);
  const RequestView view = check_requests(check, requests, store);
  check.output("out", out, kIndexTypes, Shape::of(requests.tokens).then(hash.columns()));
  run_requests(check,
               {.requests = view, .hash = HashTables::view(hash, check), .out = as_rows(out)});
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
  run_requests(check, {.requests = view,
                       .hash = HashTables::view(hash, check),
                       .out = as_rows(out),
                       .gathers = true,
                       .table = rows});
}

void update_token_table(const Requests& requests, const Context& context) {
  Checker check("update_token_table", context);
  const RequestView view = check_requests(check, requests, true);
  run_requests(check, {.requests = view});
}

void embedding(const EmbeddingTable& table, const ConstTensorView& ids, const TensorView& out,
               const Context& context) {
  Checker check("embedding", context);
  check.input("ids", ids, kIndexTypes, Shape::of(ids), Layout::kAnyStrides);
  const TableView rows = check_table(check, table, ids, 1, out);
  const Lookups lookups{as_single_elements(ids), table.first_row ? kNoLimit : rows.weight.rows - 1};
  check_values(check, ceil_div(ids.size(), Lookups::kIdsPerItem), lookups, Lookups::kIdsPerItem);
  if (out.size() == 0) return;
  dispatch(check, EmbeddingArgs{lookups, rows, as_rows(out), check.fault_log()});
}

}  // namespace ngramops
