#include "ngramops/tensor_ops.h"

#include "bindings/call.h"

namespace ngramops::python {

void bind_tensor_ops(nb::module_& module) {
  define(module, "add", [](Call& call) {
    const auto a = call.read<ConstTensorView>("a"), b = call.read<ConstTensorView>("b");
    call.run(add, a, b, call.read<TensorView>("out"));
  });
  define(module, "mul_add", [](Call& call) {
    const auto x = call.read<ConstTensorView>("x"), scale = call.read<ConstTensorView>("scale"),
               bias = call.read<ConstTensorView>("bias");
    call.run(mul_add, x, scale, bias, call.read<TensorView>("out"));
  });
  define(module, "cast", [](Call& call) {
    const auto x = call.read<ConstTensorView>("x");
    call.run(cast, x, call.output_of_type(call.dtype("dtype")));
  });
  define(module, "quantize", [](Call& call) {
    const auto x = call.read<ConstTensorView>("x");
    const auto scale = call.read<float>("scale");
    const auto gelu = call.read<bool>("gelu");
    call.run(quantize, x, scale, gelu, call.read<TensorView>("out"));
  });
  define(module, "split_mod", [](Call& call) {
    const auto x = call.read<ConstTensorView>("x");
    const auto n = call.read<int64_t>("n");
    std::vector<TensorView> parts;
    while (!call.exhausted()) parts.push_back(call.read<TensorView>("out"));
    // Python allocates no parts for an `n` that cannot be right.
    if (std::ssize(parts) != n) {
      call.fail("n must be at least 1 and divide the last dimension of x, which has shape ", x,
                ", got ", n);
    }
    call.run(split_mod, x, parts);
  });
  define(module, "split_qkv", [](Call& call) {
    const auto qkv = call.read<ConstTensorView>("qkv");
    const auto q_size = call.read<int64_t>("q_size"), kv_size = call.read<int64_t>("kv_size");
    const auto q = call.read<TensorView>("out[0]"), k = call.read<TensorView>("out[1]");
    call.run(split_qkv, qkv, q_size, kv_size, q, k, call.read<TensorView>("out[2]"));
  });
  define(module, "argmax", [](Call& call) {
    const auto x = call.read<ConstTensorView>("x");
    call.run(argmax, x, call.read<TensorView>("out"));
  });
  define(module, "topk", [](Call& call) {
    const auto x = call.read<ConstTensorView>("x");
    const auto k = call.read<int64_t>("k");
    const auto order =
        call.is_second("order", "value", "position") ? TopKOrder::kPosition : TopKOrder::kValue;
    const auto values = call.read<TensorView>("out.values");
    call.run(topk, x, k, order, values, call.read<TensorView>("out.indices"));
  });
}

}  // namespace ngramops::python
