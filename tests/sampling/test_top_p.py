"""Top-p over probabilities, exactly, and the workspace of its sort."""

import itertools

import ngramops
import numpy as np
import pytest
from devices import FLOATS
from guards import Guarded, assert_same
from reference.sampling import Nucleus
from sampling.rows import Cases, probability_rows

pytestmark = [pytest.mark.selection]

METHODS, BOUNDARIES = ["select", "sort"], ["keep", "clip"]
heavy = pytest.mark.heavy


def check_cases(device, pool, cases, **arguments):
    """Lists and draws, in every way, from misaligned and padded rows."""
    vocab = pool.shape[1]
    probs = Guarded.holding(device, pool[cases.kinds], shift=1, pad=2).view
    nuclei = [Nucleus(pool[kind], **cases.filters_of(b)) for b, kind in enumerate(cases.kinds)]
    arguments |= {name: device.put(values) for name, values in cases.filters.items()}

    out = Guarded(device, probs.shape, np.int32, shift=3, pad=1)
    ngramops.top_p_tokens(probs, **arguments, out=out.view)
    assert_same(out.read(), np.int32([each.listed(vocab) for each in nuclei]), cases.describe)
    arguments["uniform"] = device.put(cases.uniform)
    for boundary in BOUNDARIES:
        draws = zip(nuclei, cases.uniform.tolist(), strict=True)
        expected = np.int32([nucleus.draw(u, boundary) for nucleus, u in draws])
        for method in METHODS:
            way = {"boundary": boundary, "method": method}
            tokens = device.run(ngramops.sample_top_p, probs, **arguments, **way)
            assert_same(tokens, expected, lambda b, way=way: f"{way}, {cases.describe(b)}")


def random_cases(rng, vocab, count, dtype):
    names, pool = probability_rows(vocab, dtype)
    return pool, Cases(rng, count, names, ["top_k", "top_p"])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("vocab", "count"),
    [
        (1, 21),
        (33, 63),
        (1025, 63),
        pytest.param(16, 1500, marks=heavy),
        pytest.param(3000, 900, marks=heavy),
        pytest.param(50257, 84, marks=heavy),
    ],
)
@pytest.mark.barriers
def test_every_kind_of_row_equals_the_integer_oracle(device, unchecked, rng, vocab, count, dtype):
    check_cases(device, *random_cases(rng, vocab, count, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_targets_that_fall_exactly_between_tied_tokens(device, rng, dtype):
    pool = (rng.multinomial(64, np.full(40, 1 / 40), 8) / 64).astype(dtype)
    cases = Cases(rng, 200, ["64ths"] * len(pool), filters=())
    cases.filters["top_p"], cases.uniform = np.float32(rng.integers(0, 9, (2, 200)) / 8)
    check_cases(device, pool, cases)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("boundary", "share"), [("keep", 4 / 7), ("clip", 0.8)])
def test_the_boundary_decides_the_crossing_tokens_share(device, method, boundary, share):
    probs = np.float32([[0.4, 0.3, 0.2, 0.1]] * 280)
    uniform = np.float32((np.arange(280) + 0.5) / 280)
    way = {"boundary": boundary, "method": method}
    tokens = device.run(ngramops.sample_top_p, probs, 0.5, **way, uniform=uniform)
    assert np.bincount(tokens) / 280 == pytest.approx([share, 1 - share])


@pytest.mark.parametrize("method", METHODS)
def test_one_bad_row_leaves_the_other_alone(device, unchecked, method):
    probs = np.float32([[np.nan] * 4, [0, 1, 0, 0]])
    assert device.run(ngramops.sample_top_p, probs, 0.9, method=method).tolist() == [-1, 1]
    top_p = np.float32([0.9, np.nan])
    tokens = device.run(ngramops.sample_top_p, probs[[1, 1]], top_p, method=method)
    assert tokens.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("row", "top_p", "ids"),
    [
        ([0.25, 0.125, 0.125, 0.5], 0.75, [3, 0, -1, -1]),
        ([0.25, 0.125, 0.125, 0.5], 0, [3, -1, -1, -1]),
        ([1e-30, 0, 1, -1], 1, [2, 0, -1, -1]),
        ([1e-30, 0, 2**-26, 1e-20], 0.9, [2, -1, -1, -1]),
    ],
)
def test_the_edges_of_a_nucleus(device, row, top_p, ids):
    out = device.put(np.zeros((1, 4), np.int64))
    ngramops.top_p_tokens(device.put(np.float32([row])), top_p, out=out)
    assert out.tolist() == [ids]


