"""Speculative decoding. Each of four drafts is its row's best token, unless it is drawn from q."""

import dataclasses
import functools
from collections.abc import Iterator
from functools import partial

import ngramops
import torch

from benchmarks import data, serving, vllm_peer
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Inputs, Tensor, Trial
from benchmarks.checks import compare, same_on_cpu

BATCHES = (1, 64, 256)
DRAFTS = 4
TEMPERATURE, TOP_K, TOP_P = 0.8, 50, 0.9
COPIES = 4
"""Of the logits, which the calls take in turn. At batch 1 each call has its own rows of them."""


def chains(bench: Bench, batch: int) -> list[Inputs]:
    batch, vocab = bench.size(batch, 3), data.vocab_size(bench)
    count = COPIES * (max(BATCHES) if bench.on_gpu else batch)

    def make() -> Tensor:
        rows = (data.make_rows(bench, "llm", count, vocab).bfloat16() for _ in range(DRAFTS + 1))
        return torch.stack(list(rows), 1)

    parts = bench.shared(("chains", count), make).split(batch)
    logits = [parts[call % len(parts)] for call in range(bench.calls)]
    return [(each, each[:, :-1].argmax(-1).int()) for each in logits]


def verify_draft(bench: Bench, batch: int, with_probs: bool = False) -> Trial:
    inputs = chains(bench, batch)

    @functools.cache
    def drafter(address: int) -> Inputs:
        """Its logits are the model's, with noise."""
        logits = next(each for each, _ in inputs if each.data_ptr() == address)[:, :-1]
        q = (logits / TEMPERATURE + bench.normal(*logits.shape)).softmax(-1)
        return torch.multinomial(q.flatten(0, 1), 1).view(q.shape[:2]).int(), q

    def run(logits: Tensor, drafts: Tensor, q: Tensor, seed: Tensor) -> Tensor:
        filters = dict(temperature=TEMPERATURE, top_k=TOP_K, top_p=TOP_P, seed=seed, offset=0)
        return ngramops.verify_draft(logits, drafts, draft_probs=q, **filters)

    given = [
        (x, *(drafter(x.data_ptr()) if with_probs else (d, None)), data.seeds(bench, x))
        for x, d in inputs
    ]
    peers = {"vllm": vllm_peer.verify(len(inputs[0][0]), DRAFTS, TOP_K)} if bench.on_gpu else {}
    return Trial(run, given, same_on_cpu(), peers=peers)


def verify(bench: Bench, batch: int) -> Trial:
    inputs = chains(bench, batch)
    # The timed calls repeat their logits, so real penalties would make them reject ever sooner.
    requests = serving.Requests(bench, serving.Workload(penalty=1e-4), len(inputs[0][0]))
    sampler = requests.sampler(range(len(inputs[0][0])), inputs[0][0])

    def check(run: Function, given: Inputs) -> None:
        logits, drafts = (each[:2].cpu() for each in given)
        wanted = requests.sampler(range(len(logits)), logits).verify(logits, drafts)
        compare(run(*given).tokens[:2], wanted.tokens)

    peers = {}
    if bench.on_gpu:
        edits = requests.history, requests.prompt, requests.biased, requests.words, requests.vocab
        peers["vllm"] = vllm_peer.verify(batch, DRAFTS, TOP_K, edits)
    return Trial(sampler.verify, inputs, check, peers=peers)


def propose_tree(bench: Bench, batch: int) -> Trial:
    shape = bench.size(batch, 3), bench.size(4096, 64)
    inputs = bench.each_call(lambda: (data.history(bench, "zipf", *shape),))
    return Trial(partial(ngramops.propose_tree, count=16), inputs, same_on_cpu())


def cases(bench: Bench) -> Iterator[Case]:
    def with_probs(batch: int) -> Trial:
        usual = bench.checked_time(verify_draft(bench, batch))
        return dataclasses.replace(verify_draft(bench, batch, with_probs=True), must=2 * usual)

    yield Case("verify_draft", BATCHES, partial(verify_draft, bench), (14, 75, 215), (10, 45, 120))
    yield Case("verify_draft draft_probs", BATCHES, with_probs)
    yield Case(
        "Sampler.verify edits", BATCHES, partial(verify, bench), (20, 120, 380), (12, 55, 150)
    )
    yield Case("propose_tree", BATCHES, partial(propose_tree, bench), (15, 20, 40), (6, 8, 15))
