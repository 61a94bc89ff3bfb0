"""Bad arguments are named, and nothing is written."""

import ngramops
import numpy as np
import pytest
from guards import Guarded

SCORES = np.ones((2, 4), np.float32)
IDS, LOG_PROBS = ((2,), np.int32), ((2,), np.float32)
OUTPUTS = {
    "sample": [IDS],
    "sample_with_log_probs": [IDS, LOG_PROBS, LOG_PROBS],
    "filter_logits": [((2, 4), np.float32)],
    "sample_top_p": [IDS],
    "top_p_tokens": [((2, 4), np.int32)],
}
FROM_LOGITS = ["sample", "sample_with_log_probs", "filter_logits"]
DRAWING = ["sample", "sample_with_log_probs", "sample_top_p"]
BAD_ARGUMENTS = [
    (OUTPUTS, ValueError, "top_p", [-0.1, 1.1, np.float32([1, 1, 1]), np.float32([[1], [1]])]),
    (OUTPUTS, TypeError, "top_p", ["0.5", [0.5, 0.5], np.int32([1, 1])]),
    (OUTPUTS, TypeError, "top_k", [1.5, np.float32([1, 1])]),
    (OUTPUTS, ValueError, "top_k", [np.int32([1])]),
    (FROM_LOGITS, ValueError, "temperature", [-1, 1e31, np.inf]),
    (FROM_LOGITS, ValueError, "min_p", [-0.1, 1.1]),
    (DRAWING, ValueError, "uniform", [-0.1, 1.1, np.float32([0.5])]),
    (DRAWING, ValueError, "seed", [1, 2**64, np.int64([1, 2, 3])]),  # A good one lacks an offset.
    (DRAWING, TypeError, "seed", [0.5, np.float32([1, 2])]),
    (DRAWING, ValueError, "substream", [-1, 2**32]),
    (["sample_top_p"], ValueError, "boundary", ["cut"]),
    (["sample_top_p"], ValueError, "method", ["heap"]),
    (["sample_top_p", "top_p_tokens"], TypeError, "workspace", [np.zeros(9999, np.int32)]),
]


def check_refusal(device, op, error, message, scores, outputs, **arguments):
    outs = [Guarded(device, *output) for output in outputs]
    views = [out.view for out in outs]
    arguments = {"top_p": 0.5, **arguments, "out": views if views[1:] else views[0]}
    with pytest.raises(error, match=f"^{op}: .*{message}"):
        device.run(getattr(ngramops, op), scores, **arguments)
    assert all(out.is_untouched() for out in outs)


@pytest.mark.parametrize(("ops", "error", "name", "values"), BAD_ARGUMENTS)
def test_bad_parameters(device, ops, error, name, values):
    for op in ops:
        for value in values:
            check_refusal(device, op, error, name, SCORES, OUTPUTS[op], **{name: value})


@pytest.mark.parametrize("op", OUTPUTS)
@pytest.mark.parametrize(
    ("error", "spoil"),
    [
        (TypeError, lambda x: x.double()),
        (TypeError, lambda x: x.int()),
        (TypeError, lambda x: x.tolist()),
        (ValueError, lambda x: x[0]),
        (ValueError, lambda x: x[None]),
        (ValueError, lambda x: x.T.contiguous().T),
        (ValueError, lambda x: x.new_empty(2, 2**22 + 1)),
    ],
)
def test_bad_scores(device, op, error, spoil):
    name = "logits" if op in FROM_LOGITS else "probs"
    check_refusal(device, op, error, name, spoil(device.put(SCORES)), OUTPUTS[op])


@pytest.mark.parametrize("op", OUTPUTS)
def test_a_bad_last_output_leaves_the_others_alone(device, op):
    *others, (shape, dtype) = OUTPUTS[op]
    check_refusal(device, op, TypeError, "out", SCORES, [*others, (shape, np.int8)])
    check_refusal(device, op, ValueError, "out", SCORES, [*others, ((3, *shape[1:]), dtype)])


def test_an_output_that_partly_overlaps_the_logits(device):
    rows = np.arange(12, dtype=np.float32).reshape(3, 4)
    logits = device.put(rows)
    with pytest.raises(ValueError, match="overlap"):
        ngramops.filter_logits(logits[:2], top_k=1, out=logits[1:])
    assert logits.tolist() == rows.tolist()


def test_a_read_only_output():
    out = SCORES.copy()
    out.flags.writeable = False
    with pytest.raises(ValueError, match="filter_logits: out"):
        ngramops.filter_logits(SCORES, top_k=1, out=out)
    assert (out == 1).all()
