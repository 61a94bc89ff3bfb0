"""The selection kernel gives the CPU's bits on each of its paths.

The batch decides how many blocks share a row, and the vocabulary whether it fits in shared memory.
"""

import itertools

import ml_dtypes
import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, CUDA, FLOATS, needs_gpu
from guards import Guarded, assert_same
from sampling.rows import (
    CHOICES,
    NAMES,
    Cases,
    logit_rows,
    probability_rows,
    rows_that_share_tags,
    rows_with_awkward_bins,
)

pytestmark = [pytest.mark.selection, pytest.mark.cuda, needs_gpu]
heavy, barriers = pytest.mark.heavy, pytest.mark.barriers

BATCHES = (1, 3, 40, 100, 300)
GRID = [
    (31, 23, (23,)),
    pytest.param(1025, 300, (300,), marks=barriers),
    pytest.param(9000, 100, (100,), marks=barriers),
    (33001, 16, (16,)),
    *(pytest.param(vocab, 600, BATCHES, marks=heavy) for vocab in (1, 31, 1025, 9000)),
    pytest.param(50257, 600, BATCHES, marks=heavy),
    pytest.param(151936, 300, BATCHES, marks=heavy),
]


def barriers_in(marked):
    """Every float type, of which racecheck takes one. It is slow on clusters."""
    cases = [pytest.param(dtype, marks=[barriers] * (dtype is marked)) for dtype in FLOATS]
    return pytest.mark.parametrize("dtype", cases)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_equal_bits(actual, expected, cases, context):
    integers = getattr(torch, f"int{8 * actual.element_size()}")
    differs = (actual.view(integers) != expected.view(integers)).view(len(actual), -1).any(1)
    rows = differs.nonzero()[:, 0].tolist()
    lines = [f"{context}: {len(rows)} of {len(actual)} rows differ"]
    for b in rows[:8]:
        got, wanted = (
            t[b].item() if t.ndim == 1 else f"{(t[b] > -np.inf).sum()} kept"
            for t in (actual, expected)
        )
        lines.append(f"{cases.describe(b)}: {got} on CUDA, {wanted} on the CPU")
    assert not rows, "\n".join(lines)


def compare(calls, pool, cases, batches):
    """Runs each (op, per-row arrays, other arguments) whole on the CPU, and in batches on CUDA."""
    rows = CPU.put(pool)[cases.kinds]
    # Padded rows start at many alignments. The long runs take contiguous ones too.
    layouts = [(1, 3), (0, 0)] if len(batches) > 1 else [(1, 3)]
    views = [Guarded(CUDA, rows.shape, pool.dtype, *layout).view for layout in layouts]
    for view in views:
        view.copy_(CUDA.put(pool)[cases.kinds])
    for op, arrays, others in calls:
        expected = as_tuple(op(rows, **{k: CPU.put(v) for k, v in arrays.items()}, **others))
        expected = [result.to(CUDA.name) for result in expected]
        arrays = {name: CUDA.put(values) for name, values in arrays.items()}
        for batch, view in itertools.product(batches, views):
            outs = [torch.full_like(result, 77) for result in expected]
            for first in range(0, len(rows), batch):
                part = slice(first, first + batch)
                out = tuple(each[part] for each in outs)
                sliced = {key: values[part] for key, values in arrays.items()}
                op(view[part], **sliced, **others, out=out if out[1:] else out[0])
            for i, pair in enumerate(zip(outs, expected, strict=True)):
                context = f"{op.__name__}[{i}] {others}, batch {batch}, stride {view.stride(0)}"
                assert_equal_bits(*pair, cases, context)


def logit_calls(cases):
    arrays = {**cases.filters, "uniform": cases.uniform}
    return [
        (ngramops.sample, arrays, {}),
        (ngramops.filter_logits, cases.filters, {}),
        (ngramops.sample_with_log_probs, arrays, {}),
    ]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("vocab", "count", "batches"), GRID, ids=str)
def test_logits(rng, vocab, count, batches, dtype):
    cases = Cases(rng, count)
    compare(logit_calls(cases), logit_rows(vocab, dtype), cases, batches)


