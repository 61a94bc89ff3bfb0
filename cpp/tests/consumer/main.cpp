// Bans a phrase and takes the best token that is left, from logits that arrive as a DLTensor.
#include <ngramops/dlpack.h>
#include <ngramops/ngramops.h>

#include <cstdio>

int main() {
  float scores[] = {9, 0, 3, 2, 1};
  int64_t shape[] = {1, 4};
  const DLTensor tensor{.data = scores,
                        .device = {kDLCPU, 0},
                        .ndim = 2,
                        .dtype = {kDLFloat, 32, 1},
                        .shape = shape,
                        .strides = nullptr,
                        .byte_offset = sizeof(float)};
  const ngramops::TensorView logits = ngramops::from_dlpack(tensor);

  const ngramops::TokenTrie trie({.tokens = {3, 1}, .offsets = {0, 2}});
  int32_t history[] = {0, 3};
  int32_t token = -1;
  ngramops::ban_phrases(logits, trie, {.tokens = {history, ngramops::DType::kInt32, {1, 2}}}, 0,
                        logits);
  ngramops::sample(logits, {.temperature = 0.0f}, {}, {&token, ngramops::DType::kInt32, {1}});

  std::printf("token %d\n", token);
  return token == 2 ? 0 : 1;
}
