"""`step` gives the results of the composed ops, with every feature mixed in one batch.

A test on CUDA runs a sampler on the CPU too, so the two agree bit for bit.
"""

import dataclasses

import numpy as np
import pytest
from devices import FLOATS
from reference.serving import ComposedSampler
from sampling.rows import logit_rows
from serving.traffic import Traffic

every_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.__name__)
both_modes = pytest.mark.parametrize("mode", ["raw", "processed"])


def short_rows(traffic, dtype):
    def make():
        rng = traffic.rng
        rows = rng.normal(size=(64, traffic.vocab)) * rng.choice([0.5, 2, 6], (64, 1))
        rows[:, traffic.common] += 3
        rows[::4] = rows[::4].round()
        rows[rng.random(rows.shape) < 0.02] = -np.inf
        rows[0, rng.integers(traffic.vocab)] = rng.choice([np.nan, np.inf])
        return rows.astype(np.float32).astype(dtype)

    return make


def awkward_rows(traffic, dtype):
    """Every kind, and the usual kinds again with their best tokens among the listed ones."""
    rows = logit_rows(traffic.vocab, dtype)
    usual = np.tile(rows[:4].astype(np.float32), (4, 1))
    usual[:, traffic.common] = usual.max(1, keepdims=True) + traffic.rng.integers(
        -2, 2, (len(usual), len(traffic.common))
    )
    rows = np.concatenate([rows, usual.astype(dtype)])
    return lambda: rows


@both_modes
@pytest.mark.parametrize("vocab", [1, 5, 33, 300])
def test_short_rows(device, vocab, mode):
    traffic = Traffic(device, 24, vocab, 40, mode=mode)
    traffic.run(12, short_rows(traffic, FLOATS[vocab % 3]), shift=vocab % 2, pad=3)
    assert traffic.drawn > 20


@pytest.mark.barriers
@pytest.mark.selection
@both_modes
def test_rows_that_a_cluster_shares(device, mode):
    traffic = Traffic(device, 12, 9000, 900, mode=mode)
    traffic.run(3, awkward_rows(traffic, FLOATS[2]))
    assert traffic.drawn > 10


@pytest.mark.heavy
@every_float
@pytest.mark.parametrize(
    ("slots", "vocab", "shift", "steps", "mode"),
    [
        (16, 151_936, 0, 12, "raw"),
        (30, 50_257, 1, 12, "processed"),
        (60, 32_000, 0, 12, "processed"),
        (70, 128_259, 1, 3, "raw"),
        (150, 20_011, 3, 8, "raw"),
        (3, 600_000, 0, 4, "raw"),
    ],
)
def test_long_rows(device, dtype, slots, vocab, shift, steps, mode):
    seed = FLOATS.index(dtype)
    traffic = Traffic(device, slots, vocab, 6000, seed=seed, kinds=2 * min(slots, 40), mode=mode)
    traffic.run(steps, awkward_rows(traffic, dtype), shift=shift)
    assert traffic.drawn > slots * steps / 4


@pytest.mark.selection
@pytest.mark.parametrize(
    "dtype", [*FLOATS[:2], pytest.param(FLOATS[2], marks=pytest.mark.barriers)]
)
@pytest.mark.parametrize(
    ("slots", "vocab", "steps"),
    [
        (12, 17_000, 2),
        (140, 4500, 1),
        pytest.param(400, 310, 9, marks=pytest.mark.heavy),
        pytest.param(30, 151_936, 6, marks=pytest.mark.heavy),
        pytest.param(140, 151_936, 3, marks=pytest.mark.heavy),
    ],
)
def test_a_small_top_k_with_log_probs(device, dtype, slots, vocab, steps):
    """A GPU does all of that in one pass, and leaves most listed tokens unread."""
    traffic = Traffic(device, slots, vocab, 3000 if vocab > 9000 else 300, seed=FLOATS.index(dtype))
    one_pass = dict(top_n_sigma=0, xtc_probability=0, filter_order=None)
    traffic.catalog[:] = [
        dataclasses.replace(
            params, top_k=[1, 3, 50, 100][i % 4], logprobs=[None, 0, 5][i % 3], **one_pass
        )
        for i, params in enumerate(traffic.catalog)
    ]
    traffic.oracle = ComposedSampler(
        slots, vocab, traffic.max_len, traffic.catalog, traffic.options
    )
    traffic.run(steps, awkward_rows(traffic, dtype), shift=vocab % 3)
    assert traffic.drawn > slots * steps / 4


@pytest.mark.heavy
@every_float
def test_a_third_of_a_million_rows(device, dtype):
    traffic = Traffic(device, 2048, 70, 64, seed=FLOATS.index(dtype), kinds=600)
    while traffic.drawn < 334_000:
        traffic.run(20, short_rows(traffic, dtype))


@both_modes
@pytest.mark.selection
@pytest.mark.parametrize(
    ("slots", "vocab", "n", "steps"),
    [
        (60, 5, 12, 10),
        (200, 40, 6, 6),
        pytest.param(24, 9000, 5, 2, marks=pytest.mark.barriers),
        pytest.param(20, 151_936, 4, 4, marks=pytest.mark.heavy),
    ],
)
def test_verify_is_one_step_after_another(device, slots, vocab, n, steps, mode):
    traffic = Traffic(device, slots, vocab, 200, seed=n, mode=mode)
    rows = short_rows(traffic, FLOATS[n % 3])

    def peaked():
        made = rows()
        made[np.arange(8, 64), traffic.rng.choice(traffic.common[:3], 56)] += 25
        return made

    traffic.speculate(steps, peaked, n)
    assert traffic.accepted > slots * steps / 10


@pytest.mark.selection
@pytest.mark.parametrize(
    ("slots", "vocab", "n", "steps", "mode"),
    [
        (4, 40, 7, 40, "raw"),
        (1, 300, 24, 30, "processed"),
        pytest.param(4, 9000, 4, 4, "raw", marks=pytest.mark.barriers),
        pytest.param(8, 200, 3, 150, "raw", marks=pytest.mark.heavy),
        pytest.param(5, 151_936, 5, 25, "raw", marks=pytest.mark.heavy),
    ],
)
def test_verify_of_a_small_batch(device, slots, vocab, n, steps, mode):
    """A GPU samples all its rows at once, and must then penalise the drafts before each."""
    traffic = Traffic(device, slots, vocab, 200, seed=n, mode=mode)
    usual = dict(top_n_sigma=0, xtc_probability=0, filter_order=None, dry_multiplier=0)
    usual |= dict(temperature=0.7, repetition_penalty=1.05, presence_penalty=0.2)
    usual |= dict(allowed_token_ids=None, max_tokens=None, no_repeat_ngram_size=0)
    for i in range(len(traffic.catalog) * 3 // 4):
        own = dict(top_k=[1, 2, 50, 100, 0][i % 5], frequency_penalty=[0.3, 0.01, -0.1, 0][i % 4])
        traffic.catalog[i] = dataclasses.replace(traffic.catalog[i], **usual, **own)
    traffic.oracle = ComposedSampler(slots, vocab, 200, traffic.catalog, traffic.options)

    def close_calls():
        rows = traffic.rng.normal(size=(16, vocab))
        rows[:, traffic.common[:3]] += 9
        rows[::2, traffic.common[0]] += 3
        return rows.astype(np.float32).astype(FLOATS[n % 3 - 1])

    traffic.speculate(steps, close_calls, n)
    assert traffic.accepted > slots * steps / 10
