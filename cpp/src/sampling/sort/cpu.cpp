#include <numeric>

#include "core/cpu/serial_team.h"
#include "core/cpu/thread_pool.h"
#include "sampling/sort/rules.h"

namespace ngramops::detail {
namespace {

/// A stable radix sort of one row, a byte at a time. It ends in the buffers where it began.
void sort_row(const SortScratch& scratch, int64_t offset, int32_t count, int key_bytes) {
  for (int pass = 0; pass < key_bytes; ++pass) {
    const uint32_t* keys = scratch.keys[pass % 2] + offset;
    const int32_t* ids = scratch.ids[pass % 2] + offset;
    int32_t next[256] = {};
    for (int32_t i = 0; i < count; ++i) ++next[keys[i] >> 8 * pass & 0xff];
    std::exclusive_scan(next, next + 256, next, 0);
    for (int32_t i = 0; i < count; ++i) {
      const int64_t at = offset + next[keys[i] >> 8 * pass & 0xff]++;
      scratch.keys[1 - pass % 2][at] = keys[i];
      scratch.ids[1 - pass % 2][at] = ids[i];
    }
  }
}

}  // namespace

void run_cpu(const SortArgs& args) {
  const Matrix& in = args.sample.in;
  parallel_for(in.rows, 500 + 5.0 * in.width, [&](int64_t begin, int64_t end) {
    FloatTypes::with(in.dtype, [&]<class T>(T) {
      for (int64_t b = begin; b < end; ++b) {
        args.compact<SerialTeam, T>(b, args.sample.job(b));
        const int32_t count = args.scratch.rows[b].count;
        if (count > 1) sort_row(args.scratch, b * in.width, count, sizeof(T));
        args.scan_sorted<SerialTeam, T>(b, 0);
      }
    });
  });
}

}  // namespace ngramops::detail
