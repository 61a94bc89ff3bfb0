"""Stop strings, banned strings, DRY, XTC and the thinking budget, on small known cases."""

import pickle

import numpy as np
import pytest
from ngramops import Finished, Sampler, SamplingParams, StringSet, Vocabulary
from serving.helpers import Server

PIECES = [b"a", b"\xc3", b"\xa9", b"\n\n", b"))", b"ab", b"", b"b"]
VOCABULARY = Vocabulary(PIECES)
FALLING = [7, 6, 5, 4, 3, 2, 1, 0]


def text_server(device, **options):
    return Server(device, vocabulary=VOCABULARY, **options)


def say(server, tokens):
    """Each step's finished, stops and excess."""
    steps = [server.step([99 * (np.arange(8) == token)]) for token in tokens]
    return [(int(s.finished[0]), int(s.stops[0]), int(s.excess[0])) for s in steps]


GOES_ON, STOP = 0, Finished.STOP


@pytest.mark.parametrize(
    ("stop", "tokens", "wanted"),
    [
        ("é", [0, 1, 2], [(GOES_ON, -1, 0), (GOES_ON, -1, 1), (STOP, 0, 2)]),
        ("\n", [3], [(STOP, 0, 2)]),
        (["x", ")"], [4, 0], [(STOP, 1, 2), (STOP, 1, 2)]),
        (".*", [5], [(GOES_ON, -1, 0)]),
        (["ba", "aba"], [5, 6, 5], [(GOES_ON, -1, 2), (GOES_ON, -1, 2), (STOP, 1, 4)]),
    ],
)
def test_a_stop_string_is_found_in_any_spelling(device, stop, tokens, wanted):
    server = text_server(device)
    server.add(0, [1], stop=stop)
    assert say(server, tokens) == wanted


def test_stops_ignore_the_prompt_wait_for_min_tokens_and_release_the_end(device):
    server = text_server(device)
    server.add(0, [0], stop="ab", min_tokens=2, max_tokens=4)
    assert say(server, [7, 5, 0, 0]) == [
        (0, -1, 0),
        (0, -1, 0),
        (0, -1, 1),
        (Finished.LENGTH, -1, 0),
    ]


@pytest.mark.barriers
@pytest.mark.parametrize("before", [0, 20])
def test_a_stop_in_given_tokens_takes_back_the_later_ones(device, before):
    server, tokens = text_server(device), [4] * before + [0, 7, 3, 3]
    server.add(0, [1], tokens, stop="ab")
    server.add(1, [1], stop="ab")
    server.append([tokens], [1])
    assert server.sampler.tokens[:2].tolist() == [[1, *tokens[:-2]] + [-1] * (29 - before)] * 2
    step = server.step([FALLING] * 2)
    assert (step.finished.tolist(), step.excess.tolist()) == ([STOP] * 2, [2, 2])


@pytest.mark.parametrize("prepare", [list, lambda strings: StringSet(Vocabulary(PIECES), strings)])
def test_a_banned_string_never_appears(device, prepare):
    server = text_server(device)
    server.add(0, [0], temperature=0, banned_strings=prepare(["aa", "aé"]))
    assert server.draw([7, 6, 8, 0, 0, 0, 0, 0], 0, 1) == [2]
    assert server.draw(FALLING, 0, 2) + server.draw([7, 6, 8, 0, 0, 0, 0, 0], 0, 1) == [0, 1, 0]


def test_requests_share_their_banned_strings(device, rng):
    server = text_server(device, slots=6, pool_bytes=6000)
    lists = [["aa", "b" * size] for size in (1, 20, 30)]
    pool, held = server.sampler.pool_free, {}
    for _ in range(150):
        slot, source, kind = rng.integers([6, 6, 4]).tolist()
        if kind == 3:
            server.sampler.remove(slot)
            held.pop(slot, None)
        elif source in held and source != slot:
            server.sampler.fork(source, slot)
            held[slot] = held[source]
        else:
            server.add(slot, [], [0], temperature=0, banned_strings=lists[kind])
            held[slot] = kind
        if held:
            slot = rng.choice(list(held))
            assert server.draw([9, 0, 0, 0, 0, 8, 1, 7], slot, 1) == [7 if held[slot] else 6]
            server.add(slot, [], [0], temperature=0, banned_strings=lists[held[slot]])
    for slot in range(6):
        server.add(slot, banned_strings=lists[2])
    once = pool - server.sampler.pool_free
    for slot in range(1, 6):
        server.sampler.remove(slot)
    assert once / 2 < pool - server.sampler.pool_free < once
    server.sampler.remove(0)
    assert server.sampler.pool_free == pool


def test_dry_lowers_the_token_that_extends_a_repeat(device):
    server = text_server(device, logprobs_mode="processed", max_logprobs=8)
    for slot, breakers in enumerate([(), ["\n"]]):
        server.add(
            slot, [1, 2, 3, 4, 1, 2, 3], dry_multiplier=0.8, dry_breakers=breakers, logprobs=8
        )
    step = server.step(np.zeros((2, 8), np.float32))
    assert step.top_tokens[:, -1].tolist() == [4, 7]
    np.testing.assert_allclose(np.ptp(step.top_log_probs, axis=1), [1.4, 0], atol=1e-6)


