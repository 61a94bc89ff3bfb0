"""Costs grow linearly, and each limit is refused before any work is done."""

import mmap
import re
import sys
import time
from pathlib import Path

import ngramops as ng
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Call

SLOWEST_GROWTH = 45
"""For ten times the size. Caches and a busy machine take some; a quadratic cost takes 100."""


def seconds(work, device=None, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if device is not None and device.name == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def assert_linear(small, large, device=None):
    # The 30 ms cover another process's turn on the core or the GPU.
    assert seconds(large, device) < SLOWEST_GROWTH * seconds(small, device) + 0.03


def prepared(call, device, **more):
    arrays = call.put(device.put)
    return lambda: call(arrays, **more)


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
def test_time_is_linear_in_batch_and_vocabulary(device, name):
    for small, large in (((400, 500), (4000, 500)), ((2, 100_000), (2, 1_000_000))):
        calls = [Call(name, batch=batch, vocab=vocab) for batch, vocab in (small, large)]
        assert_linear(*(prepared(call, device) for call in calls), device)


@pytest.mark.heavy
@pytest.mark.parametrize("alphabet", [1, 5, 50_000])
@pytest.mark.parametrize("name", [name for name in NAMES if "history" in Call(name).arrays])
def test_time_is_linear_in_the_history(device, rng, name, alphabet):
    call = Call(name, vocab=50_000)
    whole = dict(rows=None, starts=0, ends=None) | ({"window": 0} if "repeats" in name else {})
    histories = [device.put(rng.integers(0, alphabet, (3, size))) for size in (30_000, 300_000)]
    assert_linear(*(prepared(call, device, history=each, **whole) for each in histories), device)


PHRASE_OPS = ("find_phrases", "ban_phrases", "bias_phrases", "mask_continuations")


def long_match(name, size, device):
    """The work of matching `size` equal tokens at every place of a history four times as long."""
    history = device.put(np.ones((1, 4 * size), np.int32))
    logits = device.put(np.zeros((1, 9), np.float32))
    if name == "propose_draft":
        return lambda: ng.propose_draft(history, count=2, max_n=4 * size)
    if name == "ban_repeats":
        history[0, ::size] = 2
        return lambda: ng.ban_repeats(logits, history, n=size + 2)
    trie = ng.TokenTrie([[1] * size + [2]], values=[1])
    if name == "find_phrases":
        return lambda: ng.find_phrases(trie, history)
    return lambda: getattr(ng, name)(logits, trie, history)


@pytest.mark.heavy
@pytest.mark.parametrize("name", [*PHRASE_OPS, "propose_draft", "ban_repeats"])
def test_time_is_linear_in_the_length_of_a_match(device, name):
    assert_linear(*(long_match(name, size, device) for size in (3000, 30_000)), device)


@pytest.mark.heavy
def test_a_trie_is_linear_in_its_phrases(rng):
    few, many = (rng.integers(0, 50_000, (count, 6)) for count in (20_000, 200_000))
    assert_linear(lambda: ng.TokenTrie(few), lambda: ng.TokenTrie(many))
    assert ng.TokenTrie(many).nbytes < 10.5 * ng.TokenTrie(few).nbytes


USUAL_SERVER = dict(slots=32, history=4096, listed=100)


def serving(device, slots, history, listed):
    """A sampler, and the work of filling its slots and taking a few steps."""
    rng, vocab = np.random.default_rng(0), 20_000
    words = rng.integers(vocab, size=(listed, 3))
    params = ng.SamplingParams(
        top_p=0.9,
        frequency_penalty=0.1,
        dry_multiplier=0.8,
        no_repeat_ngram_size=4,
        logit_bias=dict.fromkeys(words[:, 0].tolist(), 1),
        bad_words_ids=words,
        stop=[f"<{word}>" for word in words[:, 1]],
        banned_strings=[f"{word}." for word in words[:, 2]],
    )
    logits = device.put(rng.normal(size=(slots, vocab)).astype(np.float32))
    vocabulary = ng.Vocabulary(b"%d" % token for token in range(vocab))
    options = dict(like=logits, vocabulary=vocabulary, pool_bytes=slots * listed * 1000)
    sampler = ng.Sampler(slots, vocab, history + 8, **options)
    prompt = rng.integers(vocab, size=history)

    def work():
        for slot in range(slots):
            sampler.add(slot, prompt, params)
        for _ in range(4):
            assert sampler.step(logits).tokens.min() >= 0

    return sampler, work


@pytest.mark.heavy
@pytest.mark.parametrize("size", USUAL_SERVER)
def test_a_samplers_time_is_linear_and_so_is_its_memory(device, size):
    larger = USUAL_SERVER | {size: 10 * USUAL_SERVER[size]}
    (small, little), (large, much) = serving(device, **USUAL_SERVER), serving(device, **larger)
    assert_linear(little, much, device)
    held = [sum(array.nbytes for array in each._arrays) for each in (small, large)]
    assert held[1] <= 10 * held[0]


def peak_bytes(work, device):
    """The most memory that `work` takes beyond what is in use."""
    if device.name == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    except OSError:
        pytest.skip("this system cannot reset a process's peak memory")
    before = peak()
    work()
    return peak() - before


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
def test_memory_is_the_outputs_and_a_few_rows(device, name):
    batch, vocab = 200, 20_000
    call = Call(name, batch=batch, vocab=vocab)
    work = prepared(call, device)
    allowed = sum(output.nbytes for output in work()) + 2**21
    if "sort" in name or name == "top_p_tokens":
        allowed += ng.plan_top_p(batch, vocab).total_bytes + 2**21
    if device.name == "cpu":
        allowed += 2**21 + 32 * vocab * ng.get_num_threads()
    assert peak_bytes(work, device) <= allowed


def untouched(dtype, *shape):
    """Zeros that take no memory until they are read."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, prot=mmap.PROT_READ), dtype).reshape(shape)


def wide():
    return untouched(np.float16, 64, 2**22 + 1)


def one_row():
    return np.zeros((1, 4), np.int32)


PAST_A_LIMIT = {
    "sample: .*2\\^22": lambda: ng.sample(wide(), uniform=0.5),
    "sample_with_log_probs: .*2\\^22": lambda: ng.sample_with_log_probs(wide(), uniform=0.5),
    "filter_logits: .*2\\^22": lambda: ng.filter_logits(wide()),
    "sample_top_p: .*2\\^22": lambda: ng.sample_top_p(wide(), 0.5, method="sort", uniform=0.5),
    "top_p_tokens: .*2\\^22": lambda: ng.top_p_tokens(wide(), 0.5),
    "plan_top_p: vocab": lambda: ng.plan_top_p(1, 2**22 + 1),
    "plan_top_p: batch": lambda: ng.plan_top_p(2**31, 1),
    "sample: temperature": lambda: ng.sample(wide()[:, 1:], temperature=2e30),
    "sample: seed": lambda: ng.sample(wide()[:, 1:], seed=2**64, offset=0),
    "argmax: the last dimension": lambda: ng.argmax(untouched(np.float16, 2**30 + 1)),
    "topk: k": lambda: ng.topk(wide(), 2**40),
    "split_mod: n": lambda: ng.split_mod(wide(), 2**40),
    "propose_draft: count": lambda: ng.propose_draft(one_row(), count=2**40),
    "DecodeState.create: max_len": lambda: ng.DecodeState.create(9, 2**31, like=one_row()),
    "NgramHash: .*16": lambda: ng.NgramHash([17], [[1] * 17], [5]),
    "NgramHash: .*256": lambda: ng.NgramHash([1] * 257, [[1]] * 257, [5] * 257),
    "NgramHash: multipliers": lambda: ng.NgramHash([1], [[2**31]], [5]),
    "NgramHash: num_rows": lambda: ng.NgramHash.longcat(9, 2**30, 3, 1, eos_token=0),
    "NgramHash.qwen: ": lambda: ng.NgramHash.qwen(9, 2**62, 16, 16, eos_token=0),
    "TokenTrie: .*2\\^31": lambda: ng.TokenTrie([[2**31]]),
}


@pytest.mark.skipif(sys.platform == "win32", reason="maps read-only memory")
@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_limit_is_refused_quickly(message):
    def refused():
        with pytest.raises(ValueError, match=message):
            PAST_A_LIMIT[message]()

    assert seconds(refused) < 0.1
