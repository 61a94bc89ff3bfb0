"""Sampling, top-p, argmax and top-k over a vocabulary, and the shapes that must show no cliff."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ngramops
import torch

from benchmarks import data, peers
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Peer, Tensor, Trial
from benchmarks.checks import same_on_cpu

BATCHES = (1, 64, 256, 1024)
TOP_P = 0.9
TOP_K = 50
CLIFF = 1.5
"""How many times its time on ordinary input an op may take on awkward input of the same size."""

# Must, then Goal, in microseconds on an H100.
PEAKED = (10, 30, 80, 270), (6, 14, 40, 135)
FLAT = (15, 38, 110, 390), (8, 20, 55, 190)
FIRST_K = (10, 22, 60, 200), (6, 12, 34, 115)
FILTER = (10, 38, 72, 255), (7, 22, 60, 225)
SCORED = (11, 20, 52, None), (8, 16, 42, None)
SELECT = (9.5, 34, 100, 360), (6, 18, 60, 220)
ARGMAX = (4.5, 12, 32, 112), (3, 9.5, 28, 103)
TENSORRT_LLM_SORT = (872, 1303, 2432, 9344)


def sample(
    bench: Bench, kind: str, batch: int, top_k: int = 0, top_p: float = TOP_P, **shape: Any
) -> Trial:
    def run(logits: Tensor, seeds: Tensor) -> Tensor:
        return ngramops.sample(logits, top_k=top_k, top_p=top_p, seed=seeds, offset=0)

    others = {"torch": Peer(lambda logits, _: peers.torch_sample(logits, top_k, top_p))}
    if not top_k:
        others["flashinfer"] = Peer(lambda logits, _: peers.flashinfer_sample(logits, top_p))
    inputs = [(rows, data.seeds(bench, rows)) for rows in data.rows(bench, kind, batch, **shape)]
    return Trial(run, inputs, same_on_cpu(), inputs[0][0].nbytes, others)


def sample_with_log_probs(bench: Bench, kind: str, batch: int) -> Trial:
    def run(logits: Tensor, seeds: Tensor) -> Any:
        return ngramops.sample_with_log_probs(logits, top_p=TOP_P, seed=seeds, offset=0)

    return dataclasses.replace(sample(bench, kind, batch), run=run, peers={})


def sample_per_row(bench: Bench, kind: str, batch: int) -> Trial:
    """Every row has its own settings, and about half of them have a top-k or a min-p."""

    def run(logits: Tensor, seeds: Tensor, *settings: Tensor) -> Tensor:
        named = dict(zip(("temperature", "top_p", "top_k", "min_p"), settings, strict=True))
        return ngramops.sample(logits, seed=seeds, offset=0, **named)

    def settings(count: int) -> tuple[Tensor, ...]:
        return (
            bench.uniform(count, low=0.6, high=1.2),
            bench.uniform(count, low=0.7),
            bench.integers(count, low=-100, high=100).clamp_(min=0),
            bench.uniform(count, low=-0.05, high=0.05).clamp_(min=0),
        )

    plain = sample(bench, kind, batch)
    inputs = [(*each, *settings(len(each[0]))) for each in plain.inputs]
    return dataclasses.replace(plain, run=run, inputs=inputs)


def over_rows(
    run: Function, peer: Function, passes: int, bench: Bench, kind: str, batch: int
) -> Trial:
    inputs = [(rows,) for rows in data.rows(bench, kind, batch)]
    return Trial(run, inputs, same_on_cpu(), passes * inputs[0][0].nbytes, {"torch": Peer(peer)})


filter_logits = partial(
    over_rows,
    partial(ngramops.filter_logits, top_p=TOP_P),
    partial(peers.torch_filter, top_p=TOP_P),
    2,
)
argmax = partial(over_rows, ngramops.argmax, partial(torch.argmax, dim=-1), 1)
topk = partial(over_rows, partial(ngramops.topk, k=TOP_K), partial(torch.topk, k=TOP_K), 1)


def top_p(bench: Bench, kind: str, batch: int, method: Any = "select", step: bool = False) -> Trial:
    rows = data.rows(bench, kind, batch, dtype=torch.float32, probs=True)
    count, vocab = rows[0].shape
    route: dict[str, Any] = {"method": method, "workspace": None}
    if method == "sort":
        size = ngramops.plan_top_p(count, vocab).total_bytes
        route["workspace"] = rows[0].new_empty(size, dtype=torch.uint8)

    def new_state() -> ngramops.DecodeState:
        state = ngramops.DecodeState.create(count, 256, like=rows[0])  # No replay fills a slot.
        state.configure(top_p=TOP_P)
        return state

    def run(probs: Tensor, seeds: Tensor, state: ngramops.DecodeState | None) -> Tensor:
        if state is None:
            return ngramops.sample_top_p(probs, TOP_P, seed=seeds, offset=0, **route)
        return ngramops.top_p_step(probs, state, seed=seeds, **route)

    inputs = [(probs, data.seeds(bench, probs), new_state() if step else None) for probs in rows]
    check = same_on_cpu(lambda p, seeds, _: ngramops.sample_top_p(p, TOP_P, seed=seeds, offset=0))
    peer = Peer(lambda probs, *_: peers.flashinfer_top_p(probs, TOP_P))
    return Trial(run, inputs, check, rows[0].nbytes, {"flashinfer": peer})


def sort_workspace(batch: int) -> float:
    return ngramops.plan_top_p(batch, data.VOCAB).total_bytes / batch / 2**20


def cases(bench: Bench) -> Iterator[Case]:
    def case(name: str, trial: Function, kind: str, *limits: Any, **options: Any) -> Case:
        return Case(f"{name} {kind}", BATCHES, partial(trial, bench, kind, **options), *limits)

    yield case("sample top-p", sample, "llm", *PEAKED)
    yield case("sample top-p", sample, "flat", *FLAT)
    for kind in ("llm", "flat"):
        yield case("sample top-k top-p", sample, kind, *FIRST_K, top_k=TOP_K)
    for top_k, must, goal in ((1000, 75, 45), (10_000, 110, 60)):
        limits = (None, None, must, None), (None, None, goal, None)
        name = f"sample top-k {top_k} top-p"
        yield case(name, sample, "llm", *limits, top_k=bench.size(top_k, 300))
    yield case("sample_with_log_probs top-p", sample_with_log_probs, "llm", *SCORED)
    yield case("sample unfiltered", sample, "llm", *PEAKED, top_p=1.0)
    yield case("filter_logits top-p", filter_logits, "llm", *FILTER)
    yield case("argmax", argmax, "llm", *ARGMAX)
    yield case("topk 50", topk, "llm", *FIRST_K)
    for name, step in (("sample_top_p", False), ("top_p_step", True)):
        yield case(f"{name} select", top_p, "llm", *SELECT, step=step)
        yield case(f"{name} sort", top_p, "llm", TENSORRT_LLM_SORT, step=step, method="sort")
    yield case("sample_top_p select", top_p, "flat", *SELECT)
    yield Case("sample_top_p sort workspace", BATCHES, sort_workspace, 2.9, unit="MiB a row")


def cliff_cases(bench: Bench) -> Iterator[Case]:
    """The limit is `CLIFF` times the op's time on flat rows, scaled by the bytes of a row.

    Shorter rows do not make a launch cheaper, so that time is never scaled below batch 1's.
    """

    @functools.cache
    def flat(op: Function, batch: int) -> tuple[float, int]:
        trial = op(bench, "flat", batch)
        return bench.checked_time(trial), trial.bytes

    def case(name: str, op: Function, awkward: Callable[[int], Trial]) -> Case:
        def build(batch: int) -> Trial:
            time, size = flat(op, batch)
            trial = awkward(batch)
            must = CLIFF * max(time * trial.bytes / size, flat(op, 1)[0])
            return dataclasses.replace(trial, must=must, peers={})

        return Case(f"cliff {name}", BATCHES, build)

    shapes = {f"vocab {vocab}": {"vocab": vocab} for vocab in (32_000, 50_257, 262_144)}
    shapes |= {name: {"dtype": getattr(torch, name)} for name in ("float16", "float32")}
    for name, shape in shapes.items():
        yield case(f"sample {name}", sample, partial(sample, bench, "flat", **shape))
    yield case("sample per-row", sample, partial(sample_per_row, bench, "flat"))
    ops: dict[str, Function] = {
        "sample": sample,
        "sample top-k": partial(sample, top_k=TOP_K),
        "filter_logits": filter_logits,
        "topk": topk,
        "sample_top_p": top_p,
    }
    for kind in ("equal", "99% -inf"):
        for name, op in ops.items():
            yield case(f"{name} {kind}", op, partial(op, bench, kind))
