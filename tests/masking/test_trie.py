import pickle

import numpy as np
import pytest
import torch
from devices import needs_gpu
from ngramops import TokenTrie, allow_phrases, ban_phrases, bias_phrases, find_phrases

PADDED = [[1, 2, -1, 7], [-1, 5, 5, 5], [3, 4, 5, 6], [1, 2, -1, -9]]


@pytest.mark.parametrize(
    "given",
    [
        list,
        lambda rows: (iter(row) for row in rows),
        lambda rows: [np.array(row) for row in rows],
        lambda rows: np.array(rows, np.int16, order="F"),
        torch.tensor,
    ],
    ids=["lists", "iterators", "arrays", "numpy", "torch"],
)
def test_padding_and_duplicates(device, given):
    trie = TokenTrie(given(PADDED), values=[10, 20, 30, 40])
    assert trie.num_phrases == 2
    history = np.array([[0, 1, 2, 7], [3, 4, 5, 6], [5, 5, 5, 1]])
    assert np.array(device.run(find_phrases, trie, history)).tolist() == [[3, 4, -1], [0, 2, -1]]
    biased = device.run(bias_phrases, np.zeros((3, 3), np.float32), trie, history)
    assert biased.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 40]]


def test_the_largest_token_and_group(device):
    top = 2**31 - 1
    trie = TokenTrie([[top, top], [top, top]], groups=[0, top])
    groups = np.array([0, top, top - 1, 2**32])
    _, phrases = device.run(find_phrases, trie, np.full((4, 2), top), groups=groups)
    assert phrases.tolist() == [0, 1, -1, -1]


@pytest.mark.heavy
def test_a_catalogue(device, rng):
    items = rng.integers(0, 256, (300_000, 8), np.int32)
    trie = TokenTrie(items)
    assert trie.num_phrases == len(items)
    assert trie.nbytes <= 24 * trie.num_nodes
    _, found = device.run(find_phrases, trie, items)
    np.testing.assert_array_equal(found, np.arange(len(items)))
    logits = np.zeros((9, 257), np.float32)
    logits = device.run(allow_phrases, logits, trie, items, ends=np.arange(9), end_token=256)
    for depth, row in enumerate(logits):
        alike = items[(items[:, :depth] == items[depth, :depth]).all(axis=1)]
        expected = set(alike[:, depth]) if depth < 8 else {256}
        assert set(np.flatnonzero(row == 0)) == expected


@pytest.mark.heavy
def test_a_phrase_of_a_million_tokens(device, rng):
    phrase = rng.integers(1, 1000, (1, 1_000_000), np.int32)
    phrase[0, 0] = 0
    trie = pickle.loads(pickle.dumps(TokenTrie(phrase)))
    assert np.ravel(device.run(find_phrases, trie, phrase)).tolist() == [1_000_000, 0]
    logits = device.run(ban_phrases, np.zeros((1, 1000), np.float32), trie, phrase[:, :-1])
    assert np.flatnonzero(logits).tolist() == [phrase[0, -1]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"phrases": [[1], [2, -2]]}, ValueError, r"phrases\[1\]\[1\].*got -2"),
        ({"phrases": [[2**31]]}, ValueError, "got 2147483648"),
        ({"phrases": [[1, 2**70]]}, ValueError, f"got {2**70}"),
        ({"phrases": np.array([[2**32 + 1]])}, ValueError, "got 4294967297"),
        ({"phrases": [[1.5]]}, TypeError, "integers"),
        ({"phrases": ["word"]}, TypeError, r"phrases\[0\].*str"),
        ({"phrases": [1, 2]}, TypeError, r"phrases\[0\].*int"),
        ({"phrases": None}, TypeError, "phrases.*NoneType"),
        ({"phrases": np.ones(3, int)}, ValueError, "2-D"),
        ({"values": [1.0]}, ValueError, "values.*2 phrases, got 1"),
        ({"values": ["a", "b"]}, TypeError, "values"),
        ({"values": 1.0}, TypeError, "values"),
        ({"groups": [0, 0, 0]}, ValueError, "groups.*2 phrases, got 3"),
        ({"groups": [0, -1]}, ValueError, r"groups\[1\].*got -1"),
        ({"groups": [0, 0.5]}, TypeError, "groups"),
        ({"groups": 3}, TypeError, "groups"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"TokenTrie: .*{message}"):
        TokenTrie(**{"phrases": [[1], [2]]} | arguments)


@pytest.mark.cuda
@needs_gpu
def test_phrases_must_be_on_the_host():
    with pytest.raises(ValueError, match="phrases must be on the CPU"):
        TokenTrie(torch.ones((2, 2), dtype=torch.int32, device="cuda"))
