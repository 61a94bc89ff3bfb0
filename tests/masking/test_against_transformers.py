import ngramops
import numpy as np
import pytest
import torch
from guards import assert_same_bits
from ngramops import TokenTrie
from transformers.generation import candidate_generator, logits_process


@pytest.fixture
def history(rng):
    return rng.integers(0, 5, (64, 30))


@pytest.fixture
def phrases(rng):
    return [[3], *(rng.integers(0, 6, size).tolist() for size in rng.integers(2, 5, 80))]


@pytest.fixture
def agrees(device, rng, history):
    logits = rng.standard_normal((len(history), 9), np.float32)

    def check(processor, op, *trie, **options):
        expected = processor(torch.tensor(history), torch.tensor(logits)).numpy()
        assert (expected != logits).any()
        assert_same_bits(device.run(op, logits, *trie, history, **options), expected)

    return check


def test_bad_words(agrees, phrases):
    processor = logits_process.NoBadWordsLogitsProcessor(phrases)
    agrees(processor, ngramops.ban_phrases, TokenTrie(phrases))


def test_sequence_bias(agrees, rng, phrases):
    values = (rng.integers(-64, 64, len(phrases)) / 8).tolist()  # Their sums are exact.
    biases = dict(zip(map(tuple, phrases), values, strict=True))
    processor = logits_process.SequenceBiasLogitsProcessor(biases)
    agrees(processor, ngramops.bias_phrases, TokenTrie(phrases, values=values))


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_no_repeat(agrees, n):
    agrees(logits_process.NoRepeatNGramLogitsProcessor(n), ngramops.ban_repeats, n=n)


@pytest.mark.parametrize("penalty", [0.7, 1.3])
def test_repetition_penalty(agrees, penalty):
    processor = logits_process.RepetitionPenaltyLogitsProcessor(penalty)
    agrees(processor, ngramops.apply_penalties, repetition=penalty)


@pytest.mark.parametrize("max_n", [1, 2, 5])
def test_prompt_lookup(device, history, max_n):
    lookup = candidate_generator.PromptLookupCandidateGenerator(
        torch.tensor([4]), num_output_tokens=6, max_matching_ngram_size=max_n, max_length=99
    )
    options = {"count": 6, "max_n": max_n, "latest": False, "end_token": 4}
    drafts = device.run(ngramops.propose_draft, history, **options)
    for row, draft in zip(history, drafts, strict=True):
        found = lookup.get_candidates(torch.tensor(row[None]), is_first_iteration=True)
        expected = found[0][0, len(row) :].tolist()
        assert draft.tolist() == expected + [-1] * (6 - len(expected))
