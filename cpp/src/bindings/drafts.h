// The arguments that both ways of verifying drafts share.
#pragma once

#include "bindings/call.h"
#include "ngramops/drafts.h"

namespace ngramops::python {

inline Drafts read_drafts(Call& call) {
  Drafts given;
  call.read("logits", given.logits);
  call.read("drafts", given.drafts);
  call.read("parents", given.parents);
  call.read("draft_probs", given.draft_probs);
  call.read("first_rows", given.first_rows);
  return given;
}

}  // namespace ngramops::python
