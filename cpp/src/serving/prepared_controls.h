// From a request's settings to its Controls.
#pragma once

#include "ngramops/serving.h"
#include "serving/controls.h"
#include "serving/shared_strings.h"

namespace ngramops::detail {

/// Throws for a setting that no sampler takes.
void check_controls(const RequestParams& params, const char* op);

class PreparedControls {
 public:
  /// `options` must outlast this.
  PreparedControls(const Checker& check, const SamplerOptions& options, const RequestParams& params,
                   StringSetCache& cache);

  /// Sets all that a request says of them.
  void describe(Request& request) const;

  const std::optional<StringSet>& banned() const { return banned_; }

  /// Fills the request's `control_bytes`, which hold zeros.
  void write(char* target, int32_t banned_block) const;

 private:
  const SamplerOptions& options_;
  Controls controls_{};
  std::optional<StringTables> stops_, breakers_;
  std::optional<StringSet> banned_;
};

}  // namespace ngramops::detail
