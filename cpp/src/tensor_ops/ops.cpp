#include <algorithm>

#include "core/dispatch.h"
#include "ngramops/tensor_ops.h"
#include "tensor_ops/args.h"

namespace ngramops {

using namespace detail;

namespace {

constexpr TypeSet kArithmeticTypes = kFloatTypes | kIndexTypes | DType::kInt8;
constexpr TypeSet kCastTypes = kArithmeticTypes | TypeSet{DType::kFloat8E4M3, DType::kFloat8E5M2};
constexpr int64_t kLongestRankedRow = 1 << 30;

bool is_contiguous(const Rows& rows) {
  return rows.step == 1 && rows.fold_count == 0 && rows.stride == rows.width;
}

Rows as_one_row(const Rows& rows) {
  const int64_t size = rows.rows * rows.width;
  return {.data = rows.data, .rows = 1, .width = size, .stride = size, .dtype = rows.dtype};
}

/// Gives the three arrays the longest rows of consecutive elements that they all have.
void map(const Checker& check, MapArgs args, const ConstTensorView& x, const ConstTensorView& other,
         const ConstTensorView& out) {
  if (x.size() == 0) return;
  const Rows rows[] = {as_rows(x), as_rows(other), as_rows(out)};
  const bool flat = std::ranges::all_of(rows, is_contiguous);
  const bool strided = std::ranges::any_of(rows, [](const Rows& each) { return each.step != 1; });
  const auto shaped = [&](const ConstTensorView& view, const Rows& own) {
    return flat ? as_one_row(own) : strided ? as_single_elements(view) : own;
  };
  args.x = shaped(x, rows[0]);
  args.other = shaped(other, rows[1]);
  args.out = shaped(out, rows[2]);
  dispatch(check, args);
}

/// Whether repeating over the flat index keeps each entry to its own columns of `x`. Otherwise the
/// caller most likely expects broadcasting, which gives another result.
bool repeats_by_rows(const ConstTensorView& view, const ConstTensorView& x) {
  int first = 0;
  while (first < view.ndim && view.shape[first] == 1) ++first;
  const int dims = view.ndim - first;
  if (dims == 0) return true;
  const int64_t size = view.size(), width = x.shape[x.ndim - 1];
  if (dims == 1) return width % size == 0 || size % width == 0;
  return dims <= x.ndim && std::equal(view.shape.begin() + first, view.shape.begin() + view.ndim,
                                      x.shape.begin() + x.ndim - dims);
}

Cycle check_cycle(Checker& check, const char* name, const ConstTensorView& view,
                  const ConstTensorView& x) {
  check.input(name, view, x.dtype, Shape::of(view));
  if (x.size() > 0 && (view.size() == 0 || x.size() % view.size() != 0)) {
    check.fail("the size of ", name, " must divide that of x, ", x.size(), ", got ", view.size());
  }
  if (x.size() > 0 && !repeats_by_rows(view, x)) {
    check.fail(name, " must have the last dimensions of x, ", x,
               ", or be 1-D with a size that divides a row or holds whole rows, got ", view,
               "; it is not broadcast");
  }
  return cycle_of(as_single_elements(view));
}

/// Returns the size of the last dimension.
int64_t check_rows(Checker& check, const char* name, const ConstTensorView& view, TypeSet types) {
  check.input(name, view, types, Shape::of(view));
  if (view.ndim == 0) check.fail(name, " must have at least 1 dimension, got shape []");
  return view.shape[view.ndim - 1];
}

int64_t check_ranked_rows(Checker& check, const ConstTensorView& x) {
  const int64_t width = check_rows(check, "x", x, kFloatTypes);
  check.require_range("the last dimension of x", width, 0, kLongestRankedRow);
  return width;
}

/// One launch for the usual layouts; otherwise one strided copy a part.
void split(const Checker& check, const ConstTensorView& x, std::span<const TensorView> parts,
           bool interleaved) {
  if (x.size() == 0) return;
  const auto packed = [](const ConstTensorView& view) { return as_rows(view).step == 1; };
  const int64_t count = std::ssize(parts);
  if (count > 1 && count <= SplitArgs::kMaxParts && packed(x) &&
      std::ranges::all_of(parts, packed)) {
    SplitArgs args{as_rows(x), static_cast<int>(count), interleaved};
    std::ranges::transform(parts, args.parts, as_rows);
    if (interleaved && is_contiguous(args.in) &&
        std::all_of(args.parts, args.parts + count, is_contiguous)) {
      args.in = as_one_row(args.in);
      std::transform(args.parts, args.parts + count, args.parts, as_one_row);
    }
    return dispatch(check, args);
  }
  const int last = x.ndim - 1;
  ConstTensorView source = x;
  if (interleaved) source.strides[last] *= count;
  for (const TensorView& part : parts) {
    source.shape[last] = part.shape[last];
    map(check, {MapKind::kCopy}, source, source, part);
    const int64_t passed = (interleaved ? 1 : part.shape[last]) * x.strides[last];
    source.data = static_cast<const char*>(source.data) + passed * dtype_size(x.dtype);
  }
}

}  // namespace

void add(const ConstTensorView& a, const ConstTensorView& b, const TensorView& out,
         const Context& context) {
  Checker check("add", context);
  check.input("a", a, kArithmeticTypes, Shape::of(a));
  check.input("b", b, a.dtype, Shape::of(a));
  check.output("out", out, a.dtype, Shape::of(a), {&a, &b});
  map(check, {MapKind::kAdd}, a, b, out);
}

void mul_add(const ConstTensorView& x, const ConstTensorView& scale, const ConstTensorView& bias,
             const TensorView& out, const Context& context) {
  Checker check("mul_add", context);
  check.input("x", x, kArithmeticTypes, Shape::of(x));
  check.output("out", out, x.dtype, Shape::of(x), {&x});
  const MapArgs args{.kind = MapKind::kMulAdd,
                     .scale = check_cycle(check, "scale", scale, x),
                     .bias = check_cycle(check, "bias", bias, x)};
  map(check, args, x, x, out);
}

void cast(const ConstTensorView& x, const TensorView& out, const Context& context) {
  Checker check("cast", context);
  check.input("x", x, kCastTypes, Shape::of(x));
  if (!kCastTypes.has(out.dtype)) {
    check.fail<DTypeError>("dtype must be ", kCastTypes, ", got ", out.dtype);
  }
  check.output("out", out, out.dtype, Shape::of(x), {&x});
  map(check, {x.dtype == out.dtype ? MapKind::kCopy : MapKind::kCast}, x, x, out);
}

void quantize(const ConstTensorView& x, float scale, bool gelu, const TensorView& out,
              const Context& context) {
  Checker check("quantize", context);
  check.input("x", x, kFloatTypes, Shape::of(x));
  if (!(scale > 0 && scale < kInfinity))
    check.fail("scale must be positive and finite, got ", scale);
  check.output("out", out, DType::kInt8, Shape::of(x));
  map(check, {.kind = gelu ? MapKind::kQuantizeGelu : MapKind::kQuantize, .factor = 1 / scale}, x,
      x, out);
}

void split_mod(const ConstTensorView& x, std::span<const TensorView> out, const Context& context) {
  Checker check("split_mod", context);
  const int64_t width = check_rows(check, "x", x, kArithmeticTypes), n = std::ssize(out);
  check.require_range("n", n, 1);
  if (width % n != 0) check.fail("n must divide the last dimension of x, ", width, ", got ", n);
  check.outputs("out", out, x.dtype, Shape::of(x, 1).then(width / n));
  split(check, x, out, true);
}

void split_qkv(const ConstTensorView& qkv, int64_t q_size, int64_t kv_size, const TensorView& q,
               const TensorView& k, const TensorView& v, const Context& context) {
  Checker check("split_qkv", context);
  const int64_t width = check_rows(check, "qkv", qkv, kArithmeticTypes);
  check.require_range("q_size", q_size, 0, width);
  check.require_range("kv_size", kv_size, 0, width);
  if (q_size + 2 * kv_size != width) {
    check.fail("q_size + 2 * kv_size must equal the last dimension of qkv, ", width, ", got ",
               q_size + 2 * kv_size);
  }
  check.output("out[0]", q, qkv.dtype, Shape::of(qkv, 1).then(q_size));
  check.output("out[1]", k, qkv.dtype, Shape::of(qkv, 1).then(kv_size));
  check.output("out[2]", v, qkv.dtype, Shape::of(qkv, 1).then(kv_size));
  split(check, qkv, std::array{q, k, v}, false);
}

void argmax(const ConstTensorView& x, const TensorView& out, const Context& context) {
  Checker check("argmax", context);
  check_ranked_rows(check, x);
  check.output("out", out, kIndexTypes, Shape::of(x, 1), {}, Layout::kAnyStrides);
  if (out.size() > 0) dispatch(check, ArgmaxArgs{as_rows(x), as_single_elements(out)});
}

void topk(const ConstTensorView& x, int64_t k, TopKOrder order, const TensorView& values,
          const TensorView& indices, const Context& context) {
  Checker check("topk", context);
  const int64_t width = check_ranked_rows(check, x);
  if (k < 0 || k > width) {
    check.fail("k must be between 0 and the last dimension of x, ", width, ", got ", k);
  }
  check.output("out.values", values, x.dtype, Shape::of(x, 1).then(k));
  check.output("out.indices", indices, kIndexTypes, Shape::of(x, 1).then(k));
  if (values.size() == 0) return;
  dispatch(check, TopKArgs{as_rows(x), as_rows(values), as_rows(indices), static_cast<int32_t>(k),
                           order == TopKOrder::kPosition});
}

}  // namespace ngramops
