// Hashed n-gram ids, their token table, and embedding lookups.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops {

namespace detail {
struct HashTables;
}

/// Maps the last n tokens to one table row a column. Immutable; copies share their tables. Queued
/// work and captured graphs keep those that they use alive.
class NgramHash {
 public:
  enum class Combine { kAdd, kXor };

  /// Column `c` is `offsets[c] + combine(v[j] * multipliers[c][j] for j < orders[c]) % moduli[c]`,
  /// where `v[j]` is the mapped token `j` places back, or `pad` from the first stop on.
  struct Parameters {
    std::vector<int64_t> orders{};
    std::vector<std::vector<uint64_t>> multipliers{};
    std::vector<int64_t> moduli{};
    Combine combine = Combine::kAdd;
    std::optional<std::vector<int64_t>> offsets{};  ///< By default the running sum of `moduli`.
    std::optional<std::vector<int64_t>> token_map{};
    int64_t pad = 0;
    std::vector<int64_t> eos_tokens{};
    std::vector<int64_t> ignore_tokens{};
  };

  struct EngramOptions {
    std::vector<int64_t> layer_ids{};
    int64_t layer = 0;
    int64_t pad_token = 0;
    std::optional<std::vector<int64_t>> token_map{};
    std::vector<int64_t> ignore_tokens{};
    int64_t seed = 0;
  };

  explicit NgramHash(Parameters parameters);

  static NgramHash longcat(int64_t vocab_size, int64_t base_rows, int64_t n, int64_t k,
                           int64_t eos_token, std::vector<int64_t> ignore_tokens = {});
  static NgramHash qwen(int64_t vocab_size, int64_t base_rows, int64_t n, int64_t heads,
                        int64_t eos_token, int64_t layer = 0, int64_t seed = 1234);
  static NgramHash engram(int64_t vocab_size, int64_t base_rows, int64_t n, int64_t heads,
                          EngramOptions options);

  /// As given, with `offsets` filled in.
  const Parameters& parameters() const;
  int64_t columns() const;
  int64_t num_rows() const;

  /// Uploads the hash now rather than at first use.
  void prepare(Device device) const;

 private:
  friend struct detail::HashTables;
  std::shared_ptr<const detail::HashTables> tables_;
};

/// Each request's new tokens, and where its past is.
struct Requests {
  /// `[batch, seq]`; or `[total]`, ragged by `counts`; or `[batch]`, with `positions` an array.
  ConstTensorView tokens{};
  std::optional<ConstTensorView> counts{};
  /// Request `b`'s past is `table[rows[b], :positions[b]]`. Written only if tokens are stored.
  std::optional<TensorView> table{};
  std::optional<ConstTensorView> rows{};
  std::optional<PerRow<int64_t>> positions{};
};

/// A `[rows, width]` table. With CUDA ids, it and its scales may be pinned host memory.
struct EmbeddingTable {
  ConstTensorView weight{};
  std::optional<ConstTensorView> scales{};  ///< `[1]`, `[rows]` or `[rows, blocks]`.
  std::optional<int64_t> first_row{};       ///< Makes it a shard: other shards' ids give zeros.
};

/// Writes `tokens.shape + [columns]` ids. `store` also writes the tokens to the table.
void ngram_ids(const NgramHash& hash, const Requests& requests, bool store, const TensorView& out,
               const Context& context = {});

/// Writes the rows that `ngram_ids` names, side by side, converted to the type of `out`.
void ngram_embedding(const NgramHash& hash, const EmbeddingTable& table, const Requests& requests,
                     bool store, const TensorView& out, const Context& context = {});

/// Writes each request's tokens to its row of the table, from its position on.
void update_token_table(const Requests& requests, const Context& context = {});

/// Writes `ids.shape + [width]`, converted to the type of `out`. A negative id gives zeros.
void embedding(const EmbeddingTable& table, const ConstTensorView& ids, const TensorView& out,
               const Context& context = {});

}  // namespace ngramops
