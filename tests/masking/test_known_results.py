"""Results worked out by hand, most from inputs that broke other libraries, and Paddle's."""

import ngramops
import numpy as np
import pytest
from guards import assert_same_bits
from ngramops import TokenTrie
from ngramops.compat.paddle import ngram_mask


def banned(device, op, *arguments, batch=1, **options):
    logits = device.run(op, np.zeros((batch, 10), np.float32), *arguments, **options)
    assert np.isin(logits, [0, -np.inf]).all()
    return [np.flatnonzero(row).tolist() for row in logits]


def test_a_phrase_longer_than_the_history(device):
    trie = TokenTrie([[1, 2, 3]])
    assert banned(device, ngramops.ban_phrases, trie, np.array([[2]])) == [[]]
    assert banned(device, ngramops.ban_phrases, trie, np.array([[1, 2]])) == [[3]]


def test_bans_under_drafts(device):
    drafts = {"rows": np.zeros(3, int), "ends": np.array([1, 2, 3]), "batch": 3}
    trie, history = TokenTrie([[7, 8, 9]]), np.array([[7, 8, 5]])
    assert banned(device, ngramops.ban_phrases, trie, history, **drafts) == [[], [9], []]


@pytest.mark.parametrize(
    ("history", "kept"), [([], {1}), ([1, 2], {0, 3}), ([1, 2, 3], {0}), ([1, 9], {0}), ([2], {0})]
)
def test_a_beam_on_and_off_the_trie(device, history, kept):
    trie, history = TokenTrie([[1, 2, 3], [1, 2]]), np.array([history], np.int32)
    [others] = banned(device, ngramops.allow_phrases, trie, history, end_token=0)
    assert set(range(10)) - set(others) == kept


@pytest.mark.parametrize(("since", "match"), [(0, [2, 1]), (1, [2, 1]), (2, [4, 0]), (4, [-1, -1])])
def test_a_stop_inside_an_accepted_block(device, since, match):
    history = device.put(np.array([[5, 6, 7, 9]]))
    found = ngramops.find_phrases(TokenTrie([[9], [5, 6]]), history, since=since)
    assert [found.ends.item(), found.phrases.item()] == match


def test_a_draft_stops_at_the_end_token(device):
    history = np.array([[5, 6, 7, 2, 8, 5, 6]])
    draft = device.run(ngramops.propose_draft, history, count=3, end_token=2)
    assert draft.tolist() == [[7, -1, -1]]


def test_biases_are_summed_shortest_first(device):
    trie = TokenTrie([[2, 1, 0], [1, 0], [0]], values=[1, -(2**30), 2**30])
    logits = np.full((1, 1), 0.5, np.float32)
    assert device.run(ngramops.bias_phrases, logits, trie, np.array([[2, 1]])).item() == 1.5


def test_penalties(device):
    logits, history = np.array([[4, -4, 4, 4]], np.float16), np.array([[2, 0, 0, 1, 0]])
    options = {"repetition": 2, "presence": 0.5, "frequency": 0.25, "output_starts": 2}
    actual = device.run(ngramops.apply_penalties, logits, history, **options)
    assert actual.tolist() == [[1, -8.75, 2, 4]]


@pytest.mark.parametrize(("n", "tokens"), [(0, []), (1, [1, 2, 3]), (2, [2, 3]), (2**32 + 1, [])])
def test_repeat_orders(device, n, tokens):
    history = np.array([[1, 2, 1, 3, 1]])
    assert banned(device, ngramops.ban_repeats, history, n=np.array([n])) == [tokens]


def test_trailing_negatives_are_padding_unless_ends_is_given(device):
    history = np.array([[1, 2, 1, -1, -1]])
    assert banned(device, ngramops.ban_repeats, history, n=2) == [[2]]
    assert banned(device, ngramops.ban_repeats, history, n=2, ends=5) == [[]]


@pytest.mark.parametrize(("reverse", "name"), [(False, "banned"), (True, "reversed")])
def test_paddles_recorded_masks(device, golden, reverse, name):
    case = golden("mask")
    history, logits = device.put(case["history"]), device.put(case["logits"])
    assert_same_bits(device.get(ngram_mask(case["phrases"], history, logits, reverse)), case[name])
    assert_same_bits(device.get(logits), case["logits"])
    trie = TokenTrie(case["phrases"])
    ngramops.mask_continuations(logits, trie, history, reverse=reverse, fill=-10000, out=logits)
    assert_same_bits(device.get(logits), case[name])


def test_paddle_sees_a_changed_stop_list(device):
    stop_list = np.array([[1, 0, -1]])
    history, logits = device.put(np.ones((1, 2000), int)), device.put(np.zeros((1, 3), np.float32))
    assert ngram_mask(stop_list, history, logits, False).tolist() == [[-10000, 0, 0]]
    stop_list[0, 1] = 2
    assert ngram_mask(stop_list, history, logits, False).tolist() == [[0, 0, -10000]]
    with pytest.raises(TypeError, match="stop_list must be an array"):
        ngram_mask([[1, 2]], history, logits, False)
