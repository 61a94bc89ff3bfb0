"""The CPU back end on float32 and one thread. Its limits are ratios to peers in the same run."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from functools import partial

import ngramops
import numpy as np
import torch

from benchmarks import data, masks, peers, sampling, serving, tensor_ops
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Inputs, Peer, Tensor, Trial, times
from benchmarks.checks import WrongResult, compare, same_as, same_on_cpu
from benchmarks.runner import CPU_ROUNDS

QWEN = (248_320, 20_000_000, 3, 8)
QWEN_EOS = 248_044
AHEAD = times(1 / 5, "transformers"), times(1 / 20, "transformers")


def sample(bench: Bench, kind: str, top_k: int, batch: int) -> Trial:
    def check(run: Function, inputs: Inputs) -> None:
        ranked, ids = tensor_ops.stable_topk(inputs[0], top_k or inputs[0].shape[1])
        probs = ranked.double().softmax(-1)
        ahead = (probs.cumsum(-1) - probs)[ids == run(*inputs)[:, None]]
        if len(ahead) != len(ids) or ahead.max() > sampling.TOP_P + 1e-4:
            raise WrongResult("a token is outside the kept set")

    others = {
        "transformers": Peer(lambda x, _: peers.transformers_sample(x, top_k, sampling.TOP_P)),
        "max": Peer(np.max, lambda x, _: (x.numpy(),)),
    }
    trial = sampling.sample(bench, kind, batch, top_k, dtype=torch.float32)
    return dataclasses.replace(trial, check=check, peers=others)


def step(bench: Bench, batch: int, reuses_out: bool = False) -> Trial:
    trial = serving.step(bench, serving.Workload(dtype=torch.float32), batch, reuses_out)
    return dataclasses.replace(trial, peers={"max": Peer(np.max, lambda x, _: (x.numpy(),))})


def ngram_ids(bench: Bench, length: int) -> Trial:
    hash = ngramops.NgramHash.qwen(*QWEN, eos_token=QWEN_EOS)
    inputs = bench.each_call(lambda: (bench.integers(1, bench.size(length, 16), high=QWEN_EOS),))

    def by_definition(tokens: Tensor) -> Tensor:
        past = torch.nn.functional.pad(tokens.long(), (QWEN[2], 0), value=QWEN_EOS)
        columns = []
        for factors, modulus, start in zip(
            peers.factors(hash, QWEN[2]), hash.moduli, hash.offsets, strict=True
        ):
            terms = (past.roll(back, 1) * factor for back, factor in enumerate(factors))
            columns.append(functools.reduce(torch.bitwise_xor, terms) % modulus + start)
        return torch.stack(columns, -1)[:, QWEN[2] :]

    peer = Peer(lambda tokens: peers.qwen_hasher(*QWEN, QWEN_EOS)(tokens, None))
    run = partial(ngramops.ngram_ids, hash)
    return Trial(run, inputs, same_as(by_definition), peers={"transformers": peer})


def mask(build: Function, batch: int) -> Trial:
    """Where transformers is installed, it is the oracle too."""
    trial: Trial = build(batch)
    peer = trial.peers["transformers"]

    def check(run: Function, inputs: Inputs) -> None:
        try:
            same_as(lambda *each: peer.run(*peer.convert(*each)), 1e-6)(run, inputs)
        except ImportError:
            same_on_cpu()(run, inputs)

    return dataclasses.replace(trial, check=check)


def speed_up(bench: Bench, build: Function, size: object) -> float:
    trial = build(size)
    trial.check(trial.run, trial.inputs[0])
    wanted = trial.run(*trial.inputs[0])

    def time_on(threads: int) -> float:
        ngramops.set_num_threads(threads)
        try:
            compare(trial.run(*trial.inputs[0]), wanted)
            return bench.time(trial.run, trial.inputs)
        finally:
            ngramops.set_num_threads(1)

    alone, together = zip(*((time_on(1), time_on(2)) for _ in range(CPU_ROUNDS)), strict=True)
    return float(min(alone) / min(together))


def trie_cases(bench: Bench) -> Iterator[Case]:
    @functools.cache
    def built(count: int) -> tuple[float, float]:
        phrases = bench.integers(bench.size(count, 1000), 8, high=data.VOCAB)
        start = time.perf_counter()
        trie = ngramops.TokenTrie(phrases)
        seconds = time.perf_counter() - start
        compare(ngramops.find_phrases(trie, phrases[:100]).phrases, torch.arange(100))
        return seconds, trie.nbytes / trie.num_nodes

    counts = (1_000_000, 10_000_000)
    yield Case("trie build", counts, lambda count: built(count)[0], (None, 30), unit="s")
    yield Case("trie size", counts, lambda count: built(count)[1], 24, unit="bytes a node")


def cases(bench: Bench) -> Iterator[Case]:
    for kind, limits in (
        ("llm", (times(1 / 50, "transformers"), times(2, "max"))),
        ("flat", (times(6, "max"), times(3, "max"))),
    ):
        yield Case(f"sample top-p {kind}", [1], partial(sample, bench, kind, 0), *limits)
        build = partial(sample, bench, kind, sampling.TOP_K)
        yield Case(f"sample top-k top-p {kind}", [1], build, times(2, "max"), times(1.2, "max"))
    for name, reuses_out in ("Sampler.step edits", False), ("Sampler.step edits out", True):
        build = partial(step, bench, reuses_out=reuses_out)
        yield Case(name, [1], build, times(3, "max"), times(1.5, "max"))
    yield Case("ngram_ids", [8192], partial(ngram_ids, bench), *AHEAD)

    history = partial(masks.history_trial, bench)
    for name, trial in {
        "ban_phrases": partial(masks.phrase_trial, bench, masks.ban_phrases, 385, 64),
        "bias_phrases": partial(masks.phrase_trial, bench, masks.bias_phrases, 385, 64),
        "ban_repeats": partial(history, masks.ban_repeats, "zipf", 4096),
        "apply_penalties": partial(history, masks.apply_penalties, "zipf", 4096, by_count=0),
    }.items():
        yield Case(name, (1, 16), partial(mask, trial), *AHEAD)

    shapes = {"argmax": f"16x{data.VOCAB}", "topk 50": f"16x{data.VOCAB}", "topk 8": "4096x256"}
    for name in tensor_ops.OPS:
        dtype = torch.float16 if name == "cast float32" else torch.float32
        rivals = ["torch"] if name in tensor_ops.NOT_IN_NUMPY else ["torch", "numpy"]
        shape = shapes.get(name, f"256x{tensor_ops.WIDTH}")
        yield Case(
            name, [shape], partial(tensor_ops.trial, bench, name, dtype), times(1.1, *rivals)
        )

    for name, trial, size in (
        ("sample", partial(sample, bench, "flat", 0), 32),
        ("ngram_ids", partial(ngram_ids, bench), 131_072),
    ):
        yield Case(f"two threads {name}", [size], partial(speed_up, bench, trial), 1.6, unit="x")
    yield from trie_cases(bench)
