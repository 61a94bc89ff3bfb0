"""`Sampler`, `apply_bitmask` and `score_tokens`. Every request has its own parameters and seed."""

import dataclasses
import functools
import random
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import ngramops
import torch
from ngramops import Sampler, SamplingParams

from benchmarks import data, vllm_peer
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Inputs, Peer, Tensor, Trial
from benchmarks.checks import compare, same_on_cpu
from benchmarks.sampling import CLIFF

BATCHES = (1, 64, 256, 1024)
ROOM = 2048
"""For the tokens that the timed calls append."""


@dataclasses.dataclass(frozen=True)
class Workload:
    edits: bool = True
    top_k: int = 50
    logprobs: int | None = None
    bitmask: str | None = None
    rows: str = "llm"
    dtype: Any = torch.bfloat16
    history: str = "zipf"
    length: int = 4096
    repeats: int = 1
    """The history is that many copies of one, so it has no more distinct tokens."""
    biases: int = 16
    mixed: bool = False
    """Each request has a random half of the features, and a quarter are greedy."""
    strings: bool = False
    """Each request has a stop string, and a banned string of its own."""
    dry: bool = False
    penalty: float = 0.1


class Requests:
    """A batch of them. Three quarters of each history are its prompt."""

    def __init__(self, bench: Bench, work: Workload, batch: int) -> None:
        self.bench, self.work, self.vocab = bench, work, data.vocab_size(bench)
        history = data.history(bench, work.history, batch, bench.size(work.length, 32))
        self.history = history.repeat(1, bench.size(work.repeats, 2))
        self.prompt = self.history.shape[1] * 3 // 4
        self.biased = bench.integers(batch, bench.size(work.biases, 20), high=self.vocab)
        self.words = bench.integers(batch, 8, 3, high=self.vocab)
        self.coins = bench.uniform(batch, 4) < (0.5 if work.mixed else 2)
        lists = zip(self.biased.tolist(), self.words.tolist(), self.coins.tolist(), strict=True)
        self.params = [self._params(seed, *each) for seed, each in enumerate(lists)]

    def _params(
        self, seed: int, biased: list[int], words: list[list[int]], coins: list[bool]
    ) -> SamplingParams:
        edits: dict[str, Any] = dict(
            repetition_penalty=1 + self.work.penalty,
            presence_penalty=self.work.penalty,
            frequency_penalty=self.work.penalty,
            logit_bias=dict.fromkeys(biased, 1.0),
            bad_words_ids=words,
        )
        return SamplingParams(
            temperature=0 if self.work.mixed and seed % 4 == 3 else 0.8,
            top_k=self.work.top_k if coins[0] else 0,
            top_p=0.9,
            seed=seed,
            logprobs=self.work.logprobs if coins[1] else None,
            stop="\n\nUser:" if self.work.strings else (),
            banned_strings=data.word(random.Random(seed), 5) if self.work.strings else (),
            dry_multiplier=0.8 * self.work.dry,
            **(edits if self.work.edits and coins[2] else {}),
        )

    def add(self, sampler: Sampler, slot: int, history: Tensor, request: int) -> None:
        prompt, output = history[: self.prompt], history[self.prompt :]
        sampler.add(slot, prompt, self.params[request], output=output)

    def sampler(self, chosen: Any, like: Tensor) -> Sampler:
        text = data.vocabulary(self.vocab) if self.work.strings or self.work.dry else None
        max_len = self.history.shape[1] + ROOM
        sampler = Sampler(len(chosen), self.vocab, max_len, like=like, vocabulary=text)
        for slot, request in enumerate(chosen):
            self.add(sampler, slot, self.history[request].to(like.device), request)
        return sampler

    def bitmask(self, logits: Tensor) -> Tensor:
        if self.work.bitmask is None:
            return None
        masks = random_bitmask(self.bench, logits)
        if self.work.bitmask == "3 tokens":  # Random ones, so they lie far below the best.
            words = self.bench.integers(len(logits), 3, high=masks.shape[1] - 1)
            masks.zero_().scatter_(1, words.long(), 1)
        return masks.masked_fill_(~self.coins[:, 3:], -1)


