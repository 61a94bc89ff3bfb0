// The whole library. dlpack.h is apart, because it needs DLPack's own header.
#pragma once

#include "ngramops/drafts.h"
#include "ngramops/embedding.h"
#include "ngramops/masking.h"
#include "ngramops/sampling.h"
#include "ngramops/serving.h"
#include "ngramops/state.h"
#include "ngramops/tensor_ops.h"
#include "ngramops/text.h"
#include "ngramops/top_p.h"
