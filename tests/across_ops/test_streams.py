"""Streams and CUDA graphs, for every op."""

import ngramops
import pytest
import torch
from across_ops.calls import NAMES, Call, assert_same
from devices import CUDA, capture, needs_gpu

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
    arrays = call.put(CUDA.put)
    call(arrays)
    with capture() as graph, ngramops.check_values(True):
        outputs = call(arrays)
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
