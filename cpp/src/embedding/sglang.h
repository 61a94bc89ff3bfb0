// SGLang's n-gram ops on this family's kernel. Only ngramops.compat.sglang calls them.
#pragma once

#include "ngramops/embedding.h"

namespace ngramops::detail::sglang {

struct Hash {
  int64_t n, k;
  ConstTensorView weights, moduli, offsets;
  int64_t eos_token;
};

/// Hashes tokens that are already in the table. With `requests.counts`, which holds running sums,
/// they are ragged; without, there is one a request. `requests.tokens` is not read.
void compute_n_gram_ids(const char* op, const Hash& hash, const Requests& requests,
                        const TensorView& out, const Context& context);

void update_token_table(const char* op, const Requests& requests,
                        const std::optional<ConstTensorView>& ignore_tokens,
                        const Context& context);

}  // namespace ngramops::detail::sglang
