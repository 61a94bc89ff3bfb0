// The small tensor ops around a decode step. All take any number of leading dimensions.
#pragma once

#include <span>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops {

// The `out` of these four has the input's shape, and may be the input. Integer arithmetic wraps.

void add(const ConstTensorView& a, const ConstTensorView& b, const TensorView& out,
         const Context& context = {});

/// `x * scale + bias` as one float32 operation. `scale` and `bias` repeat over the flat index:
/// each has the last dimensions of `x`, or is 1-D and divides a row or holds whole rows.
void mul_add(const ConstTensorView& x, const ConstTensorView& scale, const ConstTensorView& bias,
             const TensorView& out, const Context& context = {});

/// Converts to the type of `out`. Finite values saturate in integers, float16 and float8.
void cast(const ConstTensorView& x, const TensorView& out, const Context& context = {});

/// Writes int8 of `x * (1 / scale)`, after the tanh form of GELU if `gelu`.
void quantize(const ConstTensorView& x, float scale, bool gelu, const TensorView& out,
              const Context& context = {});

/// Writes `x[..., i::n]` to `out[i]`, where `n` is the size of `out`.
void split_mod(const ConstTensorView& x, std::span<const TensorView> out,
               const Context& context = {});

void split_qkv(const ConstTensorView& qkv, int64_t q_size, int64_t kv_size, const TensorView& q,
               const TensorView& k, const TensorView& v, const Context& context = {});

/// Writes the lowest index of each row's maximum; -1 for a row with a NaN or only -inf.
void argmax(const ConstTensorView& x, const TensorView& out, const Context& context = {});

enum class TopKOrder {
  kValue,     ///< Largest first; equal values by lower index.
  kPosition,  ///< Ties keep the higher index, and results go by descending index.
};

/// Writes each row's `k` largest values and their indices. NaN ranks last.
void topk(const ConstTensorView& x, int64_t k, TopKOrder order, const TensorView& values,
          const TensorView& indices, const Context& context = {});

}  // namespace ngramops
