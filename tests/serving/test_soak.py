"""A simulated server, whose requests arrive, fork, are pre-empted, fail and finish.

Its model is a table: a row's logits and its grammar mask follow from the token before it. On CUDA
it only replays two graphs, one with drafts and one without. NGRAMOPS_SOAK_REQUESTS sets how many
requests it serves.
"""

import collections
import dataclasses
import os
import re
from pathlib import Path

import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, capture
from ngramops import Finished, SamplingParams
from serving.catalog import Catalog

REQUESTS = int(os.environ.get("NGRAMOPS_SOAK_REQUESTS", 12_000))
SLOTS = min(REQUESTS // 50, 4096)
VOCAB, MAX_LEN, STATES, DRAFTS = 600, 40, 61, 3
REPLAYED = 400


@dataclasses.dataclass
class Request:
    prompt: np.ndarray
    params: SamplingParams
    inherited: np.ndarray
    """The output that a fork began with."""
    output: np.ndarray
    """As far as the server has had to know it."""


class Model:
    def __init__(self, device, logits, masks):
        self.logits, self.masks = device.put(logits).bfloat16(), device.put(masks)

    def states(self, sampler):
        last = sampler.tokens.gather(1, (sampler.lengths.long() - 1).clamp(min=0)[:, None])
        return last % STATES

    def step(self, sampler):
        rows = self.states(sampler)[:, 0]
        return sampler.step(self.logits, logits_rows=rows, bitmask=self.masks, bitmask_rows=rows)

    def speculate(self, sampler):
        drafts, parents = ngramops.propose_tree(sampler.tokens, count=DRAFTS)
        drafts = drafts.where(drafts < VOCAB, -1)  # Prompts hold placeholders.
        rows = torch.cat([self.states(sampler), drafts % STATES], 1)
        masks = self.masks[rows.flatten()]
        return sampler.verify(self.logits[rows], drafts, parents=parents, bitmask=masks)


class Server(Catalog):
    def __init__(self, device):
        super().__init__(SLOTS, VOCAB, MAX_LEN, kinds=500)
        rng = self.rng
        logits = rng.normal(size=(STATES, VOCAB)).astype(np.float32)
        logits[:, self.common] += rng.normal(5, 2, (STATES, len(self.common)))
        logits[np.setdiff1d(range(STATES), self.common % STATES)[:4], 7] = np.nan
        allowed = rng.random((STATES, -(-VOCAB // 32) * 32)) < 0.9
        tables = logits, np.packbits(allowed, axis=1, bitorder="little").view(np.int32)
        self.cpu_model, self.model = Model(CPU, *tables), Model(device, *tables)
        self.own = self.sampler(device)
        self.calls = [self.prepared(device, f) for f in (self.model.step, self.model.speculate)]
        self.running, self.waiting = [None] * SLOTS, collections.deque()
        self.events, self.finished = collections.Counter(), []

    def prepared(self, device, call):
        if device is CPU:
            return lambda: call(self.own)
        call(self.own)
        with capture() as graph:
            call(self.own)
        return graph.replay

    def admit(self, slot):
        """A pre-empted request, or else a new one."""
        if self.waiting:
            request = self.waiting.popleft()
        else:
            prompt = self.prompts[self.rng.integers(len(self.prompts))]
            params = self.catalog[self.rng.integers(len(self.catalog))]
            request = Request(prompt, params, prompt[:0], prompt[:0])
            self.events["requests"] += 1
        self.own.add(slot, request.prompt, request.params, output=request.output)
        self.running[slot] = request

    def turn(self, admits):
        rng, own = self.rng, self.own
        self.calls[rng.integers(2)]()
        tokens, lengths, flags = (x.cpu().numpy() for x in (own.tokens, own.lengths, own.finished))
        self.prompts = [self.tokens(rng.integers(1, MAX_LEN)) for _ in range(32)]
        self.prompts[0][0] = VOCAB + 5

        def output(slot):
            return tokens[slot, len(self.running[slot].prompt) : lengths[slot]].copy()

        chances, free, sources = rng.random(SLOTS), [], []
        for slot, request in enumerate(self.running):
            if request is not None and (flags[slot] or chances[slot] < 0.03):
                self.events["failed"] += bool(flags[slot] & Finished.ERROR)
                request.output = output(slot)
                if not flags[slot]:
                    self.events["pre-empted"] += 1
                    self.waiting.append(request)
                elif rng.random() < REPLAYED / REQUESTS:
                    self.finished.append((request, flags[slot]))
                self.running[slot] = None
                if chances[slot] < 0.3 or not admits:
                    own.remove(slot)
            if self.running[slot] is None:
                free.append(slot)
            elif chances[slot] > 0.97 and admits:
                sources.append(slot)
        for source, slot in zip(sources, free, strict=False):
            parent = self.running[source]
            params = dataclasses.replace(parent.params, seed=own.fork(source, slot))
            self.running[slot] = Request(parent.prompt, params, output(source), output(source))
            self.events.update(["requests", "forked"])
        for slot in free[len(sources) :]:
            if admits or self.waiting:
                self.admit(slot)

    def serve(self, requests):
        while self.events["requests"] < requests:
            self.turn(admits=True)

    def drain(self):
        while any(self.running) or self.waiting:
            self.turn(admits=False)

    def replay_alone(self, sampler, request):
        sampler.add(0, request.prompt, request.params, output=request.inherited)
        while not sampler.finished[0]:
            self.cpu_model.step(sampler)
        return sampler.tokens[0, len(request.prompt) : sampler.lengths[0]], sampler.finished[0]


def memory_in_use(device):
    """Resident host memory, which includes the pinned, and then the device's."""
    resident = 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return resident, 0 if device is CPU else torch.cuda.memory_reserved()


@pytest.mark.heavy
def test_a_busy_server_gives_each_request_its_own_tokens_in_flat_memory(device):
    server = Server(device)
    free = server.own.pool_free
    server.serve(REQUESTS // 4)
    early = memory_in_use(device)
    server.serve(REQUESTS)
    late = memory_in_use(device)
    server.drain()
    print(dict(server.events), f"{len(server.finished)} replayed; memory {early}, then {late}")
    assert late[0] < early[0] + 2**24 and late[1] == early[1]
    assert server.own.pool_free == free
    assert min(server.events[kind] for kind in ("failed", "forked", "pre-empted")) > REQUESTS / 100

    alone = server.sampler(CPU, 1)
    assert len(server.finished) > REPLAYED / 2
    for request, flags in server.finished:
        tokens, finished = server.replay_alone(alone, request)
        assert (tokens.tolist(), finished) == (request.output.tolist(), flags), request
