"""Small cases whose results are known without an oracle."""

import dataclasses

import numpy as np
import pytest
import torch
from devices import FLOATS
from ngramops import Finished, Sampler, SamplingParams
from serving.helpers import Server

FLAT = np.zeros(1000, np.float32)


@pytest.mark.barriers
def test_min_tokens_yields_when_only_the_eos_is_allowed(device):
    server = Server(device, eos_token_ids=[2])
    server.add(0, min_tokens=9)
    server.add(1, min_tokens=2, temperature=0)
    logits = [[0, 1, 9, 0, 0, 0, 0, 0]] * 2
    step = server.step(logits, bitmask=[[0b100], [-1]])
    assert (step.tokens.tolist(), step.finished.tolist()) == ([2, 1], [Finished.END, 0])
    assert server.draw(logits[1], 1, 3) == [1, 2, -1]


def test_a_penalty_too_small_for_float16_still_counts(device):
    server = Server(device, vocab=2)
    server.add(0, temperature=0, presence_penalty=0.005)
    assert [server.step(np.float16([[24, 24]])).tokens[0] for _ in range(2)] == [0, 1]


def test_a_neighbours_frequency_penalty_changes_nothing(device, rng):
    logits, texts = rng.normal(size=(3, 8)).astype(np.float32), []
    for penalty in (0, 2):
        server = Server(device)
        server.add(0, [0], seed=1)
        server.add(1, [0, 1, 2, 3] * 4, seed=2, frequency_penalty=penalty)
        server.add(2, [], seed=3)
        texts.append(np.transpose([server.step(logits).tokens for _ in range(12)]).tolist())
    assert [before == after for before, after in zip(*texts, strict=True)] == [True, False, True]


@pytest.mark.parametrize("mode", ["raw", "processed"])
def test_the_top_tokens_come_once_each(device, mode):
    server = Server(device, vocab=4, max_logprobs=4, logprobs_mode=mode)
    server.add(0, temperature=0, logprobs=3)
    server.add(1, temperature=0)
    step = server.step([[9, 8, 7, 6]] * 2)
    first = -np.log(np.exp([0, -1, -2, -3]).sum()) if mode == "raw" else 0
    top = [0, 1, 2] if mode == "raw" else [0, -1, -1]
    assert step.top_tokens.tolist() == [[*top, -1], [-1] * 4]
    assert step.ranks.tolist() == [1, 0]
    np.testing.assert_allclose(step.log_probs, [first, np.nan], atol=1e-4)
    expected = [[first - token if token >= 0 else -np.inf for token in [*top, -1]], [np.nan] * 4]
    np.testing.assert_allclose(step.top_log_probs, expected, atol=1e-4)


