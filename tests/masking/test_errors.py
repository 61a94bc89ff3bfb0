"""Bad calls of the history ops raise, and write nothing."""

import ngramops
import numpy as np
import pytest
from guards import Guarded, assert_same_bits, poisoned, scattered
from masking.cases import EDITS, OPS, TRIE_OPS, random_case
from ngramops import TokenTrie, check_values


def assert_refused(device, case, change, error, message):
    blanks = [poisoned(result.shape, result.dtype) for result in case.expected()]
    outs = [Guarded.strided(device, blank) for blank in blanks]
    logits = {"logits": case.logits} if case.op in EDITS else {}
    with pytest.raises(error, match=f"{case.op}: .*{message}"):
        case.call(case.arguments(device) | scattered(device, logits | change), outs)
    for out, blank in zip(outs, blanks, strict=True):
        assert_same_bits(out.read(), blank)


BAD_ARGUMENTS = [
    (OPS, {"history": np.ones((13, 40), np.float32)}, TypeError, "history.*float32"),
    (OPS, {"history": [[1]]}, TypeError, "history.*list"),
    (OPS, {"history": np.ones(40, int)}, ValueError, "history.*shape"),
    (OPS, {"starts": np.zeros(1, int)}, ValueError, "starts.*batch=24"),
    (OPS, {"starts": -1}, ValueError, "starts.*-1"),
    (OPS, {"ends": -1}, ValueError, "ends.*-1"),
    (OPS, {"ends": 2.0}, TypeError, "ends.*float"),
    (EDITS, {"rows": None}, ValueError, "history.*got 13"),
    (EDITS, {"logits": np.ones((24, 33), np.float64)}, TypeError, "logits.*float64"),
    (EDITS, {"logits": np.ones((24, 33), np.float16)}, TypeError, "out.*float16.*float32"),
    (EDITS, {"logits": np.ones((24, 32), np.float32)}, ValueError, "out.*vocab=32"),
    (EDITS, {"logits": np.ones(33, np.float32)}, ValueError, "logits.*shape"),
    (TRIE_OPS, {"trie": [[1, 2]]}, TypeError, "trie.*TokenTrie.*list"),
    (TRIE_OPS, {"groups": np.zeros(23, int)}, ValueError, "groups.*batch=24"),
    (["bias_phrases"], {"trie": TokenTrie([[1]])}, ValueError, "values"),
    (["allow_phrases"], {"end_token": 33}, ValueError, "end_token.*33"),
    (["allow_phrases"], {"end_token": -1}, ValueError, "end_token.*-1"),
    (["ban_repeats"], {"n": -1}, ValueError, "n must.*-1"),
    (["ban_repeats"], {"window": -1}, ValueError, "window.*-1"),
    (["ban_repeats"], {"exempt": [1]}, TypeError, "exempt.*list"),
    (["apply_penalties"], {"repetition": 0}, ValueError, "repetition.*got 0"),
    (["apply_penalties"], {"presence": np.nan}, ValueError, "presence.*nan"),
    (["apply_penalties"], {"frequency": np.ones(24, int)}, TypeError, "frequency.*int64"),
    (["find_phrases"], {"since": -1}, ValueError, "since.*-1"),
    (["propose_draft"], {"count": -1}, ValueError, "count.*-1"),
    (["propose_draft"], {"min_n": 0}, ValueError, "min_n.*0"),
    (["propose_draft"], {"min_n": 3, "max_n": 2}, ValueError, "max_n.*2"),
]


@pytest.mark.parametrize(
    ("op", "change", "error", "message"),
    [(op, *rest) for ops, *rest in BAD_ARGUMENTS for op in ops],
)
def test_bad_arguments(device, rng, op, change, error, message):
    assert_refused(device, random_case(rng, op), change, error, message)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("rows", value) for value in (13, 2**32)),
        *((name, value) for name in ("starts", "ends") for value in (-1, 41, 2**32, -(2**63))),
    ],
)
def test_a_bad_value_raises_or_is_padding(device, rng, op, name, value):
    case = random_case(rng, op)
    case.options["rows"][5] = 0
    case.options[name] = case.options[name].astype(np.int64)
    case.options[name][5] = value
    with check_values(True):
        assert_refused(device, case, {}, IndexError, rf"{name}\[5\].*got {value}")
    with check_values(False):
        case.check(device)


@pytest.mark.parametrize("op", OPS)
def test_a_padding_row_may_hold_any_range(device, rng, op):
    case = random_case(rng, op)
    for name, value in ("rows", -9), ("starts", -5), ("ends", 2**31 - 1):
        case.options[name][5] = value
    with check_values(True):
        case.check(device)


@pytest.mark.parametrize("op", EDITS)
def test_bad_layouts(device, rng, op):
    arguments = random_case(rng, op).arguments(device)
    before = rng.standard_normal((24, 66), np.float32)
    wide = device.put(before)
    with pytest.raises(ValueError, match="overlap"):
        getattr(ngramops, op)(wide[:, :33], **arguments, out=wide[:, 1:34])
    with pytest.raises(ValueError, match="logits must have stride 1"):
        getattr(ngramops, op)(wide[:, ::2], **arguments, out=wide[:, ::2])
    assert_same_bits(device.get(wide), before)


def test_read_only_logits():
    logits, history = np.zeros((1, 2), np.float32), np.ones((1, 1), int)
    logits.flags.writeable = False
    assert ngramops.ban_repeats(logits, history, n=1).tolist() == [[0, -np.inf]]
    with pytest.raises(ValueError, match=r"out.*read-only"):
        ngramops.ban_repeats(logits, history, n=1, out=logits)
