"""An index outside its table, or a parameter outside its range, inside any op's array."""

import re

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Call, assert_same
from devices import CPU, CUDA, capture, needs_gpu

INDICES = "rows slots counts positions starts ends ids row_indices column_starts req_lens"
SHARES = "top_p min_p uniform decay top_p_min"
BAD = {
    **dict.fromkeys(INDICES.split(), (IndexError, 12345)),
    **dict.fromkeys(["n", "window", "since", "output_starts", "max_length"], (ValueError, -3)),
    **dict.fromkeys(SHARES.split(), (ValueError, 90)),
    **dict.fromkeys(["multiplier", "base", "allowed_length"], (ValueError, -1)),
    "temperature": (ValueError, -1),
    "top_n_sigma": (ValueError, -2),
    "repetition": (ValueError, 0),
    "presence": (ValueError, np.nan),
    "frequency": (ValueError, np.inf),
}
COUNTS = {("score_tokens", 1), ("find_strings", 2), ("verify_draft", 1)}
"""The integer results that are 0 for a bad row."""


def seeds_with_arrays():
    """For each op and argument, a seed whose sample call passes it as an array."""
    found = {}
    for seed in range(12):
        for name in NAMES:
            for key in BAD.keys() & Call(name, seed).arrays.keys():
                found.setdefault((name, key), seed)
    return dict(sorted(found.items()))


SEEDS = seeds_with_arrays()
every_argument = pytest.mark.parametrize(("name", "key"), SEEDS)


class Spoiled:
    """A call with a bad value in row 1, beside the same call without it."""

    def __init__(self, name, key):
        self.good, self.bad = (Call(name, SEEDS[name, key]) for _ in range(2))
        for call in self.good, self.bad:  # Rows that are padding, or finished, are not read.
            call.arrays.get("rows", np.zeros(3))[:] = np.arange(3)
            for flags in {"state.finished", "state.skip"} & call.arrays.keys():
                call.arrays[flags][:] = 0
                call.arrays["state.max_lengths"][:] = 99
        self.key, (self.error, value) = key, BAD[key]
        self.bad.arrays[key][1] = value
        self.message = rf"^{re.escape(self.bad.title)}: {key}\[\d\].*got {value}"

    def raises(self):
        return pytest.raises(self.error, match=self.message)

    def check_outputs(self, outputs):
        """Row 1 is NaN or -1, and nothing else has changed."""
        good = self.good.run()
        with ngramops.check_values(False):
            unchecked = self.bad.run()
        results = zip(CUDA.get(outputs), good, unchecked, strict=False)
        for i, (got, wanted, padded) in enumerate(results):
            nothing = 0 if (self.bad.name, i) in COUNTS else -1
            marked = np.isnan(got) if got.dtype.kind == "f" else got == nothing
            if len(got) == 3 and self.key != "counts":
                assert marked[1].all()
                assert_same([got[::2]], [wanted[::2]])
            else:  # A request has several tokens, and a bad count moves the later ones.
                assert marked.any()
                assert_same([got[~marked]], [padded[~marked]])


@every_argument
@pytest.mark.parametrize("way", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])])
def test_the_cpu_and_waiting_checks_raise_before_writing(way, name, key):
    case, device = Spoiled(name, key), CPU if way == "cpu" else CUDA
    arrays = case.bad.put(device.put)
    with case.raises():
        (case.bad if way == "cpu" else ngramops.check_values(True)(case.bad))(arrays)
    assert_same([device.get(each) for each in arrays.values()], case.bad.arrays.values())


@pytest.mark.cuda
@needs_gpu
@every_argument
@pytest.mark.barriers
def test_a_kernel_marks_the_row_and_the_next_call_raises_once(name, key):
    case, ones = Spoiled(name, key), torch.ones(2, device="cuda")
    case.check_outputs(case.bad(case.bad.put(CUDA.put)))
    torch.cuda.synchronize()
    with case.raises():
        ngramops.add(ones, ones, out=ones)
    assert ngramops.add(ones, ones).tolist() == [2, 2]


@pytest.mark.cuda
@needs_gpu
@every_argument
def test_a_replayed_graph_marks_the_row_and_reports_it(name, key):
    case = Spoiled(name, key)
    arrays = case.good.put(CUDA.put)
    with capture() as graph:
        outputs = case.good(arrays)
    for call in case.good, case.bad, case.bad:
        for each, source in zip(arrays.values(), call.put(CUDA.put).values(), strict=True):
            each.copy_(source)
        graph.replay()
        if call is case.bad:
            case.check_outputs(outputs)
            with case.raises():
                ngramops.raise_pending_errors()
        ngramops.raise_pending_errors()


@pytest.mark.cuda
@needs_gpu
def test_the_first_of_a_graph_s_faults_is_raised():
    weight, ids = torch.ones(4, 2, device="cuda"), torch.arange(9, 5000, device="cuda")
    with capture() as graph:
        ngramops.embedding(weight, ids[:1])
        rows = ngramops.embedding(weight, ids[1:])
    graph.replay()
    assert ngramops.argmax(np.float32([0, 1])) == 1  # The CPU goes on.
    with pytest.raises(IndexError, match=r"embedding: ids\[0\] must be at most 3, got 9 "):
        ngramops.raise_pending_errors()
    assert rows.isnan().all()


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("stored", ["float16", "int8", "float8_e4m3fn"])
def test_a_converted_row_of_a_bad_id_is_nan(stored):
    weight = torch.ones(4, 24, device="cuda").to(getattr(torch, stored))
    scales, ids = torch.ones(4, device="cuda"), torch.tensor([1, 9, -1], device="cuda")
    rows = ngramops.embedding(weight, ids, scales=scales, dtype="bfloat16").float()
    assert rows.nan_to_num(7).tolist() == [[1] * 24, [7] * 24, [0] * 24]
    with pytest.raises(IndexError, match=r"ids\[1\]"):
        ngramops.raise_pending_errors()


@pytest.mark.cuda
@needs_gpu
def test_a_slot_that_was_configured_badly_gives_no_token():
    probs = torch.eye(2, device="cuda")
    state = ngramops.DecodeState.create(2, 4, like=probs)
    state.configure(decay=torch.tensor([0.5, 90], device="cuda"))
    with pytest.raises(ValueError, match=r"configure: decay\[1\]"):
        ngramops.raise_pending_errors()
    assert ngramops.top_p_step(probs, state, seed=1).tolist() == [0, -1]
    with pytest.raises(ValueError, match=r"top_p_step: state\.top_p\[1\]"):
        ngramops.raise_pending_errors()
