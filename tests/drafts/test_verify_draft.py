"""verify_draft gives the tokens of `sample`, called once for each row on the path."""

import ngramops
import numpy as np
import pytest
from devices import CPU, FLOATS
from guards import assert_same
from reference.drafts import children, flat_rows, random_trees
from sampling.rows import CHOICES, logit_rows


def by_sample(logits, drafts, parents, offset, **options):
    batch, width = logits.shape[:2]
    tokens, nodes = np.full((2, batch, width), -1, np.int32)
    node = np.zeros(batch, int)
    for depth in range(width):
        drawn = CPU.run(
            ngramops.sample, logits[np.arange(batch), node], offset=offset + depth, **options
        )
        drawn = np.where(node >= 0, drawn, -1)
        tokens[:, depth], nodes[:, depth] = drawn, np.where(drawn >= 0, node, -1)
        node = children(drafts, parents, node, drawn)
    return tokens, (tokens >= 0).sum(1, dtype=np.int32), nodes


@pytest.mark.selection
@pytest.mark.parametrize("form", ["chains", "trees", "flat"])
@pytest.mark.parametrize(
    ("batch", "n", "vocab", "dtype"),
    [
        (40, 0, 5, FLOATS[0]),
        (20, 255, 3, FLOATS[1]),
        (150, 6, 301, FLOATS[0]),
        pytest.param(11, 4, 9001, FLOATS[0], marks=pytest.mark.barriers),  # Rows side by side.
        pytest.param(14, 4, 9001, FLOATS[2], marks=pytest.mark.barriers),
        pytest.param(30, 4, 151_936, FLOATS[2], marks=pytest.mark.heavy),
    ],
)
def test_the_tokens_are_those_of_sample(device, rng, form, batch, n, vocab, dtype):
    kinds, likely = logit_rows(vocab, dtype), rng.integers(vocab, size=2)
    usual = np.tile(kinds[:2], (30, 1))
    usual[:, likely] = usual.max(1, keepdims=True) + rng.integers(3, 12, (60, 2)).astype(dtype)
    logits = np.concatenate([kinds, usual])[rng.integers(len(kinds) + 60, size=(batch, n + 1))]
    drafts, parents = random_trees(rng, batch, n, likely, chains=form == "chains")
    options = {name: rng.choice(values, batch) for name, values in CHOICES.items()}
    options |= dict(seed=7 if form == "flat" else rng.integers(99, size=batch))
    options |= dict(offset=rng.integers(99, size=batch))
    if form == "trees":
        options["top_n_sigma"] = rng.choice(np.float32([0, 1]), batch)
    wanted = by_sample(logits, drafts, parents, **options)
    assert n == 0 or wanted[1].max() > 1
    if form != "chains":
        options["parents"] = parents
    if form == "flat":
        held, options["first_rows"] = flat_rows(drafts)
        logits = logits[held]
    got = device.run(ngramops.verify_draft, logits, drafts, **options)
    for name, ours, theirs in zip(ngramops.Verified._fields, got, wanted, strict=True):
        assert_same(ours, theirs, name)


def certain(*tokens):
    return np.where(np.arange(4) == np.array([tokens])[..., None], np.float32(0), -np.inf)


def verify(device, logits, drafts, **arrays):
    arrays = {name: np.array(value) for name, value in arrays.items()}
    got = device.run(ngramops.verify_draft, logits, np.array(drafts), seed=0, offset=0, **arrays)
    return [each.tolist() for each in got]


def test_the_first_of_two_siblings_is_followed_and_other_rows_do_not_matter(device):
    logits = certain(2, 0, 1, 3)
    logits[0, [1, 3]] = np.nan
    wanted = [[[2, 1, -1, -1]], [2], [[0, 2, -1, -1]]]
    assert verify(device, logits, [[1, 2, 2]], parents=[[0, 0, 0]]) == wanted


def test_a_path_ends_before_a_row_without_a_token_and_padding_has_none(device):
    logits = certain(2, 9)
    assert verify(device, logits, [[2]]) == [[[2, -1]], [1], [[0, -1]]]
    assert verify(device, logits[0], [[2]], first_rows=[-1]) == [[[-1, -1]], [0], [[-1, -1]]]


def test_the_last_rows_of_a_model_s_output_need_no_copy(device):
    logits = device.put(np.concatenate([certain(0, 1, 2), certain(0, 3, 0)]))[:, 1:]
    got = ngramops.verify_draft(logits, device.put(np.array([[1], [3]])), temperature=0)
    assert got.tokens.tolist() == [[1, 2], [3, 0]]


BAD_VALUES = {
    r"drafts\[1\] must be at most 3, got 4": dict(drafts=[[1, 1], [1, 4]]),
    r"parents\[1\] must be at most 1, got 2": dict(parents=[[0, 1], [0, 2]]),
    r"parents\[1\] must be at least 0, got -1": dict(parents=[[0, 1], [-1, 0]]),
    r"first_rows\[1\] must be at most 3, got 4": dict(first_rows=[0, 4]),
}


@pytest.mark.barriers
@pytest.mark.parametrize("message", BAD_VALUES)
def test_a_bad_value_fails_its_request_alone(device, message):
    arguments = dict(drafts=[[1, 1], [1, 1]]) | BAD_VALUES[message]
    logits = np.tile(certain(1, 1, 1), (2, 1, 1))
    logits = logits.reshape(6, 4) if "first_rows" in arguments else logits
    wanted = [[[1, 1, 1], [-1, -1, -1]], [3, 0], [[0, 1, 2], [-1, -1, -1]]]
    with ngramops.check_values(False):
        assert verify(device, logits, **arguments) == wanted
    with pytest.raises(IndexError, match=f"^verify_draft: {message}"):
        assert verify(device, logits, **arguments) == wanted and device is not CPU
        ngramops.raise_pending_errors()


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("at most 255", dict(drafts=np.zeros((1, 256), int))),
        (r"logits must have shape .*n \+ 1=3", dict(drafts=[[1, 1]])),
        ("drafts must have shape", dict(drafts=[1])),
        ("is for chains", dict(drafts=[[1]], parents=[[0]], draft_probs=certain(1))),
        ("vocabulary of draft_probs", dict(drafts=[[1]], draft_probs=certain(1)[..., :3])),
    ],
)
def test_bad_arguments_are_refused(message, arguments):
    with pytest.raises(ValueError, match=f"^verify_draft: .*{message}"):
        verify(CPU, certain(1, 1), **arguments)
