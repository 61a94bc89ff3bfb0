"""Both prepared objects survive pickling. The stored files must always open: never rewrite them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from guards import assert_same_bits
from masking.cases import random_logits
from ngramops import NgramHash, TokenTrie, bias_phrases, find_phrases, ngram_ids
from reference import hashing, masks

STORED = Path(__file__).parents[1] / "data" / "pickles_v1"
HASHES = {
    "hash_add": hashing.longcat(50, 997, 4, 2, eos_token=2, ignore_tokens=(0,)),
    "hash_xor": hashing.Hash(
        orders=[1, 3],
        multipliers=[[2**64 - 1], [3, 2**63 + 5, 7]],
        moduli=[101, 103],
        combine="xor",
        offsets=[500, 0],
        token_map=[4, 4, 9, 1, 0, 2**31 - 1],
        pad=6,
        eos_tokens=(1, 3),
        ignore_tokens=(2,),
    ),
}
TRIES = {
    "trie_plain": {"phrases": [[], [1, 2], [0, 0, 1], [1, 2], [1, 2, 0]]},
    "trie_grouped": {
        "phrases": [[1, 2], [2, -1, 1], [], [1, 2], [1, 2], [0, 1, 2]],
        "values": [0.5, -1.25, 9, 3, 0.1, 7],
        "groups": [0, 4, 0, 4, 0, 0],
    },
}


@pytest.fixture(params=["fresh", "stored"])
def reopened(request):
    def reopen(name, built):
        stored = request.param == "stored"
        return pickle.loads(
            (STORED / f"{name}.pkl").read_bytes() if stored else pickle.dumps(built)
        )

    return reopen


@pytest.mark.parametrize("name", HASHES)
def test_hashes(device, rng, reopened, name):
    hash = reopened(name, NgramHash(**vars(HASHES[name])))
    tokens = rng.integers(0, 8, (2, 300))
    assert_same_bits(device.run(ngram_ids, hash, tokens), hashing.ngram_ids(HASHES[name], tokens))


@pytest.mark.parametrize("name", TRIES)
def test_tries(device, rng, reopened, name):
    trie, oracle = reopened(name, TokenTrie(**TRIES[name])), masks.Phrases(**TRIES[name])
    history, groups = rng.integers(0, 3, (200, 4)), rng.choice([0, 4], 200)
    found = device.run(find_phrases, trie, history, groups=groups, since=3)
    np.testing.assert_equal(found, masks.find_phrases(oracle, history, groups=groups, since=3))
    logits = random_logits(rng, 200, 3)
    if "values" in TRIES[name]:
        biased = device.run(bias_phrases, logits, trie, history, groups=groups)
        assert_same_bits(biased, masks.bias_phrases(logits, oracle, history, groups=groups))
    else:
        with pytest.raises(ValueError, match="must have values"):
            device.run(bias_phrases, logits, trie, history)


@pytest.mark.parametrize("built", [TokenTrie([[1]]), NgramHash([1], [[1]], [5])], ids=repr)
def test_a_later_format_asks_for_an_upgrade(built):
    blank = object.__new__(type(built))
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        blank.__setstate__(built.__getstate__() | {"version": 99})
