#include "core/cpu/thread_pool.h"
#include "sampling/cpu/row_passes.h"
#include "sampling/drafts/args.h"

namespace ngramops::detail {

void run_cpu(const VerifyArgs& args) {
  const DraftView& drafts = args.drafts;
  parallel_for(args.tokens.rows, 1000.0 + drafts.logits.width, [&](int64_t begin, int64_t end) {
    CpuRow scratch(drafts.logits.width, drafts.logits.dtype);
    for (int64_t b = begin; b < end; ++b) {
      int32_t depth = 0, node = drafts.is_padding(b) || args.fault<SerialTeam>(b, false) ? -1 : 0;
      while (node >= 0) {
        RowParams params = args.params_of(b);
        const Proposal proposal = args.prepare(b, node, depth, params);
        CpuPasses row{&scratch, drafts.logits_of(b, node)};
        const int32_t token = args.draw(b, row, params, proposal);
        if (token >= 0) args.store(b, depth++, node, token);
        node = drafts.child<SerialTeam>(b, node, token);
      }
      args.end_path<SerialTeam>(b, depth);
    }
  });
}

}  // namespace ngramops::detail
