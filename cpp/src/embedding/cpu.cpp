#include <algorithm>
#include <cstring>
#include <vector>

#include "core/cpu/simd.h"
#include "core/cpu/thread_pool.h"
#include "embedding/args.h"
#include "embedding/cpu_simd.h"

namespace ngramops::detail {
namespace {

constexpr double kNanosecondsPerId = 1;
constexpr int64_t kPrefetchDistance = 8;

double gather_nanoseconds(const TableView& table) { return 50 + table.weight.width / 4.0; }

void prefetch_row(const TableView& table, int64_t id) {
  const int64_t row = table.row_of(id);
  if (row < 0) return;
  const int64_t bytes = std::min<int64_t>(table.weight.width * table.item_bytes, 512);
  for (int64_t at = 0; at < bytes; at += 64) prefetch(table.bytes_of(row) + at);
}

/// Writes the row of `id` as part `column` of row `r` of `out`.
void gather_row(const TableView& table, int64_t id, const Rows& out, int64_t r, int column) {
  const int64_t row = table.row_of(id), width = table.weight.width;
  const int size = dtype_size(out.dtype);
  if (width == 0) return;
  char* target = static_cast<char*>(out.data) + (out.offset(r) + column * width) * size;
  if (row < 0) {
    std::memset(target, 0, width * size);
  } else if (!table.converts) {
    std::memcpy(target, table.bytes_of(row), width * size);
  } else {
    with_simd_level([&](auto level) {
      EmbeddingKernels<level>::dequantize_row(table, row, out.dtype, target);
    });
  }
}

/// Admits consecutive tokens of a request of `length`, and writes their windows, from `begin` to
/// `end` of the tile. Each token is mapped only once.
void visit_run(const RequestView& requests, const HashView hash, TokenPlace at, int64_t length,
               TileWindows& windows, int64_t begin, int64_t end) {
  const int64_t live = std::clamp<int64_t>(length - at.index, 0, end - begin);
  int32_t behind[kMaxOrder + kTokenTile];  // What each token contributes to those after it.
  for (int back = 1; live > 0 && back < hash.order; ++back) {
    behind[kMaxOrder - back] = hash.value_of(requests.token_before(at, back), back);
  }
  int32_t tokens[kTokenTile], absent[kTokenTile];
  for (int64_t t = 0; t < live; ++t, ++at.index, at.element += requests.token_stride) {
    tokens[t] = requests.token_before(at, 0);
    absent[t] = !requests.accept_token(at, tokens[t]);
  }
  hash.with_token_rules([&](const HashView& by) __attribute__((always_inline)) {
    for (int64_t t = 0; t < live; ++t) {
      const int32_t value = by.value_of(tokens[t], 0);
      behind[kMaxOrder + t] = by.value_of(tokens[t], 1);
      windows[0][begin + t] = absent[t] ? kNoToken : value;
    }
  });
  for (int back = 1; back < hash.order; ++back) {
    std::copy_n(behind + kMaxOrder - back, live, windows[back] + begin);
  }
  for (int64_t t = begin + live; t < end; ++t) windows[0][t] = kNoToken;
}

/// Writes the ids, or the rows, of the tokens from `first` on.
void finish_tile(const NgramArgs& args, const HashView& hash, const TileWindows& windows,
                 int64_t first, int count) {
  const int columns = hash.column_count;
  if (columns == 0) return;
  const Rows& out = args.out;
  const bool direct =
      !args.gathers && out.dtype == DType::kInt32 && out.fold_count == 0 && out.stride == columns;
  int32_t staged[kTokenTile * kMaxColumns];
  int32_t* ids = direct ? out.row<int32_t>(first) : staged;
  with_simd_level(
      [&](auto level) { EmbeddingKernels<level>::hash_tile(hash, windows, count, ids); });
  if (direct) return;
  for (int t = 0; t < count; ++t) {
    const int32_t* own = ids + t * columns;
    if (args.gathers) {
      for (int c = 0; c < columns; ++c) prefetch_row(args.table, own[c]);
      for (int c = 0; c < columns; ++c) gather_row(args.table, own[c], args.out, first + t, c);
    } else if (args.out.dtype == DType::kInt64) {
      std::copy_n(own, columns, args.out.row<int64_t>(first + t));
    } else {
      std::copy_n(own, columns, args.out.row<int32_t>(first + t));
    }
  }
}

void hash_tokens(const NgramArgs& args, const HashView& hash) {
  const RequestView& requests = args.requests;
  std::vector<int64_t> starts;  // Of ragged requests, and then the end of the last.
  if (requests.ragged) {
    starts.resize(requests.batch + 1);
    for (int64_t b = 0; b < requests.batch; ++b) {
      starts[b + 1] = std::min(starts[b] + requests.extent_of(requests.count(b)), requests.total);
    }
  }
  const auto start_of = [&](int64_t b) { return requests.ragged ? starts[b] : b * requests.seq; };
  const double per_id = args.gathers ? gather_nanoseconds(args.table) : kNanosecondsPerId;
  parallel_for(requests.total, (hash.column_count + 3) * per_id, [&](int64_t begin, int64_t end) {
    int64_t b = requests.ragged ? std::ranges::upper_bound(starts, begin) - starts.begin() - 1
                                : begin / requests.seq;
    TileWindows windows{};
    for (int64_t first = begin; first < end; first += kTokenTile) {
      const auto count = static_cast<int>(std::min<int64_t>(kTokenTile, end - first));
      for (int t = 0; t < count;) {
        while (b < requests.batch && first + t >= start_of(b + 1)) ++b;
        const int64_t stop =
            b < requests.batch ? std::min<int64_t>(start_of(b + 1) - first, count) : count;
        const TokenPlace place = b < requests.batch
                                     ? requests.place(b, first + t - start_of(b), first + t)
                                     : TokenPlace{};
        visit_run(requests, hash, place, place.live ? requests.count(b) : 0, windows, t, stop);
        t = static_cast<int>(stop);
      }
      finish_tile(args, hash, windows, first, count);
    }
  });
}

}  // namespace

void run_cpu(const NgramArgs& args) {
  const HashArrays& arrays = args.hash_arrays;
  if (arrays.columns_per_order == 0) return hash_tokens(args, args.hash);
  HashView hash = args.hash;
  std::vector<HashColumn> columns(hash.column_count);
  std::vector<FactorGroup> factors(hash.column_count * hash.groups());
  for (int c = 0; c < hash.column_count; ++c) columns[c] = arrays.column(c);
  for (int i = 0; i < std::ssize(factors); ++i) factors[i] = arrays.factors(hash, i);
  const uint32_t stop = arrays.stop();
  hash.columns = columns.data();
  hash.factors = factors.data();
  hash.stops = &stop;
  hash_tokens(args, hash);
}

void run_cpu(const EmbeddingArgs& args) {
  const Rows& ids = args.lookups.ids;
  parallel_for(ids.rows, gather_nanoseconds(args.table), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kPrefetchDistance < end) {
        prefetch_row(args.table, ids.ids(i + kPrefetchDistance)[0]);
      }
      gather_row(args.table, ids.ids(i)[0], args.out, i, 0);
    }
  });
}

}  // namespace ngramops::detail