def random_bitmask(bench: Bench, logits: Tensor) -> Tensor:
    return bench.integers(len(logits), -(-logits.shape[1] // 32), low=-(2**31), high=2**31 - 1)


def step(bench: Bench, work: Workload, batch: int, reuses_out: bool = False) -> Trial:
    rows = data.rows(bench, work.rows, batch, dtype=work.dtype)
    requests = Requests(bench, work, len(rows[0]))
    sampler = requests.sampler(range(len(rows[0])), rows[0])
    inputs = [(logits, requests.bitmask(logits)) for logits in rows]

    def check(run: Function, given: Inputs) -> None:
        chosen = sorted({0, len(given[0]) // 2, len(given[0]) - 1})
        logits, bitmask = (None if each is None else each[chosen].cpu() for each in given)
        wanted = requests.sampler(chosen, logits).step(logits, bitmask=bitmask)
        got = [each[chosen].nan_to_num() for each in run(*given)]
        compare(got, [each.nan_to_num() for each in wanted])

    peers = {}
    if bench.on_gpu:
        peers["vllm"] = vllm_peer.step(
            requests.history,
            requests.prompt,
            (requests.biased, requests.words) if work.edits else None,
            requests.vocab,
            work.top_k,
            work.logprobs,
        )
    size = sum(each.nbytes for each in inputs[0] if each is not None)
    out = requests.sampler(range(len(rows[0])), rows[0]).step(rows[0]) if reuses_out else None
    return Trial(lambda x, mask: sampler.step(x, bitmask=mask, out=out), inputs, check, size, peers)


def behind_projection(bench: Bench, work: Workload, batch: int) -> float:
    """What a step adds to the output projection of Qwen3-0.6B, which leaves it logits in L2."""
    trial, width = step(bench, work, batch), bench.size(1024, 8)
    logits = torch.empty_like(trial.inputs[0][0])
    weight = bench.normal(logits.shape[1], width, dtype=work.dtype).mul_(2 / width**0.5)
    inputs = [
        (bench.normal(len(logits), width, dtype=work.dtype), mask) for _, mask in trial.inputs
    ]

    def project(hidden: Tensor, mask: Tensor) -> Inputs:
        return torch.mm(hidden, weight.T, out=logits), mask

    trial.check(trial.run, project(*inputs[0]))
    both = bench.time(lambda *each: trial.run(*project(*each)), inputs)
    return both - bench.time(project, inputs)


def apply_bitmask(bench: Bench, batch: int) -> Trial:
    inputs = [(x.clone(), random_bitmask(bench, x)) for x in data.rows(bench, "llm", batch)]
    size = 2 * inputs[0][0].nbytes + inputs[0][1].nbytes
    peers = {"vllm": vllm_peer.bitmask(len(inputs[0][0]))} if bench.on_gpu else {}
    return Trial(
        lambda x, mask: ngramops.apply_bitmask(x, mask, out=x), inputs, same_on_cpu(), size, peers
    )


def score_tokens(bench: Bench, kind: str, batch: int) -> Trial:
    inputs = [
        (x, ngramops.sample(x, seed=data.seeds(bench, x), offset=0).long())
        for x in data.rows(bench, kind, batch)
    ]
    peers = {"vllm": Peer(partial(vllm_peer.scores, top=5))} if bench.on_gpu else {}
    run = partial(ngramops.score_tokens, top=5)
    return Trial(run, inputs, same_on_cpu(), inputs[0][0].nbytes, peers)


def host_time(bench: Bench, call: str) -> Trial:
    logits = data.rows(bench, "llm", 1)[0]
    requests = Requests(bench, Workload(), 1)
    sampler, prompt = requests.sampler([0], logits), requests.history[0].tolist()
    wanted = requests.sampler([0], logits.cpu())
    if call == "add":
        wanted.add(0, prompt, requests.params[0])
    tokens = wanted.step(logits.cpu()).tokens
    out = requests.sampler([0], logits).step(logits) if call == "step out" else None

    def check(run: Function, inputs: Inputs) -> None:
        result = run(*inputs)
        compare((sampler.step(logits) if call == "add" else result).tokens, tokens)

    if call == "add":
        return Trial(sampler.add, [(0, prompt, requests.params[0])] * bench.calls, check)
    return Trial(lambda x: sampler.step(x, out=out), [(logits,)] * bench.calls, check)


def add_strings(bench: Bench, banned: int) -> float:
    """Milliseconds to add a request with four stop strings and that many banned ones, all new."""
    vocab, source, times = data.vocab_size(bench), random.Random(1), []
    sampler = Sampler(1, vocab, 64, like=bench.normal(1), vocabulary=data.vocabulary(vocab))
    for _ in range(9):
        strings = [
            data.word(source, source.randint(4, 12)) for _ in range(4 + bench.size(banned, 9))
        ]
        start = time.perf_counter()
        sampler.add(0, [1], SamplingParams(stop=strings[:4], banned_strings=strings[4:]))
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def memory(bench: Bench, max_len: int) -> float:
    """Of a slot, besides its tokens and with its share of the default pool."""
    slots, vocab = 64, data.vocab_size(bench)
    sampler = Sampler(slots, vocab, bench.size(max_len, 64), like=bench.normal(1))
    return float(sum(array.nbytes for array in sampler._arrays[1:]) / slots / vocab)


def cases(bench: Bench) -> Iterator[Case]:
    edits, scored = Workload(), Workload(logprobs=5)
    full = Workload(logprobs=5, bitmask="random")
    for name, work, must, goal in (
        ("plain", Workload(edits=False), (11, 17, 42, 155), (7, 13, 34, 120)),
        ("edits", edits, (13, 24, 60, 220), (8, 15, 42, 150)),
        ("edits logprobs", scored, (17, 34, 95, 340), (10, 19, 50, 175)),
        ("edits logprobs bitmask", full, (18, 36, 100, 360), (10, 20, 53, 185)),
        ("edits top-p", Workload(top_k=0), (13, 26, 65, 235), (8, 17, 46, 155)),
    ):
        yield Case(f"Sampler.step {name}", BATCHES, partial(step, bench, work), must, goal)

    yield Case("Sampler.step edits, other batches", (8, 16, 32, 128), partial(step, bench, edits))
    for name, work in ("edits", edits), ("edits logprobs bitmask", full):
        added_time = partial(behind_projection, bench, work)
        yield Case(f"Sampler.step {name}, behind a projection", BATCHES[:3], added_time)

    @functools.cache
    def usual_time(work: Workload, batch: int) -> float:
        return bench.checked_time(step(bench, work, batch))

    def variant(work: Workload, usual: Workload | None, batch: int) -> Trial:
        must = None if usual is None else CLIFF * usual_time(usual, batch)
        return dataclasses.replace(step(bench, work, batch), must=must, peers={})

    for name, work, usual in (
        ("mixed", dataclasses.replace(full, mixed=True), full),
        ("3 allowed tokens", dataclasses.replace(full, bitmask="3 tokens"), full),
        ("131072 tokens", Workload(repeats=32), edits),
        ("1000 biases", Workload(biases=1000), edits),
        ("30000 distinct tokens", Workload(history="uniform", length=33_400), None),
        ("flat", Workload(rows="flat"), None),
        ("flat top-p", Workload(rows="flat", top_k=0), None),
        ("float32", Workload(dtype=torch.float32), None),
        ("logprobs 20", Workload(logprobs=20), None),
    ):
        title = f"{'cliff ' * (usual is not None)}Sampler.step {name}"
        yield Case(title, BATCHES[:3], partial(variant, work, usual))

    def with_more(work: Workload, added: dict[int, float], batch: int) -> Trial:
        must = usual_time(edits, batch) + added[batch]
        return dataclasses.replace(step(bench, work, batch), must=must, peers={})

    for name, work, added in (
        ("strings", Workload(strings=True), {1: 3.0, 256: 8.0}),
        ("DRY", Workload(dry=True), {1: 6.0, 256: 25.0}),
    ):
        yield Case(f"Sampler.step edits {name}", list(added), partial(with_more, work, added))
    yield Case("Sampler.add strings", (1, 5000), partial(add_strings, bench), (1, 2000), unit="ms")

    build = partial(apply_bitmask, bench)
    yield Case("apply_bitmask", BATCHES[:3], build, (4, 18, 62), (3, 15, 55))
    build = partial(score_tokens, bench, "llm")
    yield Case("score_tokens llm", BATCHES[:3], build, (12, 22, 60), (7, 14, 40))
    yield Case("score_tokens flat", BATCHES[:3], partial(score_tokens, bench, "flat"))
    calls, build = ("step out", "step new", "add"), partial(host_time, bench)
    yield Case("host Sampler", calls, build, (15, 15, 150), (8, 8, 40), host_time=True)
    yield Case("Sampler memory", [32_768], partial(memory, bench), 4.2, 2.1, unit="bytes a token")
