"""Bad requests and bad arguments name their cause, and leave every slot as it was."""

import copy

import ngramops
import numpy as np
import pytest
from devices import CPU, CUDA, capture, needs_gpu
from guards import Guarded
from ngramops import Finished, Sampler
from serving.helpers import Server

LOGITS = np.tile(np.float32([0, 1, 2, 3, 4, 5, 6, 7]), (3, 1))


def busy_server(device):
    server = Server(device, pool_bytes=256, max_logprobs=2)
    for slot in range(3):
        server.add(slot, [slot], temperature=0, logit_bias={slot: 20})
    return server


BAD_CALLS = {
    "logit_bias must .* 7, got 191222": lambda s: s.add(0, logit_bias={"191222": -100}),
    "allowed_token_ids must": lambda s: s.add(0, allowed_token_ids=[8]),
    "bad_words_ids must": lambda s: s.add(0, bad_words_ids=[[8, 1]]),
    "stop_token_ids must": lambda s: s.add(0, stop_token_ids=[8]),
    "max_logprobs=2": lambda s: s.add(0, logprobs=3),
    "prompt must be shorter than max_len=32": lambda s: s.add(0, [1] * 32),
    "prompt and output must fit": lambda s: s.add(0, [1] * 30, [1] * 3),
    "output must hold token ids below 8": lambda s: s.add(0, [1], [2, 8]),
    r"prompt must have shape \[length\]": lambda s: s.add(0, np.array([[1]])),
    "prompt must be a list or an array": lambda s: s.add(0, "Hello"),
    "each token of prompt must be an integer": lambda s: s.add(0, [1.5]),
    "params must be SamplingParams": lambda s: s.sampler.add(0, [], {"top_k": 1}),
    "pool_bytes=256": lambda s: s.add(0, bad_words_ids=[[1, 2]] * 20),
    "slot must be from 0 to 3, got 4": lambda s: s.add(4),
    "slot must be from 0 to 3, got -1": lambda s: s.sampler.remove(-1),
    "source must hold a request": lambda s: s.sampler.fork(3, 0),
    "target must differ": lambda s: s.sampler.fork(0, 0),
    "target must be from": lambda s: s.sampler.fork(0, 9),
    "seed must fit 64 bits": lambda s: s.sampler.fork(0, 1, seed=2**64),
    "at least vocab_size=8 columns": lambda s: s.step(LOGITS[:, :7]),
    "logits must be float32": lambda s: s.step(LOGITS.astype(np.float64)),
    "slots must have shape": lambda s: s.step(LOGITS, [0, 1]),
    "without slots": lambda s: s.step(np.tile(LOGITS, (2, 1))),
    "without bitmask_rows": lambda s: s.step(LOGITS, bitmask=[[-1]]),
    "bitmask_rows needs a bitmask": lambda s: s.step(LOGITS, bitmask_rows=[0, 0, 0]),
    "out must hold 8": lambda s: s.sampler.step(s.device.put(LOGITS), out=()),
    "tokens must be int32": lambda s: s.append([0.5]),
    "cannot be pickled": lambda s: copy.deepcopy(s.sampler),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_changes_nothing(device, message):
    server = busy_server(device)
    before = server.state()
    with pytest.raises((ValueError, TypeError, IndexError), match=rf"^Sampler.*: .*{message}"):
        BAD_CALLS[message](server)
    assert server.state() == before
    assert server.step(LOGITS).tokens.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("slots", value) for value in (-1, 2**40, 1.5)),
        *(("vocab_size", value) for value in (0, 2**22 + 1)),
        *(("max_len", value) for value in (0, 2**31)),
        ("like", [0]),
        ("eos_token_ids", [8]),
        ("max_logprobs", 257),
        ("logprobs_mode", "raw_logits"),
        ("pool_bytes", -1),
    ],
)
def test_a_bad_option_is_refused_by_name(name, value):
    options = dict(slots=1, vocab_size=8, max_len=8, like=LOGITS) | {name: value}
    with pytest.raises((ValueError, TypeError), match=rf"^Sampler: {name} must"):
        Sampler(**options)


BAD_INDICES = [
    (r"slots\[1\] must be at most 3", dict(slots=[0, 4, 2]), [0, -1, 2]),
    (r"slots\[[02]\] must differ", dict(slots=[2, 1, 2]), [-1, 1, -1]),
    (r"logits_rows\[1\]", dict(logits_rows=[0, 3, 0]), [0, -1, 2]),
    (r"bitmask_rows\[1\]", dict(bitmask=[[-1]], bitmask_rows=[0, 1, -1]), [0, -1, 2]),
]