@pytest.mark.parametrize("row", [[4, 3, 2, 1], [1e-13, 1e-13], [0.5, np.inf], [1e-45, 0]], ids=str)
@pytest.mark.parametrize("op", ["select", "sort", "top_p_tokens"])
def test_a_row_that_is_far_from_probabilities_is_refused(device, row, op):
    probs = device.put(np.float32([np.ones(len(row)), row]))
    with pytest.raises(ValueError, match=r"largest entry of probs\[1\].*divide the row by its sum"):
        if op == "top_p_tokens":
            tokens = ngramops.top_p_tokens(probs, 0.65)[:, 0]
        else:
            tokens = ngramops.sample_top_p(probs, 0.65, method=op, uniform=0.0)
        assert tokens.tolist() == [0, -1]
        ngramops.raise_pending_errors()


@pytest.mark.parametrize("method", METHODS)
def test_empty_batches_and_rows(device, method):
    for batch, vocab in (0, 5), (2, 0):
        probs = np.zeros((batch, vocab), np.float32)
        assert device.run(ngramops.sample_top_p, probs, 0.5, method=method).tolist() == [-1] * batch
        assert device.run(ngramops.top_p_tokens, probs, 0.5).shape == (batch, vocab)


@pytest.mark.parametrize("shift", [0, 1, 255])
@pytest.mark.parametrize(("vocab", "batch"), [(1, 1), (31, 21), pytest.param(9001, 5, marks=heavy)])
def test_a_workspace_of_the_planned_size_is_enough_at_any_address(
    device, unchecked, rng, vocab, batch, shift
):
    size = ngramops.plan_top_p(batch, vocab).total_bytes
    workspace = Guarded(device, (size,), np.uint8, shift)
    check_cases(device, *random_cases(rng, vocab, batch, np.float32), workspace=workspace.view)
    workspace.check()
    assert not workspace.is_untouched()


def test_too_small_a_workspace_names_both_sizes(device):
    size = ngramops.plan_top_p(2, 50).total_bytes
    probs = device.put(np.ones((2, 50), np.float32))
    workspace, out = Guarded(device, (size - 1,), np.uint8), Guarded(device, (2, 50), np.int32)
    message = rf"workspace.*\b{size}\b.*\b{size - 1}\b"
    with pytest.raises(ValueError, match=message):
        ngramops.top_p_tokens(probs, 0.5, workspace=workspace.view, out=out.view)
    with pytest.raises(ValueError, match=message):
        ngramops.sample_top_p(
            probs, 0.5, method="sort", workspace=workspace.view, out=out.view[:, 0]
        )
    assert workspace.is_untouched() and out.is_untouched()


@pytest.mark.parametrize(("batch", "vocab"), [(1, 1), (7, 50257), (15408, 151936), (2**20, 2**22)])
def test_a_plan_is_named_aligned_segments_with_slack(batch, vocab):
    total, segments = ngramops.plan_top_p(batch, vocab)
    assert len({segment.name for segment in segments}) == len(segments)
    assert all(segment.offset % 256 == 0 and segment.bytes > 0 for segment in segments)
    assert all(a.offset + a.bytes <= b.offset for a, b in itertools.pairwise(segments))
    assert segments[-1].offset + segments[-1].bytes + 255 <= total
    assert total > 8 * batch * vocab


@pytest.mark.parametrize("dtype", ["float32", np.float16, "bfloat16"])
def test_a_plan_never_shrinks_and_stays_within_tensorrt_llms(dtype):
    batches = [*range(300), 1024, 14134, 14135, 15408, 10**6]
    totals = [ngramops.plan_top_p(batch, 151936, dtype).total_bytes for batch in batches]
    assert totals == sorted(totals)
    assert all(total <= 2.9 * 2**20 * max(b, 1) for b, total in zip(batches, totals, strict=True))


def test_selection_needs_no_workspace():
    assert ngramops.plan_top_p(1024, 151936, method="select") == (0, ())


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "batch", -1),
        (ValueError, "vocab", 2**22 + 1),
        (ValueError, "method", "heap"),
        (TypeError, "dtype", "int8"),
        (TypeError, "batch", 1.5),
    ],
)
def test_a_bad_plan_is_refused(error, name, value):
    with pytest.raises(error, match=f"plan_top_p: {name}"):
        ngramops.plan_top_p(**{"batch": 1, "vocab": 1, name: value})
