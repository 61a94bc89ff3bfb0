"""Streams and CUDA graphs, for every op."""

import pickle

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Call, assert_same
from devices import CUDA, needs_gpu

pytestmark = [pytest.mark.cuda, needs_gpu]

BUSY_CYCLES = 20_000_000
"""About 10 ms, which is long enough for a kernel on the wrong stream to run too early."""


def refill(arrays, sources):
    for key, array in arrays.items():
        array.copy_(sources[key])


def results(call, arrays, outputs):
    torch.cuda.synchronize()
    return [CUDA.get(each) for each in call.effects(arrays, outputs)]


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_replays_on_new_values(name):
    call = Call(name)
    arrays, graph = call.put(CUDA.put), torch.cuda.CUDAGraph()
    call(arrays)
    # `torch.cuda.graph` would collect garbage, which takes most of a second.
    with torch.cuda.stream(torch.cuda.Stream()), ngramops.check_values(True):
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            outputs = call(arrays)
        finally:
            graph.capture_end()
    for values in (1, 2):
        later = Call(name, values=values)
        refill(arrays, later.put(CUDA.put))
        graph.replay()
        assert_same(results(call, arrays, outputs), later.run())


@pytest.mark.parametrize("given", ["current", "object", "handle"])
@pytest.mark.parametrize("name", NAMES)
def test_an_op_waits_its_turn_on_a_side_stream(name, given):
    call, later, side = Call(name), Call(name, values=1), torch.cuda.Stream()
    arrays, sources = call.put(CUDA.put), later.put(CUDA.put)
    call(arrays)  # Loading a kernel may synchronise.
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        refill(arrays, sources)
        if given == "current":
            outputs = call(arrays)
    if given != "current":
        outputs = call(arrays, stream=side if given == "object" else side.cuda_stream)
    assert_same(results(call, arrays, outputs), later.run())


def test_no_op_waits_for_the_gpu():
    calls = [(call, call.put(CUDA.put)) for call in map(Call, NAMES)]
    for busy in (False, True):
        torch.cuda.synchronize()
        torch.cuda._sleep(50 * BUSY_CYCLES if busy else 0)
        woken = torch.cuda.current_stream().record_event()
        for call, arrays in calls:
            call(arrays)
            assert not (busy and woken.query()), call.name
    torch.cuda.synchronize()


@pytest.mark.parametrize(("name", "key"), [("ngram_ids", "hash"), ("ban_phrases", "trie")])
def test_a_first_use_during_capture_says_to_prepare(name, key):
    call = Call(name)
    arrays, fresh = call.put(CUDA.put), pickle.loads(pickle.dumps(call.others[key]))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(RuntimeError, match=rf"{name}: .*{key}\.prepare"):
            call(arrays, **{key: fresh})
        fresh.prepare(torch.device("cuda", 0))
        outputs = call(arrays, **{key: fresh})
    graph.replay()
    assert_same(results(call, arrays, outputs), call.run())


def test_a_fresh_seed_is_refused_during_capture():
    probs = CUDA.put(np.array([[0, 1, 0]], np.float32))
    state = ngramops.DecodeState.create(1, 4, like=probs)
    unseeded = {
        "sample": lambda: ngramops.sample(probs),
        "sample_with_log_probs": lambda: ngramops.sample_with_log_probs(probs),
        "sample_top_p": lambda: ngramops.sample_top_p(probs, 0.5),
        "top_p_step": lambda: ngramops.top_p_step(probs, state),
    }
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for name, op in unseeded.items():
            with pytest.raises(ValueError, match=f"{name}: .*seed"):
                op()
        token = ngramops.sample_top_p(probs, 0.5, seed=1, offset=0)
    graph.replay()
    assert token.tolist() == [1]
    assert state.lengths.tolist() == [0]