def test_dry_on_equal_tokens_leaves_a_finite_logit(device):
    server = text_server(device, slots=1, max_len=100_010)
    server.add(0, [0] * 100_000, dry_multiplier=0.8, allowed_token_ids=[0])
    assert server.draw(FALLING, 0, 2) == [0, 0]


def test_xtc_drops_the_likeliest_tokens_that_often(device):
    server = Server(device, 2000, 4)
    for slot in range(2000):
        server.add(slot, seed=slot, xtc_probability=0.25, xtc_threshold=0.15)
    step = server.step(np.log(np.float32([[0.5, 0.2, 0.2, 0.1]])), logits_rows=[0] * 2000)
    wanted = 0.75 * np.array([0.5, 0.2, 0.2, 0.1]) + 0.25 * np.array([0, 0, 2, 1]) / 3
    np.testing.assert_allclose(np.bincount(step.tokens) / 2000, wanted, atol=0.035)


def test_the_thinking_budget_forces_the_end_over_all_but_a_bitmask(device):
    server = Server(device, reasoning=([5, 6], [3, 4]))
    settings = dict(temperature=0, thinking_token_budget=3, logit_bias={3: -np.inf})
    server.add(0, [5, 6, 1], **settings)
    assert server.draw(FALLING, 0, 9) == [0, 0, 3, 4, 0, 0, 0, 0, 0]
    server.add(0, [5, 6, 3, 4, 1, 1, 1], **settings)
    assert server.draw(FALLING, 0, 1) == [0]
    server.add(0, [5, 6, 1, 1, 1], **settings)
    assert server.step([FALLING], bitmask=[[0b110]]).tokens.tolist() == [1]
    assert server.step([FALLING], bitmask=[[0b1110]]).tokens.tolist() == [3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(stop=""), r"stop\[0\] must have 1 to"),
        (dict(stop=["a", 5]), r"stop\[1\] must be str or bytes"),
        (dict(stop={"a": 1}), "stop must be a string or a list"),
        (dict(stop="\ud800"), "cannot be UTF-8"),
        (dict(stop=["a" * 16_000] * 70), r"at most 2\^20 bytes"),
        (dict(banned_strings=["a" * 16_385]), r"banned_strings\[0\] must have 1 to 16384"),
        (dict(banned_strings=StringSet(VOCABULARY, ["a"], groups=[1])), "without groups"),
        (dict(dry_breakers=[""]), r"dry_breakers\[0\]"),
        (dict(dry_base=0.5), "dry_base must"),
        (dict(dry_multiplier=-1), "dry_multiplier must"),
        (dict(dry_allowed_length=0), "dry_allowed_length must"),
        (dict(dry_window=-1), "dry_window must"),
        (dict(xtc_probability=2), "xtc_probability must"),
        (dict(xtc_threshold=np.nan), "xtc_threshold must"),
        (dict(top_n_sigma=np.nan), "top_n_sigma must"),
        (dict(thinking_token_budget=-1), "thinking_token_budget must"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=f"^SamplingParams: .*{message}"):
        SamplingParams(**settings)


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({}, dict(stop="a"), "stop needs a sampler that was given a vocabulary"),
        ({}, dict(banned_strings="a"), "banned_strings needs a sampler"),
        ({}, dict(dry_multiplier=1, dry_breakers=()), "dry_multiplier needs a sampler"),
        ({}, dict(thinking_token_budget=0), "reasoning sequences"),
        (
            dict(vocabulary=VOCABULARY),
            dict(banned_strings=StringSet(Vocabulary(PIECES[::-1]), ["a"])),
            "another vocabulary",
        ),
        (dict(vocabulary=PIECES), {}, "vocabulary must be a Vocabulary"),
        (dict(reasoning=[1, 2, 3]), {}, "reasoning must be a pair"),
        (dict(reasoning=([], [1])), {}, "length of a reasoning sequence"),
        (dict(reasoning=([1], [8])), {}, "reasoning must hold token ids"),
        (dict(reasoning=([1], [2, 1])), {}, "must not contain its start"),
    ],
)
def test_what_a_sampler_lacks_is_named(options, settings, message):
    with pytest.raises((ValueError, TypeError), match=f"^Sampler.*: .*{message}"):
        Sampler(1, 8, 4, like=np.zeros(1), **options).add(0, [], SamplingParams(**settings))


def test_settings_with_a_string_set_can_be_pickled(device):
    params = SamplingParams(temperature=0, banned_strings=StringSet(VOCABULARY, ["a"]), stop="é")
    server = text_server(device)
    server.sampler.add(0, [], pickle.loads(pickle.dumps(params)))
    assert server.draw(FALLING, 0, 1) == [1]
