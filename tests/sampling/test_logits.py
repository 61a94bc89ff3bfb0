"""`sample`, `sample_with_log_probs` and `filter_logits` against the float64 oracle."""

from pathlib import Path

import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, FLOATS
from guards import Guarded, assert_same, bits
from reference.sampling import RankedLogits
from sampling.rows import NAMES, Cases, logit_rows
from transformers import (
    MinPLogitsWarper,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

pytestmark = [pytest.mark.selection]

INF, NAN = np.inf, np.nan
heavy = pytest.mark.heavy


def check_row(oracle, row, filtered, drawn, u, filters):
    token, log_prob, kept_log_prob = drawn
    kept = np.count_nonzero(filtered.astype(np.float32) != -INF)
    if not len(oracle.ids):
        assert (token, kept) == (-1, 0)
        assert np.isnan([log_prob, kept_log_prob]).all()
        return
    least, most = oracle.kept_counts(**filters)
    assert least <= kept <= most
    ids = oracle.ids[:kept]
    assert (bits(filtered)[ids] == bits(row)[ids]).all(), "the kept set is not a prefix"
    assert token in ids
    rank, temperature = np.flatnonzero(ids == token)[0], filters["temperature"]
    low, high = oracle.drawn_ranks(kept, temperature, u)
    assert low <= rank <= high
    expected = oracle.log_prob(rank), oracle.log_prob(rank, kept, temperature)
    with np.errstate(over="ignore"):
        assert np.allclose([log_prob, kept_log_prob], np.float32(expected), 1e-6, 1e-4)


def check_cases(device, pool, cases):
    logits = device.put(pool[cases.kinds])
    arguments = {**cases.filters, "uniform": cases.uniform}
    filtered = device.run(ngramops.filter_logits, logits, **cases.filters)
    drawn = device.run(ngramops.sample_with_log_probs, logits, **arguments)
    assert_same(device.run(ngramops.sample, logits, **arguments), drawn[0], cases.describe)
    oracles = [RankedLogits(row) for row in pool]
    for b, kind in enumerate(cases.kinds):
        results, u = [result[b] for result in drawn], float(cases.uniform[b])
        try:
            check_row(oracles[kind], pool[kind], filtered[b], results, u, cases.filters_of(b))
        except AssertionError as error:
            raise AssertionError(f"{cases.describe(b)} gave {results}") from error
    return drawn[0]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("vocab", "count"),
    [
        (1, 46),
        (33, 92),
        (1025, 92),
        pytest.param(31, 900, marks=heavy),
        pytest.param(2000, 900, marks=heavy),
        pytest.param(50257, 115, marks=heavy),
    ],
)
def test_every_kind_of_row_follows_the_oracle(device, rng, vocab, count, dtype):
    check_cases(device, logit_rows(vocab, dtype), Cases(rng, count))


def near_a_boundary(rng, row, top_p, count):
    """Draws that fall within 1e-7 to 1e-2 of where one of the first tokens ends."""
    running = np.cumsum(np.exp(np.sort(row.astype(np.float64))[::-1] - float(row.max())))
    last = min(np.searchsorted(running, top_p * running[-1]), len(row) - 1)
    ranks = np.minimum((300 ** rng.uniform(0, 1, count)).astype(int) - 1, last)
    errors = rng.choice([-1, 1], count) * 10 ** rng.uniform(-7, -2, count)
    return np.float32(running[ranks] / running[last] * (1 + errors)).clip(0, 1)


@pytest.mark.parametrize(
    ("top_p", "count"), [(0.9, 60), *(pytest.param(p, 3000, marks=heavy) for p in (0.5, 0.9, 1))]
)
@pytest.mark.parametrize("kind", ["llm", "flat", "three values", "plus 1000", "99% -inf"])
def test_shortcuts_to_a_token_change_no_draw(device, rng, kind, top_p, count):
    """With log-probabilities, the row's weight is never estimated, and the cut is never skipped."""
    [row] = logit_rows(1500, np.float32, [kind])
    uniform = near_a_boundary(rng, row, top_p, count)
    logits, arguments = device.put(row).expand(count, -1), {"top_p": top_p, "uniform": uniform}
    expected, *_ = device.run(ngramops.sample_with_log_probs, logits, **arguments)
    assert_same(device.run(ngramops.sample, logits, **arguments), expected, uniform.__getitem__)


