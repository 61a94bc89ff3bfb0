"""penalize_repeats, against its definition."""

import ml_dtypes
import ngramops
import numpy as np
import pytest
from devices import FLOATS


def longest_repeats(history, breakers, vocab):
    """For each token, the longest suffix that it has followed."""
    longest = np.zeros(vocab, int)
    usable = [0 <= token < vocab and token not in breakers for token in history]
    for end, token in enumerate(history):
        m = 0
        while m < end and usable[-1 - m] and history[end - 1 - m] == history[-1 - m]:
            m += 1
        if usable[end]:
            longest[token] = max(longest[token], m)
    return longest


def repetitive(rng, tokens, length):
    """It copies earlier runs, which may overlap themselves."""
    history = rng.choice(tokens, 2).tolist()
    while len(history) < length:
        back = rng.integers(1, len(history) + 1)
        for _ in range(rng.choice([1, 3, 10, 80])):
            history.append(history[-back])
        history += rng.choice(tokens, rng.integers(2)).tolist()
    return history[:length]


@pytest.mark.barriers
@pytest.mark.parametrize(("vocab", "length"), [(3, 40), (6, 300), (200_000, 1500)])
@pytest.mark.parametrize("with_breakers", [False, True])
def test_repetitive_histories_follow_the_definition(device, rng, vocab, length, with_breakers):
    batch, tokens = 12_000 // length, [*rng.integers(vocab, size=6), 0, vocab - 1] * 9 + [-1, vocab]
    history = np.array([repetitive(rng, tokens, length) for _ in range(batch)])
    breakers = [vocab - 1, vocab + 7] if with_breakers else []
    allowed, windows = rng.integers(1, 4, batch), rng.choice([0, 0, length // 3], batch)
    logits = device.run(
        ngramops.penalize_repeats,
        np.ones((batch, vocab), np.float32),
        history,
        ends=length,
        multiplier=0.5,
        base=1.03125,
        allowed_length=allowed,
        window=windows,
        breakers=np.array(breakers, np.int64),
    )
    assert (logits != 1).any()
    for b in range(batch):
        m = longest_repeats(history[b, -windows[b] :].tolist(), breakers, vocab) - allowed[b]
        np.testing.assert_allclose(logits[b], 1 - (m >= 0) * 0.5 * 1.03125**m, 1e-6, 1e-6)


def test_a_known_penalty(device):
    history, logits = np.array([[1, 2, 3, 4, 1, 2, 3]]), np.zeros((1, 5), np.float32)
    penalized = device.run(ngramops.penalize_repeats, logits, history, multiplier=0.8)
    np.testing.assert_allclose(penalized, [[0, 0, 0, 0, -1.4]], 1e-6)


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.__name__)
def test_equal_tokens_leave_a_finite_logit_and_a_ban_stays(device, dtype):
    lowest = ml_dtypes.finfo(dtype).min
    logits, history = np.array([[0], [lowest], [-np.inf]], dtype), np.zeros((3, 100_000), np.int32)
    penalized = device.run(ngramops.penalize_repeats, logits, history, multiplier=0.8)
    assert penalized.tolist() == [[lowest], [lowest], [-np.inf]]