@pytest.mark.parametrize(("message", "arrays", "tokens"), BAD_INDICES)
def test_a_bad_index_fails_its_row_alone(device, message, arrays, tokens):
    server = busy_server(device)
    before = server.state()
    with ngramops.check_values(True), pytest.raises(IndexError, match=f"Sampler.step: {message}"):
        server.step(LOGITS, **arrays)
    assert server.state() == before
    with ngramops.check_values(False):
        step = server.step(LOGITS, **arrays)
    assert (step.tokens.tolist(), step.finished.any()) == (tokens, False)
    assert server.sampler.lengths.tolist() == [1 + (slot in tokens) for slot in range(3)] + [0]
    with pytest.raises(IndexError, match=f"Sampler.step: {message}"):
        step = server.step(LOGITS, **arrays)
        ngramops.raise_pending_errors()
    if device is CUDA:
        assert step.tokens.tolist() == tokens
        assert step.finished.tolist() == [Finished.ERROR * (token < 0) for token in tokens]


@pytest.mark.parametrize(
    ("message", "tokens", "slots"),
    [(r"tokens\[0\]", [[1, 8], [1, 1]], [0, 1]), (r"slots\[.\] must differ", [1, 1], [0, 0])],
)
def test_append_refuses_a_bad_value(device, message, tokens, slots):
    server = busy_server(device)
    with pytest.raises(IndexError, match=f"Sampler.append: {message}"):
        server.append(tokens, slots)
        ngramops.raise_pending_errors()
    assert server.history(0) == [0]
    assert bool(server.sampler.finished[0]) == (device is CUDA and slots == [0, 1])


def test_out_is_filled_in_any_layout(device):
    server, twin = busy_server(device), busy_server(device)
    for each in (server, twin):
        each.add(1, logprobs=2, seed=0)
    expected = twin.step(LOGITS)
    wide = [each.astype(np.int64) if each.dtype == np.int32 else each for each in expected]
    guarded = [Guarded.strided(device, np.zeros_like(each)) for each in wide]
    step = server.sampler.step(device.put(LOGITS), out=[each.view for each in guarded])
    for returned, given, wanted in zip(step, guarded, wide, strict=True):
        assert returned is given.view
        np.testing.assert_array_equal(given.read(), wanted)


def test_an_empty_batch_gives_empty_results(device):
    step = busy_server(device).step(LOGITS[:0])
    assert [each.shape for each in step] == [(0,)] * 4 + [(0, 2)] * 2 + [(0,)] * 2


def test_writing_over_the_readable_arrays_crashes_nothing(device):
    server = Server(device)
    server.add(0, [1, 2], frequency_penalty=1, no_repeat_ngram_size=1, bad_words_ids=[[1, 1, 2]])
    for array in (server.sampler.tokens, server.sampler.lengths, server.sampler.prompt_lengths):
        array.fill_(2**31 - 1)
    server.append([[1] * 20])
    assert server.step(LOGITS[:1]).tokens[0] not in (-1, 1)
    assert server.sampler.lengths[0] == 23


@pytest.mark.cuda
@needs_gpu
def test_tokens_on_the_gpu_are_checked_too():
    server, ids = busy_server(CUDA), CUDA.put(np.array([1, 8]))
    with pytest.raises(ValueError, match="prompt must be on the CPU or on the sampler's device"):
        busy_server(CPU).add(0, ids)
    with pytest.raises(ValueError, match="prompt must not overlap the slot's tokens"):
        server.add(0, server.sampler.tokens[0, 1:3])
    with pytest.raises(IndexError, match=r"Sampler.add: output\[1\] must be at most 7"):
        server.add(0, [], ids)
        ngramops.raise_pending_errors()
    assert server.sampler.finished[0] == Finished.ERROR


@pytest.mark.cuda
@needs_gpu
def test_a_graph_cannot_capture_what_the_host_must_know():
    server, logits = busy_server(CUDA), CUDA.put(LOGITS)
    sampler = server.sampler
    with capture():
        sampler.step(logits)
        for refused in (
            lambda: server.add(0),
            lambda: sampler.fork(0, 1),
            lambda: sampler.remove(0),
        ):
            with pytest.raises(ValueError, match="a graph cannot capture this"):
                refused()
