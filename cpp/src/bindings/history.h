// The arguments that say what each row's history is.
#pragma once

#include "bindings/call.h"
#include "ngramops/masking.h"

namespace ngramops::python {

inline History read_history(Call& call) {
  History history{call.read<ConstTensorView>("history")};
  call.read("rows", history.rows);
  call.read("starts", history.starts);
  call.read("ends", history.ends);
  return history;
}

}  // namespace ngramops::python
