"""The history ops against brute force, at awkward sizes and at their worst cases."""

import ngramops
import numpy as np
import pytest
import torch
from devices import FLOATS
from guards import assert_same_bits
from masking.cases import EDITS, OPS, TRIE_OPS, Case, random_case, random_logits

heavy = pytest.mark.heavy


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("seed", range(9))
@pytest.mark.barriers
def test_random_calls(device, op, seed):
    case = random_case(np.random.default_rng(seed), op, batch=48, dtype=FLOATS[seed % 3])
    result = case.check(device)[0]
    assert (result != (case.logits if op in EDITS else -1)).any(), "the case does nothing"


@pytest.mark.parametrize("op", EDITS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "vocab", [1, 31, 64, 1025, 50257, pytest.param(300_000, marks=heavy)], ids=str
)
def test_vocabularies_and_alignments(device, rng, op, dtype, vocab):
    for shift, gap in (0, 0), (1, 0), (3, 5):
        random_case(rng, op, batch=5, vocab=vocab, dtype=dtype).check(device, shift, gap)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("batch", "length"),
    [
        (0, 5),
        (4, 0),
        (9, 1),
        (1025, 9),
        (9, 1025),
        (3, 20_000),
        pytest.param(3, 2**17, marks=heavy),
    ],
)
def test_batches_and_lengths(device, rng, op, batch, length):
    random_case(rng, op, batch=batch, length=length).check(device)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("length", [40, 9000])
@pytest.mark.barriers
def test_histories_padded_on_the_right(device, rng, op, length):
    case = random_case(rng, op, length=length)
    del case.options["ends"]
    case.options["starts"] //= length // 4
    sizes = rng.choice([0, 1, 2, 3, 4, length // 2, length - 1, length], len(case.history))
    case.history[np.arange(length) >= sizes[:, None]] = -100
    case.check(device)


@pytest.mark.parametrize("op", OPS)
def test_numbers_defaults_and_new_outputs(device, rng, op):
    case = random_case(rng, op, length=2 if op == "allow_phrases" else 40)
    case.logits = case.logits[: len(case.history)]
    for name in {"rows", "starts", "ends", "groups", "window"} & case.options.keys():
        del case.options[name]
    for name, value in case.options.items():
        if isinstance(value, np.ndarray) and name != "exempt":
            case.options[name] = value.max().item()
    logits = {"logits": case.logits} if op in EDITS else {}
    actual = device.run(getattr(ngramops, op), **logits, **case.arguments(device))
    assert_same_bits(
        np.array(actual if op == "find_phrases" else [actual]), np.array(case.expected())
    )


@pytest.mark.parametrize("op", ["ban_repeats", "apply_penalties"])
@pytest.mark.parametrize(
    ("batch", "vocab", "length"),
    [
        (2, 20_001, 4000),
        (2, 50257, 12_000),
        pytest.param(2, 300_000, 2**17, marks=heavy),
        pytest.param(300, 40_000, 12_000, marks=heavy),
    ],
)
@pytest.mark.barriers
def test_many_distinct_tokens(device, rng, op, batch, vocab, length):
    options = {
        "ban_repeats": {"n": 1, "exempt": rng.integers(0, vocab, 3000)},
        "apply_penalties": {"repetition": 1.3, "frequency": 0.1, "output_starts": length // 3},
    }
    history = rng.integers(0, vocab + 9, (batch, length), np.int32)
    Case(op, history, options[op], random_logits(rng, batch, vocab, FLOATS[2])).check(device)


@heavy
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("ban_repeats", {"n": 40}),
        ("apply_penalties", {"repetition": 2.0, "frequency": 0.5, "presence": 0.25}),
        ("propose_draft", {"count": 8, "max_n": 40}),
        ("propose_draft", {"count": 2000, "max_n": 40, "latest": False}),
        ("find_phrases", {}),
        ("ban_phrases", {}),
    ],
)
def test_a_history_of_equal_tokens(device, rng, op, options):
    history = np.full((2, 2**17), 3, np.int32)
    history[1, -60] = 4
    phrases = {"phrases": [[3] * 39 + [4]]}
    Case(op, history, options, random_logits(rng, 2, 1025), phrases).check(device)


@pytest.mark.parametrize("op", TRIE_OPS)
@pytest.mark.parametrize(
    ("children", "vocab"),
    [(300, 1025), (9000, 20_001), pytest.param(100_000, 300_000, marks=heavy)],
)
@pytest.mark.barriers
def test_nodes_with_many_children(device, rng, op, children, vocab):
    """Three suffixes of one history lead to overlapping sets of tokens."""
    shares = [([1, 2], children), ([2], children // 3), ([], children // 9)]
    phrases = [[*p, t] for p, n in shares for t in rng.choice(vocab + 50, n, False).tolist()]
    trie = {"phrases": phrases, "values": rng.standard_normal(len(phrases)).tolist()}
    history = np.array([[1, 2, phrases[children // 2][2]]])
    options = {"rows": np.zeros(2, int), "ends": np.array([2, 3])}
    options |= {"end_token": 0} if op == "allow_phrases" else {}
    case = Case(op, history, options, random_logits(rng, 2, vocab), trie)
    case.check(device)
    if op == "mask_continuations":
        case.options["reverse"] = True
        case.check(device)


@pytest.mark.parametrize("op", TRIE_OPS)
@pytest.mark.barriers
def test_hundreds_of_suffixes_match_at_once(device, rng, op):
    phrases = [[1] * n + [n % 29] for n in range(600)]
    trie = {"phrases": phrases, "values": (10 ** rng.uniform(-4, 4, 600)).tolist()}
    options = {"ends": np.array([127, 257, 599, 700])}
    options |= {"allow_phrases": {"end_token": 30}, "find_phrases": {"since": 500}}.get(op, {})
    Case(op, np.ones((4, 700), int), options, random_logits(rng, 4, 33), trie).check(device)


@pytest.mark.parametrize("op", TRIE_OPS)
@pytest.mark.parametrize("phrases", [[], [[], [-1, 4]]], ids=["none", "empty"])
def test_an_empty_trie(device, rng, op, phrases):
    case = random_case(rng, op)
    case.phrases = {"phrases": phrases, "values": [1.0] * len(phrases)}
    case.check(device)


@pytest.mark.parametrize("op", OPS)
def test_wide_tokens_are_not_truncated(device, rng, op):
    case = random_case(rng, op)
    case.history = case.history + 2**32 * rng.choice([0, 0, 0, 1, -1], case.history.shape)
    case.check(device)


@pytest.mark.parametrize(
    "op", ["mask_continuations", "ban_phrases", "allow_phrases", "ban_repeats"]
)
def test_bans_overwrite_nan_and_leave_the_rest(device, rng, op):
    case = random_case(rng, op)
    case.logits[:, ::2] = np.nan
    case.check(device)


@heavy
@pytest.mark.parametrize("op", EDITS)
def test_a_row_stride_of_2_to_the_30(device, rng, op):
    case = random_case(rng, op, batch=3, dtype=np.float16)
    case.history, case.phrases = np.ones((3, 1), int), {"phrases": [[1, 2]], "values": [3]}
    case.options = {
        "allow_phrases": {"end_token": 0},
        "ban_repeats": {"n": 1},
        "apply_penalties": {"presence": 1},
    }.get(op, {})
    logits = torch.empty_strided((3, 33), (2**30, 1), dtype=torch.float16, device=device.name)
    logits.copy_(device.put(case.logits))
    getattr(ngramops, op)(logits, **case.arguments(device), out=logits)
    assert_same_bits(device.get(logits), case.expected()[0])