@heavy
def test_real_logits_follow_the_oracle_and_give_the_cpus_tokens(device, rng):
    pool = np.load(Path(__file__).parents[1] / "data" / "smollm2_logits.npz")["logits"]
    cases = Cases(rng, 96, [f"SmolLM2 {i}" for i in range(len(pool))])
    expected = CPU.run(ngramops.sample, pool[cases.kinds], **cases.filters, uniform=cases.uniform)
    assert_same(check_cases(device, pool, cases), expected, cases.describe)


@heavy
def test_the_largest_vocabulary(device):
    logits = np.zeros((3, 2**22), np.float16)
    logits[2, -1] = 40
    tokens = device.run(ngramops.sample, logits, top_p=0.5, uniform=np.float32([0.5, 1, 1]))
    assert tokens.tolist() == [2**20 - 1, 2**21 - 1, 2**22 - 1]


@heavy
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 7},
        {"top_p": 0.8},
        {"min_p": 0.1},
        {"temperature": 1.7, "top_k": 20, "top_p": 0.9, "min_p": 0.15},
    ],
    ids=str,
)
def test_frequencies_match_transformers(device, rng, filters):
    warpers = {
        "temperature": TemperatureLogitsWarper,
        "top_k": TopKLogitsWarper,
        "top_p": TopPLogitsWarper,
        "min_p": MinPLogitsWarper,
    }
    row = rng.normal(size=(1, 40)).astype(np.float32)
    scores = torch.from_numpy(row).double()
    for name, value in filters.items():
        scores = warpers[name](value)(None, scores)
    draws = 20_000
    expected = draws * scores.softmax(-1)[0].numpy()

    logits = device.put(row).expand(draws, -1)
    tokens = device.run(ngramops.sample, logits, **filters, seed=5, offset=0)
    counts = np.bincount(tokens, minlength=40)
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()
    filtered = device.run(ngramops.filter_logits, row, **filters)
    assert (filtered[0] > -INF).tolist() == (expected > 0).tolist()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("row", "filters", "tokens"),
    [
        ([-INF, -INF, 2, -INF], {"top_k": 1}, [2, 2, 2]),
        ([-INF, -INF, 2, -INF], {"top_k": 3}, [2, 2, 2]),
        ([-INF] * 4, {"top_k": 3}, [-1, -1, -1]),
        ([0, -INF], {}, [0, 0, 0]),
        ([1, 5, 5, 0], {"top_k": 1}, [1, 1, 1]),
        ([1, 5, 5, 0], {"temperature": 0}, [1, 1, 1]),
        ([1, 5, 5, 0], {"top_p": 0}, [1, 1, 1]),
        ([1, 5, 5, 0], {"min_p": 1}, [1, 1, 2]),
        ([3, 3, 3, 3], {"top_p": 0.5}, [0, 0, 1]),
        ([3, 3, 3, 3], {"top_k": -1}, [0, 1, 3]),
        ([3, 3, 3, 3], {"top_k": 2**40}, [0, 1, 3]),
        ([-0.0, 0.0, -0.0], {}, [0, 1, 2]),
        ([9, INF, 9, INF], {}, [1, 1, 3]),
        ([9, NAN, 1], {"temperature": 0}, [-1, -1, -1]),
    ],
)
def test_tokens_at_draws_of_zero_a_half_and_one(device, dtype, row, filters, tokens):
    logits, uniform = np.array([row] * 3, dtype), np.float32([0, 0.5, 1])
    assert device.run(ngramops.sample, logits, **filters, uniform=uniform).tolist() == tokens


@pytest.mark.parametrize("name", ["temperature", "top_p", "min_p", "uniform"])
def test_unchecked_a_nan_parameter_spoils_only_its_row(device, unchecked, name):
    arguments = {"uniform": 0.0, name: np.float32([0.5, NAN, 0.5])}
    logits = np.float32([[0, 30]] * 3)
    tokens, *log_probs = device.run(ngramops.sample_with_log_probs, logits, **arguments)
    assert tokens.tolist() == [1, -1, 1]
    assert np.isnan(log_probs).tolist() == [[False, True, False]] * 2


