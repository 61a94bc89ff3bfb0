// A block copies a list of table rows, with several wide loads in flight a thread.
#pragma once

#include "embedding/gather_rules.h"

namespace ngramops::detail {

inline constexpr int kGatherThreads = 256;
inline constexpr int kLoadsInFlight = 4;
inline constexpr int kConvertedPack = 8;

/// A table row and where it goes. In place of row -1 every bit is clear.
struct alignas(16) RowMove {
  /// In its place every bit is set, which is NaN in each float type, and -1 in integers.
  static constexpr int64_t kFaulty = -2;

  int64_t row;
  char* target;
};

struct GatherPlan {
  int32_t unit;    ///< Bytes in one access; elements, if the table converts.
  int32_t pieces;  ///< Units in a row.
  int32_t out_item_bytes;
  /// How many of a block's first rows may be asked of L2 ahead. That gains 2% where blocks are few.
  /// More rows lose, and so do rows in host memory.
  int32_t early_rows = 0;
};

/// The widest access that every row of the table and of `out` allows.
inline GatherPlan plan_gather(const TableView& table, const Rows& out) {
  const int out_item = dtype_size(out.dtype);
  const int64_t width = table.weight.width;
  uint64_t source = reinterpret_cast<uintptr_t>(table.weight.data) |
                    (table.weight.stride | table.block_width) * table.item_bytes;
  uint64_t target = reinterpret_cast<uintptr_t>(out.data) | (out.stride | width) * out_item;
  for (int f = 0; f < out.fold_count; ++f) target |= out.folds[f].stride * out_item;
  if (!table.converts) {
    const int unit = 1 << __builtin_ctzll(source | target | 16);
    const auto pieces = static_cast<int32_t>(width * out_item / unit);
    const bool prefetches = unit == 16 && pieces > 0 && !table.is_pinned;
    return {unit, pieces, out_item, prefetches ? 2 * kLoadsInFlight * kGatherThreads / pieces : 0};
  }
  const bool packs = table.block_width % kConvertedPack == 0 && target % 16 == 0 &&
                     source % min_of(16, kConvertedPack * table.item_bytes) == 0;
  const int unit = packs ? kConvertedPack : 1;
  return {unit, static_cast<int32_t>(width / unit), out_item};
}

/// A value whose every word is `word`.
template <class T>
__device__ __forceinline__ T filled_with(uint32_t word) {
  using Word = MemoryWord<sizeof(T) % 4 == 0 ? 4 : sizeof(T)>;
  struct {
    Word at[sizeof(T) / sizeof(Word)];
  } words;
#pragma unroll
  for (Word& each : words.at) each = static_cast<Word>(word);
  return bit_cast<T>(words);
}

/// A thread's first piece, and how far on its next ones are. Consecutive threads take consecutive
/// pieces, across the ends of rows. It takes divisions, so a kernel makes it before it waits.
struct PieceWalk {
  __device__ explicit PieceWalk(int count)
      : pieces(max_of(count, 1)),
        move(threadIdx.x / pieces),
        piece(threadIdx.x % pieces),
        move_step(kGatherThreads / pieces),
        piece_step(kGatherThreads % pieces) {}

  int pieces, move, piece, move_step, piece_step;
};

/// Calls `store(target, piece, load(row, piece))` for every piece of every move.
template <class Load, class Store>
__device__ __forceinline__ void for_each_piece(const RowMove* moves, int count, PieceWalk walk,
                                               const Load& load, const Store& store) {
  auto [pieces, move, piece, move_step, piece_step] = walk;
  while (move < count) {
    using Piece = decltype(load(0, 0));
    Piece loaded[kLoadsInFlight];
    int moves_at[kLoadsInFlight], pieces_at[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      moves_at[i] = move;
      pieces_at[i] = piece;
      const int64_t row = move < count ? moves[move].row : -1;
      loaded[i] = filled_with<Piece>(static_cast<uint32_t>(row) + 1);
      if (row >= 0) loaded[i] = load(row, piece);
      piece += piece_step;
      move += move_step + (piece >= pieces);
      if (piece >= pieces) piece -= pieces;
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (moves_at[i] < count) store(moves[moves_at[i]].target, pieces_at[i], loaded[i]);
    }
  }
}

template <class Unit>
__device__ __forceinline__ void copy_rows(const TableView& table, PieceWalk walk,
                                          const RowMove* moves, int count) {
  for_each_piece(
      moves, count, walk,
      [&](int64_t row, int piece) {
        // Not __ldg: this kernel may start while the one before it still writes the table.
        return cuda::load_cached(reinterpret_cast<const Unit*>(table.bytes_of(row)) + piece);
      },
      [](char* target, int piece, Unit unit) { reinterpret_cast<Unit*>(target)[piece] = unit; });
}

template <class From, int N>
__device__ __forceinline__ void convert_rows(const TableView& table, DType dtype, PieceWalk walk,
                                             const RowMove* moves, int count) {
  struct Scaled {
    Pack<From, N> stored;
    float scale;
  };
  const uint32_t pieces_per_block = table.block_width / N;
  for_each_piece(
      moves, count, walk,
      [&](int64_t row, int piece) {
        return Scaled{load_pack<From, N>(table.weight.row<const From>(row) + piece * N),
                      table.scale(row, table.scales.width > 1 ? piece / pieces_per_block : 0)};
      },
      [&](char* target, int piece, const Scaled& scaled) {
        FloatTypes::with(dtype, [&]<class To>(To) {
          Pack<To, N> result;
#pragma unroll
          for (int i = 0; i < N; ++i) {
            result.at[i] = dequantize<To>(scaled.stored.at[i], scaled.scale);
          }
          store_pack(reinterpret_cast<To*>(target) + piece * N, result);
        });
      });
}

/// `Converts` is a template argument so that plain copies do not pay for conversion's registers.
template <bool Converts>
__device__ __forceinline__ void move_rows(const TableView& table, const GatherPlan& plan,
                                          PieceWalk walk, DType dtype, const RowMove* moves,
                                          int count) {
  if (plan.pieces == 0) return;
  if constexpr (Converts) {
    ConvertibleWeights::with(table.weight.dtype, [&]<class From>(From) {
      plan.unit == 1 ? convert_rows<From, 1>(table, dtype, walk, moves, count)
                     : convert_rows<From, kConvertedPack>(table, dtype, walk, moves, count);
    });
  } else if (plan.unit == 16) {
    copy_rows<cuda::Bytes16>(table, walk, moves, count);
  } else if (plan.unit == 8) {
    copy_rows<cuda::Bytes8>(table, walk, moves, count);
  } else if (plan.unit == 4) {
    copy_rows<uint32_t>(table, walk, moves, count);
  } else if (plan.unit == 2) {
    copy_rows<uint16_t>(table, walk, moves, count);
  } else {
    copy_rows<uint8_t>(table, walk, moves, count);
  }
}

}  // namespace ngramops::detail