@pytest.mark.parametrize("logit", [0, np.inf])
def test_ties_rank_by_token_around_an_edit(device, logit):
    server = Server(device, 8, 9000, logprobs_mode="processed")
    for slot in range(8):
        server.add(slot, [], logit_bias={8999: -1}, logprobs=2, seed=slot)
    step = server.step(np.full((8, 9000), logit, np.float32))
    assert step.tokens.max() > 1000 and (step.ranks == step.tokens + 1).all()
    assert step.top_tokens[:, :2].tolist() == [[0, 1]] * 8


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bias, kept", [(0.01, [4, 5, 6, 7]), (-9, [0, 1, 2])])
@pytest.mark.parametrize("batch, vocab", [(200, 8), (8, 80_000)])
def test_top_p_cuts_among_ties_and_the_edits_beside_them(device, dtype, bias, kept, batch, vocab):
    """The small bias leaves its tokens in the ties' bin, and gives them 50.25% of the weight."""
    tokens = np.arange(8) * (vocab // 8)
    logits = np.full((batch, vocab), -np.inf, dtype)
    logits[:, tokens] = 8
    server = Server(device, batch, vocab)
    for slot in range(batch):
        server.add(slot, top_p=0.502, logit_bias=dict.fromkeys(tokens[4:], bias), seed=slot)
    drawn = [server.step(logits).tokens for _ in range(200 // batch)]
    assert np.unique(drawn).tolist() == tokens[kept].tolist()


def test_processed_scores_are_those_of_the_kept_tokens(device):
    server = Server(device, vocab=4, max_logprobs=3, logprobs_mode="processed")
    server.add(0, top_p=0.7, temperature=0.5, logit_bias={1: -np.inf}, logprobs=3, seed=0)
    step = server.step([np.log([4, 9, 3, 2]) / 2])
    assert step.top_tokens.tolist() == [[0, 2, -1]]
    np.testing.assert_allclose(np.exp(step.top_log_probs), [[4 / 7, 3 / 7, 0]], atol=1e-4)
    assert step.log_probs[0] == step.top_log_probs[0, step.ranks[0] - 1]


def test_forks_differ_from_each_other_and_repeat_in_any_slots(device):
    runs = []
    for slots in ([0, 1, 2], [3, 0, 2]):
        server = Server(device, vocab=1000)
        seeds = [server.add(slots[0], [5, 6], seed=7, repetition_penalty=1.3)]
        seeds += [server.sampler.fork(slots[0], target) for target in slots[1:]]
        for _ in range(8):
            server.step(FLAT[None], slots, logits_rows=[0, 0, 0])
        runs.append((seeds, [tuple(server.history(slot)) for slot in slots]))
    assert runs[0] == runs[1]
    assert [len(set(each)) for each in runs[0]] == [3, 3]
    server.add(1, [5, 6], seed=seeds[2], repetition_penalty=1.3)
    assert server.draw(FLAT, 1, 8) == server.history(2)[2:]


def test_a_fork_with_its_sources_seed_is_its_twin(device):
    server = Server(device, vocab=1000)
    server.add(0, seed=-3)
    assert server.sampler.fork(0, 1, seed=-3) == -3
    assert server.draw(FLAT, 0, 5) == server.draw(FLAT, 1, 5)


def test_the_sign_bit_of_a_mask_is_a_token(device):
    server = Server(device, vocab=34, max_len=64)
    server.add(0, seed=0)
    steps = [server.step([[0] * 34], bitmask=[[-(2**31) + 1]]) for _ in range(40)]
    assert {int(step.tokens[0]) for step in steps} == {0, 31}


@pytest.mark.parametrize("removes", [False, True])
def test_a_reused_slot_keeps_nothing(device, removes):
    server, logits = Server(device), [7, 6, 5, 4, 3, 2, 1, 0]
    free = server.sampler.pool_free
    old = dict(logit_bias={7: 50}, bad_words_ids=[[0], [7, 1]], allowed_token_ids=[1, 2, 7])
    server.add(0, [0, 1, 2] * 5, **old, repetition_penalty=9, no_repeat_ngram_size=2)
    server.draw(logits, 0, 3)
    if removes:
        server.sampler.remove(0)
        assert server.state() == Server(device).state()
    server.add(0, [3], temperature=0)
    assert server.draw(logits, 0, 3) == [0, 0, 0]
    assert server.sampler.tokens[0].tolist() == [3, 0, 0, 0] + [-1] * 28
    assert server.sampler.pool_free == free


def test_each_reason_to_finish(device):
    server = Server(device, slots=7, max_len=4, eos_token_ids=1)
    server.add(0)
    server.add(1, ignore_eos=True)
    server.add(2, stop_token_ids=[1], max_tokens=1)
    server.add(3, [0, 0, 0], ignore_eos=True)
    server.add(4, allowed_token_ids=[0])
    server.add(5)
    logits = np.full((7, 8), -np.inf, np.float32)
    logits[:, 1], logits[5, 3] = 0, np.nan
    step, f = server.step(logits), Finished
    assert step.tokens.tolist() == [1, 1, 1, 1, -1, -1, -1]
    flags = [f.END, 0, f.END | f.STOP | f.LENGTH, f.LENGTH, f.ERROR, f.ERROR, 0]
    assert step.finished.tolist() == server.sampler.finished.tolist() == flags
    assert server.sampler.lengths.tolist() == [1, 1, 1, 4, 0, 0, 0]
    again = server.step(logits)
    assert (again.tokens.tolist(), again.finished.tolist()) == ([-1, 1, *[-1] * 5], flags)


def test_a_ban_wins_over_any_bias_and_hides_a_nan(device):
    server = Server(device, vocab=4)
    server.add(0, logit_bias={0: 3e38, 1: 3e38}, bad_words_ids=[[0]], allowed_token_ids=[0, 3])
    assert server.draw([np.inf, 0, np.nan, -50], 0, 1) == [3]


def test_bad_words_see_only_the_output_and_ngrams_the_prompt_too(device):
    server, logits = Server(device, vocab=4), [0, 1, 3, 2]
    server.add(0, [2], temperature=0, bad_words_ids=[[2, 2]])
    server.add(1, [2, 2], temperature=0, no_repeat_ngram_size=2)
    assert server.draw(logits, 0, 4) == [2, 3, 2, 3]
    assert server.draw(logits, 1, 4) == [3, 2, 1, 2]


@pytest.mark.parametrize("kept", [0, 1, 11, 19])
def test_a_preempted_request_goes_on_as_if_it_had_never_stopped(device, rng, kept):
    logits = rng.normal(size=8)
    params = SamplingParams(
        frequency_penalty=0.4, bad_words_ids=[[1, 2]], no_repeat_ngram_size=3, max_tokens=20
    )
    server = Server(device)
    seed = server.sampler.add(0, [1, 2, 3], params)
    text = server.draw(logits, 0, 20)
    params, own = dataclasses.replace(params, seed=seed), server.sampler.tokens[0]
    server.sampler.add(3, [1, 2, 3], params, output=text[:kept])
    server.sampler.add(0, own[:3], params, output=own[3 : 3 + kept])
    for slot in (3, 0):
        assert server.draw(logits, slot, 21 - kept) == [*text[kept:], -1]


def test_append_stops_at_the_token_that_finishes(device):
    server = Server(device, eos_token_ids=[7])
    server.add(0, [1])
    server.add(2, max_tokens=2)
    server.append([[2, -1, 7, 3], [4, 4, 4, 4], [-1, 5, 6, 3], [1, 1, 1, 1]], [0, 1, 2, -1])
    assert [server.history(slot) for slot in range(4)] == [[1, 2, 7], [], [5, 6], []]
    assert server.sampler.finished.tolist() == [Finished.END, 0, Finished.LENGTH, 0]


def test_columns_past_the_vocabulary_are_never_read(device):
    server = Server(device, vocab=3)
    server.add(0, temperature=0, logprobs=1)
    step = server.step([[0, 1, 0, np.nan, 99]])
    assert (step.tokens[0], step.top_tokens[0, 0]) == (1, 1)


@pytest.mark.parametrize(
    ("like", "seed"), [(np.zeros(1), np.random.seed), (torch.zeros(1), torch.manual_seed)]
)
def test_an_unseeded_request_follows_the_frameworks_generator(like, seed):
    sampler, runs = Sampler(2, 8, 8, like=like), []
    for _ in range(2):
        seed(0)
        runs.append([sampler.add(slot, []) for slot in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


def test_a_padded_prompt_is_as_the_bare_one(device):
    server = Server(device, vocab=4, max_len=8)
    settings = dict(no_repeat_ngram_size=2, min_tokens=2, max_tokens=4, seed=3)
    server.add(0, [1, 2, 1], **settings)
    server.add(1, [1, 2, 1] + [-1] * 9, [-1] * 9, **settings)
    server.add(2, device.put(np.array([1, 2, 1, -1, -1])), **settings)
    first, *others = (server.draw([0, 1, 9, 8], slot, 5) for slot in range(3))
    assert (first[0], first[4], others) == (3, -1, [first] * 2)
    assert server.sampler.prompt_lengths.tolist() == [3, 3, 3, 0]


def strided(ids):
    return np.int32(ids).repeat(2)[::2]


@pytest.mark.parametrize(
    "form",
    [
        *(list, tuple, iter, np.array, torch.tensor, strided),
        lambda ids: list(torch.tensor(ids)),
        lambda ids: [*ids[:-1], torch.tensor(ids[-1])],
        lambda ids: [ids[0], *map(float, ids[1:])],
    ],
)
def test_a_prompt_may_come_in_any_form(device, form):
    server = Server(device)
    server.add(0, form([1, -200, 99]), form([2, 3]), repetition_penalty=2)
    assert (server.history(0), server.sampler.prompt_lengths[0]) == ([1, -200, 99, 2, 3], 3)


@pytest.mark.parametrize(
    ("order", "settings", "kept"),
    [
        ("default", dict(top_p=0.55, min_p=0.7), 2),
        ("min_p_first", dict(top_p=0.55, min_p=0.7), 1),
        ("default", dict(top_p=0.65, temperature=9), 3),
        ("temperature_last", dict(top_p=0.65, temperature=9), 2),
    ],
)
def test_the_order_of_filters(device, order, settings, kept):
    server = Server(device, vocab=4, logprobs_mode="processed")
    server.add(0, filter_order=order, logprobs=4, **settings)
    step = server.step(np.log(np.float32([[0.4, 0.3, 0.2, 0.1]])))
    assert (step.top_tokens >= 0).sum() == kept