@barriers_in(FLOATS[2])
def test_logits_in_a_cluster(rng, dtype):
    cases = Cases(rng, 23)
    compare(logit_calls(cases), logit_rows(50257, dtype), cases, (23,))


TOP_K_AT_EACH_LIMIT = np.int32([1, 2, 7, 50, 100, 101, 256, 257, 768, 769, 3000])


@barriers_in(FLOATS[2])
@pytest.mark.parametrize(
    ("vocab", "count", "batches"),
    [
        (4100, 70, (70,)),
        (20_000, 24, (24,)),
        pytest.param(320, 920, (920,), marks=heavy),
        pytest.param(151_936, 920, BATCHES, marks=heavy),
    ],
    ids=str,
)
def test_each_route_of_top_k(rng, vocab, count, batches, dtype):
    cases = Cases(rng, count)
    cases.filters["top_k"] = rng.choice(TOP_K_AT_EACH_LIMIT, count)
    cases.kinds[::2] %= 2  # Half are like a model's.
    compare(logit_calls(cases), logit_rows(vocab, dtype), cases, batches)


@barriers_in(FLOATS[2])
def test_a_row_of_ties_with_a_few_others(rng, dtype):
    """The top k are then those above the ties, and the first ties, unless another comes between."""
    others = {"none": (0, 0), "3 above": (3, 1), "400 above": (400, 1), "NaN": (1, np.nan)}
    pool = np.zeros((len(others) + 2, 9000), np.float32)
    for row, (count, value) in zip(pool, others.values(), strict=False):
        row[rng.choice(np.arange(100, 9000), count, replace=False)] = value
    pool[-2, 5], pool[-1, :100] = -1, -1
    cases = Cases(rng, 18, [*others, "an early one below", "the first ones below"], ["top_p"])
    cases.filters["top_k"] = np.int32([1, 7, 100]).repeat(len(pool))
    compare(logit_calls(cases), pool.astype(dtype), cases, (18,))


@barriers_in(FLOATS[2])
@pytest.mark.parametrize(
    ("vocab", "batch"), [(4100, 12), (20_001, 6), pytest.param(151_936, 300, marks=heavy)]
)
def test_a_cut_that_is_found_after_the_row_is_written(rng, vocab, batch, dtype):
    """Zero opens a bin, so the cut's range takes in the zeros, which are too many for its list."""
    crowded = np.full(vocab, -50, np.float32)
    places = rng.permutation(vocab)
    crowded[places[:3000]], crowded[places[3000:3100]] = 0, -0.01
    llm, flat = logit_rows(vocab, np.float32, ["llm", "flat"])
    pool = np.stack([crowded, llm, flat, np.round(flat * 8) / 8, flat + 12, -abs(flat)])
    rows = pool.astype(dtype)[np.arange(batch) % len(pool)]
    top_p = rng.uniform(0.975, 0.995, batch).astype(np.float32)
    expected = CPU.run(ngramops.filter_logits, rows, top_p=top_p)
    assert 3000 < np.isfinite(expected[0].astype(np.float32)).sum() < 3100
    logits = CUDA.put(rows)
    assert_same(CUDA.run(ngramops.filter_logits, logits, top_p=top_p), expected)
    assert_same(CUDA.run(ngramops.filter_logits, logits, top_p=top_p, out=logits), expected)


def probability_calls(cases):
    arrays = {**cases.filters, "uniform": cases.uniform}
    return [(ngramops.sample_top_p, arrays, {"boundary": each}) for each in ("keep", "clip")]


def compare_probabilities(rng, vocab, count, batches, dtype):
    names, pool = probability_rows(vocab, dtype)
    cases = Cases(rng, count, names, ["top_k", "top_p"])
    with ngramops.check_values(False):
        compare(probability_calls(cases), pool, cases, batches)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("vocab", "copies"), [(1025, 1), (50257, 1), (151936, 7)])
