"""score_tokens, against float64 and against the other ops."""

import ngramops
import numpy as np
import pytest
from devices import CPU, FLOATS
from guards import Guarded, assert_same, assert_same_bits
from sampling.rows import NAMES, logit_rows

every_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.__name__)


def score(device, logits, tokens, shift=0, **options):
    rows = Guarded.holding(device, logits, shift).view
    return ngramops.Scores(*device.run(ngramops.score_tokens, rows, tokens, **options))


@np.errstate(all="ignore")
def expected_scores(row, tokens, top, temperature):
    row = row.astype(np.float64)
    if not row.max() > -np.inf:
        return np.nan, 0, np.nan, -1, row.max()
    gaps = np.where(row == row.max(), 0, row - row.max()) / (temperature or 1)
    log_probs = gaps - np.log(np.exp(gaps).sum())
    order = np.argsort(-row, kind="stable")
    best = np.pad(order[:top][row[order[:top]] > -np.inf], (0, top), constant_values=-1)[:top]
    return (
        np.where(tokens < 0, np.nan, log_probs[tokens]).astype(np.float32),
        np.where(tokens < 0, 0, np.argsort(order)[tokens] + 1),
        -np.nansum(np.exp(log_probs) * log_probs),
        best,
        np.where(best < 0, -np.inf, log_probs[best]).astype(np.float32),
    )


@pytest.mark.selection
@every_float
@pytest.mark.parametrize(
    ("vocab", "top", "shift"),
    [
        (1, 2, 0),
        (37, 1, 1),
        (700, 256, 0),
        pytest.param(9001, 5, 3, marks=pytest.mark.barriers),
        pytest.param(151_936, 20, 0, marks=pytest.mark.heavy),
    ],
)
def test_every_kind_of_row_matches_float64(device, rng, dtype, vocab, top, shift):
    logits = logit_rows(vocab, dtype)
    tokens = rng.integers(vocab, size=(len(logits), 5))
    tokens[:, 0], tokens[:, 1] = logits.astype(np.float32).argmax(1), -1
    for temperature in (np.ones(len(logits)), rng.choice([0, 0.7, 0.01, 30], len(logits))):
        options = dict(top=top, temperature=temperature.astype(np.float32))
        got = score(device, logits, tokens, shift, **options)
        for b, name in enumerate(NAMES):
            wanted = expected_scores(logits[b], tokens[b], top, float(options["temperature"][b]))
            for field, value, limit in zip(got, wanted, (1e-4, 0, 1e-3, 0, 1e-4), strict=True):
                np.testing.assert_allclose(field[b], value, limit and 1e-6, limit, err_msg=name)
        assert not (got.log_probs > 0).any() and not (got.entropy < 0).any()
        for ours, on_cpu in zip(got, score(CPU, logits, tokens, **options), strict=True):
            assert_same_bits(ours, on_cpu)


@every_float
@pytest.mark.parametrize("temperature", [1, 0.6])
def test_log_probs_have_the_bits_of_sample_with_log_probs(device, dtype, temperature):
    logits = np.tile(logit_rows(5003, dtype), (7, 1))
    draw = dict(temperature=temperature, seed=1, offset=0)
    tokens, raw, kept = device.run(ngramops.sample_with_log_probs, logits, **draw)
    assert_same(score(device, logits, tokens).log_probs, raw)
    assert_same(score(device, logits, tokens, temperature=temperature).log_probs, kept)


@pytest.mark.heavy
def test_a_batch_of_100_000(device, rng):
    logits = np.tile(rng.normal(size=(100, 40)).astype(np.float16), (1000, 1))
    tokens = np.arange(len(logits)) % 20
    for field in score(device, logits, tokens, top=2):
        assert_same(field[-100:], field[:100])


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (IndexError, r"tokens\[1\] must be at most 3", dict(tokens=np.array([0, 4]))),
        (ValueError, r"temperature\[1\]", dict(temperature=np.float32([1, np.nan]))),
        (ValueError, r"temperature\[1\]", dict(temperature=np.float32([1, -1]))),
        (ValueError, "top must be between 0 and 256", dict(top=257)),
        (ValueError, ".*at most 1024", dict(tokens=np.zeros((2, 1025), np.int32))),
    ],
)
def test_a_bad_value_is_refused(device, error, message, change):
    got, arguments = None, dict(tokens=np.array([0, 1])) | change
    with pytest.raises(error, match=f"score_tokens: {message}"):
        got = score(device, np.zeros((2, 4), np.float32), **arguments)
        ngramops.raise_pending_errors()
    if got is not None:
        assert (got.ranks.tolist(), np.isnan(got.entropy).tolist()) == ([1, 0], [False, True])