@pytest.mark.parametrize(
    ("name", "high"), [("temperature", 1e30), ("top_p", 1), ("min_p", 1), ("uniform", 1)]
)
def test_unchecked_array_entries_are_clamped(device, unchecked, name, high):
    logits = logit_rows(100, np.float32)[[1] * 4]

    def draw(values):
        arguments = {"uniform": 0.8, name: np.float32(values)}
        return np.stack(device.run(ngramops.sample_with_log_probs, logits, **arguments))

    assert_same(draw([-1, -INF, 2 * high, INF]), draw([0, 0, high, high]))


def test_numbers_and_strided_arrays_of_any_width_agree(device):
    logits = device.put(logit_rows(300, np.float32))
    numbers = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.01, "uniform": 0.7}
    arrays = {
        name: device.put(np.array([[value, 0]] * len(NAMES), "i8" if name == "top_k" else "f4"))
        for name, value in numbers.items()
    }
    out = Guarded(device, (len(NAMES), 1), np.int64, pad=2)
    ngramops.sample(logits, **{k: array[:, 0] for k, array in arrays.items()}, out=out.view[:, 0])
    assert out.read()[:, 0].tolist() == device.run(ngramops.sample, logits, **numbers).tolist()


def test_a_padded_vocabulary_is_neither_read_nor_written(device):
    padded = device.put(np.float32([[0, 9, 0, 99], [0, 0, 9, 99]]))
    logits = padded[:, :3]
    assert device.run(ngramops.sample, logits, top_p=0.5).tolist() == [1, 2]
    assert ngramops.filter_logits(logits, top_p=0.5, out=logits) is logits
    assert padded.tolist() == [[-INF, 9, -INF, 99], [-INF, -INF, 9, 99]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shift", "pad", "out_shift"), [(1, 0, 1), (3, 5, 0), (0, 7, 2)])
def test_layout_does_not_change_results(device, rng, dtype, shift, pad, out_shift):
    rows, cases = logit_rows(1025, dtype), Cases(rng, len(NAMES))
    filters = {name: device.put(values) for name, values in cases.filters.items()}
    logits = Guarded.holding(device, rows, shift, pad)
    tokens = device.run(ngramops.sample, logits.view, **filters, seed=1, offset=2)
    expected = CPU.run(ngramops.sample, rows, **cases.filters, seed=1, offset=2)
    assert_same(tokens, expected, cases.describe)

    expected = CPU.run(ngramops.filter_logits, rows, **cases.filters)
    for out in Guarded(device, rows.shape, dtype, out_shift, pad=2), logits:
        ngramops.filter_logits(logits.view, **filters, out=out.view)
        assert_same(out.read(), expected, cases.describe)


@pytest.mark.parametrize("repeats", [1, pytest.param(200, marks=heavy)])
def test_ties_in_a_long_row_are_filtered_in_place(device, repeats):
    for _ in range(repeats):
        logits = torch.zeros((1, 2**17), dtype=torch.bfloat16, device=device.name)
        ngramops.filter_logits(logits, top_k=200, top_p=0.5, out=logits)
        assert logits[0].isfinite().nonzero()[:, 0].tolist() == list(range(100))


def test_empty_batches_and_rows(device):
    none = np.zeros((0, 5), np.float32)
    assert device.run(ngramops.filter_logits, none).shape == (0, 5)
    assert [a.shape for a in device.run(ngramops.sample_with_log_probs, none)] == [(0,)] * 3
    assert device.run(ngramops.sample, np.zeros((2, 0), np.float32)).tolist() == [-1, -1]


def test_a_thread_that_flushes_denormals_draws_the_same_at_the_least_temperatures():
    logits = np.tile((1 + 0.2 * np.arange(8, dtype=np.float32)) * np.float32(1e-37), (3, 1))
    options = {"temperature": 1.5e-38, "uniform": np.float32([0.1, 0.5, 0.99])}
    torch.set_flush_denormal(True)
    try:
        tokens = ngramops.sample_with_log_probs(logits, **options)[0]
    finally:
        torch.set_flush_denormal(False)
    assert tokens.tolist() == [7, 7, 4]