def test_exactly_the_rows_that_the_cpu_refuses_have_no_token(vocab, copies, dtype):
    _, pool = probability_rows(vocab, dtype)

    def token(row):
        try:
            return ngramops.sample_top_p(row[None], 0.9, uniform=0.7).item()
        except ValueError:
            return -1

    expected = [token(row) for row in CPU.put(pool)] * copies
    for method in "select", "sort":
        probs = CUDA.put(pool).repeat(copies, 1)
        assert ngramops.sample_top_p(probs, 0.9, uniform=0.7, method=method).tolist() == expected
        with pytest.raises(ValueError, match="sample_top_p: the largest entry of probs"):
            ngramops.raise_pending_errors()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("vocab", "count", "batches"), GRID, ids=str)
def test_probabilities(rng, vocab, count, batches, dtype):
    compare_probabilities(rng, vocab, count, batches, dtype)


@barriers_in(FLOATS[0])
def test_probabilities_in_a_cluster(rng, dtype):
    compare_probabilities(rng, 50257, 23, (23,), dtype)


@pytest.mark.parametrize(
    ("vocab", "count", "batches"),
    [
        (151935, 18, (18,)),
        pytest.param(151935, 300, (1, 20, 40, 300), marks=heavy),
        pytest.param(262144, 150, (1, 150), marks=heavy),
        pytest.param(1_200_000, 36, (1, 36), marks=heavy),
    ],
    ids=str,
)
@barriers
def test_probabilities_that_share_a_tag(rng, vocab, count, batches):
    """Long float32 rows are searched through one byte of each value, which others have too."""
    names, pool = rows_that_share_tags(vocab)
    cases = Cases(rng, count, names, filters=())
    cases.filters["top_p"] = rng.uniform(0.3, 1, count).astype(np.float32)
    compare(probability_calls(cases), pool, cases, batches)


@pytest.mark.parametrize(
    ("vocab", "count", "batches"),
    [(131073, 21, (21,)), pytest.param(262144, 150, (1, 150), marks=heavy)],
    ids=str,
)
@barriers
def test_probabilities_with_tags_in_a_cluster(rng, vocab, count, batches):
    compare_probabilities(rng, vocab, count, batches, np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("count", "batches"),
    [
        pytest.param(14, (2,), marks=barriers),
        (70, (1,)),
        pytest.param(210, (210,), marks=barriers),
        pytest.param(4200, (1, 3, 40, 4200), marks=heavy),
    ],
    ids=str,
)
def test_a_token_after_top_p_alone(rng, count, batches, dtype):
    """It has a route of its own, which draws before it cuts more often in a small batch."""
    names, logits = rows_with_awkward_bins()
    cases = Cases(rng, count, names, filters=())
    cases.filters["top_p"] = rng.uniform(0, 1.1, count).clip(max=1).astype(np.float32) ** 2
    arrays = {**cases.filters, "uniform": cases.uniform}
    compare([(ngramops.sample, arrays, {})], logits.astype(dtype), cases, batches)
    compare(probability_calls(cases), np.exp(logits - 9).astype(dtype), cases, batches)


@pytest.mark.parametrize("cut_bin", [300, 3000], ids=["listed", "crowded"])
@barriers
def test_the_cut_may_move_the_draw_to_a_later_bin(rng, cut_bin):
    """Each `uniform` is just past the end of a heavy token, which has a bin to itself."""
    heavy_tokens = 2.0 ** -np.linspace(6, 8, 9)
    row = np.concatenate([heavy_tokens, rng.uniform(1, 1.02, cut_bin) * 2.0**-12])
    running = np.cumsum(np.sort(row.astype(np.float32))[::-1], dtype=np.float64)
    cases = Cases(rng, 8, ["heavy tokens above one bin"], filters=())
    last = len(row) - 100
    cases.filters["top_p"] = np.full(8, (running[last] - 2.0**-13) / running[-1], np.float32)
    cases.uniform = np.float32(running[:8] / (running[last] - 2.0**-14))
    pool = np.float32([row])
    keep, clip = (
        CPU.run(op, pool[cases.kinds], **arrays, **others)
        for op, arrays, others in probability_calls(cases)
    )
    assert (keep.tolist(), clip.tolist()) == ([*range(1, 9)], [*range(8)])
    compare(probability_calls(cases), pool, cases, (8,))


