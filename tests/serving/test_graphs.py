"""Graphs, threads and streams."""

import threading

import numpy as np
import pytest
import torch
from devices import CPU, CUDA, capture, needs_gpu
from serving.helpers import Server

VOCAB = 3000
LOGITS = np.random.default_rng(0).normal(size=VOCAB).astype(np.float32)


def settings(seed):
    biases = dict.fromkeys(range(seed % 7 * 20), 2)
    return dict(seed=seed, logit_bias=biases, frequency_penalty=1, top_p=0.9, max_tokens=6)


def alone(seed):
    server = Server(CPU, vocab=VOCAB)
    server.add(0, [seed], **settings(seed))
    return [seed, *server.draw(LOGITS, 0, 6)]


def stepper(server, batch):
    """On CUDA it replays a graph, which was captured before any request came."""
    device = server.device
    logits, rows = device.put(LOGITS[None]), device.put(np.zeros(batch, np.int32))
    slots = device.put(np.int32([*range(batch - 2), -1, -1]))
    if device is CPU:
        return lambda: server.sampler.step(logits, slots, logits_rows=rows)
    with capture() as graph:
        server.sampler.step(logits, slots, logits_rows=rows)
    graph.inputs = logits, rows, slots
    return graph.replay


def test_one_graph_serves_requests_that_another_thread_adds(device):
    server = Server(device, 8, VOCAB, pool_bytes=12_000)  # So small that the lists must move.
    step, texts = stepper(server, 10), {}

    def admit():
        for first in range(0, 48, 8):
            for slot in range(8):
                server.sampler.remove(slot)
            for slot in (*range(8), *range(8)):
                server.add(slot, [first + slot], **settings(first + slot))
            while not server.sampler.finished.all():
                pass
            texts.update({first + slot: server.history(slot) for slot in range(8)})

    thread = threading.Thread(target=admit)
    thread.start()
    while thread.is_alive():
        step()
        server.sampler.finished.cpu()
    assert texts == {seed: alone(seed) for seed in range(48)}


@pytest.mark.cuda
@needs_gpu
def test_a_graph_replays_append():
    server, tokens = Server(CUDA), CUDA.put(np.int32([3]))
    with capture() as graph:
        server.sampler.append(tokens)
    server.add(0, [1])
    graph.replay()
    graph.replay()
    assert server.history(0) == [1, 3, 3]


@pytest.mark.cuda
@pytest.mark.heavy
@needs_gpu
def test_no_method_waits_for_the_gpu_and_each_copies_its_arguments():
    stream, logits = torch.cuda.Stream(), CUDA.put(np.tile(LOGITS, (3, 1)))
    prompt = np.zeros(100_000, np.int64)

    def serve(server):
        for slot in range(3):
            prompt[:] = slot
            server.add(slot, prompt, **settings(slot))
        server.sampler.fork(1, 3)
        server.sampler.remove(2)
        server.sampler.step(logits)

    with torch.cuda.stream(stream):
        servers = [Server(CUDA, vocab=VOCAB, max_len=100_001) for _ in range(2)]
        serve(servers[0])  # Loading a kernel may wait.
        torch.cuda._sleep(2 * 10**9)
        serve(servers[1])
        assert not stream.query()
        assert servers[0].state() == servers[1].state()
        assert servers[1].sampler.tokens[:, 99_999].tolist() == [0, 1, -1, 1]
