#include "embedding/checks.h"

#include "core/checks/value_checks.h"

namespace ngramops::detail {
namespace {

constexpr TypeSet kConvertibleTypes =
    kFloatTypes | TypeSet{DType::kFloat8E4M3, DType::kFloat8E5M2, DType::kInt8};
constexpr int64_t kMaxWidth = 1 << 24;

Matrix check_scales(Checker& check, const ConstTensorView& scales, const Matrix& weight) {
  const bool blocked = scales.ndim == 2;
  const bool single = scales.ndim <= 1 && scales.size() == 1;
  const Shape shape = blocked  ? Shape{"rows", "blocks"}
                      : single ? Shape::of(scales)
                               : Shape{"rows"};
  const auto view =
      check.input_or_pinned("scales", scales, kFloatTypes | DType::kFloat8E8M0, shape);
  const int64_t blocks = blocked ? view.shape[1] : 1;
  if (blocks == 0 || weight.width % blocks != 0) {
    check.fail("the blocks of scales must divide the width of weight, ", weight.width, ", got ",
               blocks);
  }
  return {const_cast<void*>(view.data), weight.rows, blocks, single ? 0 : view.strides[0],
          view.dtype};
}

}  // namespace

RequestView check_requests(Checker& check, const Requests& requests, bool store,
                           RequestNames::Of naming) {
  const ConstTensorView& tokens = requests.tokens;
  const bool flat = tokens.ndim == 1;
  RequestView view{.ragged = flat && requests.counts, .store = store, .naming = naming};
  check.input("tokens", tokens, kIndexTypes,
              view.ragged ? Shape{"total"}
              : flat      ? Shape{"batch"}
                          : Shape{"batch", "seq"});
  if (flat && !view.ragged && !(requests.positions && requests.positions->array)) {
    check.fail(
        "1-D tokens without counts are one token a request, and need a table and positions as an "
        "array; "
        "pass a single prompt as shape [1, ",
        tokens.shape[0], "]");
  }
  view.tokens = {const_cast<void*>(tokens.data), tokens.dtype == DType::kInt64};
  view.request_stride = tokens.strides[0];
  view.token_stride = flat ? tokens.strides[0] : 1;
  view.seq = flat ? 1 : tokens.shape[1];
  view.total = tokens.size();
  view.counts = requests.counts
                    ? check.index_input(RequestNames::of(naming).counts, *requests.counts, "batch")
                    : Ints::constant(view.seq);
  check_past(check, requests, view);
  return view;
}

void check_past(Checker& check, const Requests& requests, RequestView& view) {
  const RequestNames names = RequestNames::of(view.naming);
  view.batch = check.size("batch");
  view.has_table = requests.table.has_value();
  if (view.has_table) {
    const Shape shape{"table_rows", "max_len"};
    view.store ? check.output(names.table, *requests.table, kIndexTypes, shape)
               : check.input(names.table, *requests.table, kIndexTypes, shape);
    view.table = as_matrix(*requests.table);
    if (!requests.positions) {
      check.fail("a table needs positions: how many of each row's tokens are the request's past");
    }
  } else if (view.store) {
    check.fail("storing tokens needs a table");
  } else if (requests.positions) {
    check.fail(
        "positions needs a table that holds the past; without one, each request starts fresh");
  }
  view.rows = check.row_indices(names.rows, requests.rows, names.table,
                                view.has_table ? view.table.rows : kNoLimit);
  if (requests.positions) view.positions = check.per_row(names.positions, *requests.positions, 0);
}

void run_requests(const Checker& check, NgramArgs args) {
  const RequestView& requests = args.requests;
  check_values(check, requests.batch + requests.ragged, RequestFaults{requests});
  args.log = check.fault_log();
  if (requests.total > 0) dispatch(check, args);
}

TableView check_table(Checker& check, const EmbeddingTable& table, const ConstTensorView& leading,
                      int64_t columns, const TensorView& out) {
  const DType stored = table.weight.dtype;
  const TypeSet types = table.scales ? kConvertibleTypes : kConvertibleTypes | kIndexTypes;
  TableView view{
      .weight = as_matrix(check.input_or_pinned("weight", table.weight, types, {"rows", "width"})),
      .scales = {},
      .first_row = table.first_row.value_or(0),
      .item_bytes = dtype_size(stored),
      .converts = table.scales || out.dtype != stored,
      .is_pinned = check.device().is_cuda() && !table.weight.device.is_cuda()};
  check.require_range("the width of weight", view.weight.width, 0, kMaxWidth);
  check.require_range("first_row", view.first_row, 0);
  if (table.scales) view.scales = check_scales(check, *table.scales, view.weight);
  view.block_width =
      static_cast<int32_t>(view.weight.width / max_of<int64_t>(view.scales.width, 1));
  const TypeSet results = table.scales              ? kFloatTypes
                          : kIndexTypes.has(stored) ? TypeSet{stored}
                                                    : kFloatTypes | stored;
  if (!results.has(out.dtype))
    check.fail<DTypeError>("dtype (that of out) must be ", results, " for this weight, got ",
                           out.dtype);
  check.output("out", out, results, Shape::of(leading).then(columns * view.weight.width));
  return view;
}

}  // namespace ngramops::detail
