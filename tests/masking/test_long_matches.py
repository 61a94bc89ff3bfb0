"""Matches of more than 64 tokens take their own algorithms, which skip by the history's periods."""

import numpy as np
import pytest
from masking.cases import Case, random_logits

VOCAB, LENGTH, BATCH = 5, 700, 24


def fibonacci_word(length):
    """It has repeats of every scale, and no period."""
    short, long = [0], [0, 1]
    while len(long) < length:
        short, long = long, long + short
    return long[:length]


def repetitive(rng):
    """A short pattern, a pattern of patterns or a Fibonacci word, with a few flaws."""
    unit = rng.integers(0, 3, rng.integers(1, 8))
    nested = np.append(np.tile(unit, rng.integers(1, 30)), rng.integers(0, 3))
    word = fibonacci_word(2 * LENGTH)[rng.integers(LENGTH) :]
    tokens = np.resize([unit, nested, word][rng.integers(3)], LENGTH)
    flaws = rng.integers(0, LENGTH, rng.integers(0, 4))
    tokens[flaws] = rng.integers(-1, VOCAB, len(flaws))
    return tokens


def histories(seed):
    rng = np.random.default_rng(seed)
    history = np.stack([repetitive(rng) for _ in range(BATCH)]).astype(["i4", "i8"][seed % 2])
    ranges = {"starts": rng.integers(0, 50, BATCH), "ends": rng.integers(200, LENGTH + 1, BATCH)}
    return rng, history, ranges


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.barriers
def test_long_n_grams(device, seed):
    rng, history, options = histories(seed)
    options |= {"n": rng.integers(60, 200, BATCH), "window": rng.choice([0, 0, 333], BATCH)}
    [banned] = Case("ban_repeats", history, options, np.zeros((BATCH, VOCAB), "f4")).check(device)
    assert 0 < np.isinf(banned).any(1).sum() < BATCH


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.barriers
def test_drafts_from_long_suffixes(device, seed):
    _, history, options = histories(seed)
    options |= {"count": LENGTH, "max_n": [65, 90, 150][seed // 2], "min_n": 1 + 8 * seed}
    for latest in False, True:
        [drafts] = Case("propose_draft", history, options | {"latest": latest}).check(device)
        assert (drafts[:, 0] >= 0).any()


@pytest.mark.parametrize(
    "op", ["mask_continuations", "ban_phrases", "bias_phrases", "find_phrases"]
)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.barriers
def test_long_phrases(device, op, seed):
    rng, history, options = histories(seed)
    phrases = []
    for row, end in zip(history, options["ends"], strict=True):
        for last in end, end, rng.integers(200, end + 1), end + 20:
            stem = row[last - rng.integers(40, 200) : last].clip(0).tolist()
            phrases.append([*stem, int(rng.integers(VOCAB))])
    groups = np.arange(len(phrases)) // 4 % 2
    trie = {"phrases": phrases, "values": rng.normal(size=len(phrases)), "groups": groups}
    options["groups"] = np.arange(BATCH) % 2
    if op == "find_phrases":
        options["since"] = rng.integers(0, LENGTH // 2, BATCH)
    logits = random_logits(rng, BATCH, VOCAB)
    result = Case(op, history, options, logits, trie).check(device)[0]
    assert (result != (-1 if op == "find_phrases" else logits)).any()