@barriers_in(FLOATS[2])
@pytest.mark.parametrize(
    ("count", "batches"), [(42, (42,)), pytest.param(2100, (1, 40, 2100), marks=heavy)], ids=str
)
def test_a_limit_trims_the_histogram(rng, count, batches, dtype):
    """Min-p, or top-k with log-probabilities, ends within a bin or between two."""
    names, logits = rows_with_awkward_bins()
    logits = np.tile(logits, 3)  # Long enough for a cluster.
    cases = Cases(rng, count, names, filters=())
    cases.filters["top_p"] = np.full(count, 0.999, np.float32)
    cases.filters["top_k"] = rng.integers(-9000, 9000, count)
    cases.filters["min_p"] = np.exp(-(rng.uniform(0, 1, count) ** 3)).astype(np.float32)
    compare(logit_calls(cases), logits.astype(dtype), cases, batches)


@barriers_in(FLOATS[2])
@pytest.mark.parametrize(
    ("vocab", "count", "batches"),
    [(20_001, 36, (36,)), pytest.param(151_936, 1200, (16, 32, 300), marks=heavy)],
    ids=str,
)
def test_min_p_cuts_before_top_p_or_after_it_or_in_its_bin(rng, vocab, count, batches, dtype):
    names = ["llm", "flat"]
    pool = logit_rows(vocab, dtype, names)
    cases = Cases(rng, count, names, filters=())
    top_p = rng.choice(np.float32([0.5, 0.9, 0.999, 1]), count)
    rows = pool.astype(np.float32)[cases.kinds]
    kept = ngramops.filter_logits(rows, top_p=top_p)
    depth = rows.max(1) - np.where(np.isfinite(kept), kept, np.inf).min(1)
    depth += rng.choice([-1, -0.03, -0.005, 0, 0.005, 0.03, 1], count)
    cases.filters = {"top_p": top_p, "min_p": np.exp(-depth.clip(0)).astype(np.float32)}
    cases.uniform[::3] = 1  # The last token that is kept.
    compare(logit_calls(cases)[:1], pool, cases, batches)


@barriers
def test_a_counter_of_the_histogram_may_wrap(rng):
    """That takes 45,000 unequal tokens in one bin and one block, so no block may share a row."""
    names = ["crowded", "flat"]
    cases = Cases(rng, 70, names, ["top_p"])
    cases.filters["min_p"] = rng.choice(np.float32([0, 0, 0.995, 0.997]), 70)  # Within that bin.
    compare(logit_calls(cases), logit_rows(100_000, np.float32, names), cases, (70,))


@heavy
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_longest_rows(rng, dtype):
    names = ["llm", "flat", "equal", "three values", "99% -inf"]
    cases = Cases(rng, 20, names)
    compare(logit_calls(cases), logit_rows(2**22, dtype, names), cases, (1, 20))


@heavy
@pytest.mark.parametrize(
    "numbers",
    [{}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}, {"min_p": 0.05}, {"temperature": 0}],
    ids=str,
)
def test_the_usual_settings_as_numbers(rng, numbers):
    cases = Cases(rng, 300, NAMES, filters=())
    calls = [(op, arrays, numbers) for op, arrays, _ in logit_calls(cases)]
    compare(calls, logit_rows(151936, ml_dtypes.bfloat16), cases, BATCHES)


@heavy
def test_ten_million_rows(rng):
    batch, vocab = 1_000_000, 24
    values = rng.standard_normal(batch * vocab, np.float32) * 3
    values[rng.integers(0, values.size, batch)] = -np.inf
    filters = {name: rng.choice(choices, batch) for name, choices in CHOICES.items()}
    filters["top_k"] = rng.integers(-8, 16, batch)
    inputs = [(d, d.put(values), {k: d.put(v) for k, v in filters.items()}) for d in (CPU, CUDA)]
    for step in range(10):
        dtype = [torch.float32, torch.float16, torch.bfloat16][step % 3]
        expected, actual = (
            d.run(ngramops.sample, x.roll(step).to(dtype).view(batch, -1), **f, seed=9, offset=step)
            for d, x, f in inputs
        )
        assert_same(actual, expected, lambda b: {k: v[b] for k, v in filters.items()})
        assert len(np.unique(expected[expected >= 0])) == vocab
