// From a request's settings to what its slot holds.
#pragma once

#include <vector>

#include "core/checks/checker.h"
#include "ngramops/serving.h"
#include "serving/prepared_controls.h"

namespace ngramops::detail {

void require_token(const Checker& check, const char* name, int64_t token, int64_t vocab);

/// The offset of the first byte of the pool that requests can hold.
int64_t pool_begin(const SamplerView& view, const SamplerOptions& options);

/// A request that has been checked against a sampler.
class PreparedRequest {
 public:
  PreparedRequest(const Checker& check, const SamplerOptions& options, const SamplerView& view,
                  const RequestParams& params, StringSetCache& cache);

  /// All but its prompt, its seed and its place in the pool.
  const Request& request() const { return request_; }
  int64_t list_bytes() const { return RequestLists(nullptr, request_.sizes).bytes; }

  const std::optional<StringSet>& banned_strings() const { return controls_.banned(); }

  /// Fills `list_bytes` bytes. Its banned strings are in that shared block.
  void write_lists(void* target, int32_t banned_block) const;

 private:
  Request request_{};
  PreparedControls controls_;
  std::map<int32_t, TokenBias> biases_;
  std::map<int32_t, uint32_t> end_flags_;
  std::vector<BadWord> bad_words_;
  std::vector<int32_t> context_tokens_, bans_;
  std::vector<uint32_t> forbidden_;
};

}  // namespace ngramops::detail
