#include "embedding/cpu_simd.h"

namespace ngramops::detail {

template <SimdLevel Level>
void EmbeddingKernels<Level>::dequantize_row(const TableView& table, int64_t row, DType dtype,
                                             void* target) {
  ConvertibleWeights::with(table.weight.dtype, [&]<class From>(From) {
    FloatTypes::with(dtype, [&]<class To>(To) {
      const From* __restrict stored = table.weight.row<const From>(row);
      To* __restrict out = static_cast<To*>(target);
      const int32_t step = table.block_width;
      for (int32_t block = 0; block * step < table.weight.width; ++block) {
        const float scale = table.scale(row, block);
        for (int32_t i = block * step; i < (block + 1) * step; ++i) {
          out[i] = dequantize<To>(stored[i], scale);
        }
      }
    });
  });
}

template struct EmbeddingKernels<kCompiledLevel>;

}  // namespace ngramops::detail
