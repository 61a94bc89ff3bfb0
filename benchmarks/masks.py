"""The phrase and history ops, in place on float32 logits."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import ngramops
import torch

from benchmarks import data, peers
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Peer, Tensor, Trial
from benchmarks.checks import same_on_cpu
from benchmarks.sampling import CLIFF

BATCHES = (1, 256)
REPEATED = 48
BIAS = 1.5
REPETITION = 1.2

# Must, then Goal, in microseconds on an H100.
FEW_PHRASES = (4.5, 5), (2.5, 3)
MANY_PHRASES = (6, 8), (3, 4)
FILL = (6, 58), (3.5, 51)
SCAN = (6, 16), (3, 6)
SCATTER = (6, None), (3, None)


def mask_continuations(trie: ngramops.TokenTrie, logits: Tensor, history: Tensor) -> Tensor:
    return ngramops.mask_continuations(logits, trie, history, out=logits)


def mask_others(trie: ngramops.TokenTrie, logits: Tensor, history: Tensor) -> Tensor:
    return ngramops.mask_continuations(logits, trie, history, reverse=True, out=logits)


def ban_phrases(trie: ngramops.TokenTrie, logits: Tensor, history: Tensor) -> Tensor:
    return ngramops.ban_phrases(logits, trie, history, out=logits)


def bias_phrases(trie: ngramops.TokenTrie, logits: Tensor, history: Tensor) -> Tensor:
    return ngramops.bias_phrases(logits, trie, history, out=logits)


def allow_phrases(
    trie: ngramops.TokenTrie, logits: Tensor, history: Tensor, answered: int = 3
) -> Tensor:
    starts = history.shape[1] - answered
    return ngramops.allow_phrases(logits, trie, history, starts=starts, end_token=0, out=logits)


def find_phrases(trie: ngramops.TokenTrie, _: Tensor, history: Tensor) -> ngramops.Matches:
    return ngramops.find_phrases(trie, history)


def ban_repeats(logits: Tensor, history: Tensor, n: int = 3) -> Tensor:
    return ngramops.ban_repeats(logits, history, n=n, out=logits)


def apply_penalties(logits: Tensor, history: Tensor, by_count: float = 0.1) -> Tensor:
    return ngramops.apply_penalties(
        logits, history, repetition=REPETITION, presence=by_count, frequency=by_count, out=logits
    )


def propose_draft(_: Tensor, history: Tensor, max_n: int = 4) -> Tensor:
    return ngramops.propose_draft(history, count=5, max_n=max_n)


HISTORY_PEERS: dict[Function, Peer] = {
    ban_repeats: peers.processor("NoRepeatNGramLogitsProcessor", 3),
    apply_penalties: peers.processor("RepetitionPenaltyLogitsProcessor", REPETITION),
}


def history_trial(
    bench: Bench, op: Function, kind: str, length: int, batch: int, **options: Any
) -> Trial:
    batch, length = bench.size(batch, 3), bench.size(length, 64)
    inputs = [
        (bench.normal(batch, data.vocab_size(bench)), data.history(bench, kind, batch, length))
        for _ in range(bench.calls)
    ]
    for _, history in inputs:  # Text repeats itself, so the look-ups have something to find.
        history[:, -REPEATED:] = history[:, :REPEATED].clone()
    others = {"transformers": HISTORY_PEERS[op]} if op in HISTORY_PEERS else {}
    return Trial(partial(op, **options), inputs, same_on_cpu(), inputs[0][1].nbytes, others)


def phrase_peers(op: Function, phrases: Tensor) -> dict[str, Peer]:
    if len(phrases) > 1000:  # transformers would take many seconds a call.
        return {}
    if op is ban_phrases:
        return {"transformers": peers.processor("NoBadWordsLogitsProcessor", phrases.tolist())}
    if op is bias_phrases:
        biases = {tuple(phrase): BIAS for phrase in phrases.tolist()}
        return {"transformers": peers.processor("SequenceBiasLogitsProcessor", biases)}
    return {}


def trie_trial(
    bench: Bench, op: Function, phrases: Tensor, length: int, batch: int, **options: Any
) -> Trial:
    """Each history is one token short of a phrase; for `find_phrases` it ends with a whole one."""
    trie = ngramops.TokenTrie(phrases.cpu(), values=torch.full((len(phrases),), BIAS))
    trial = history_trial(bench, partial(op, trie), "uniform", length, batch, **options)
    among = torch.nn.functional.pad(phrases, (0, 1)) if op is find_phrases else phrases
    for _, history in trial.inputs:
        data.end_with_a_prefix(bench, history, among)
    logits, history = trial.inputs[0]
    sizes: dict[Function, int] = dict.fromkeys((mask_others, allow_phrases), logits.nbytes)
    sizes[find_phrases] = history.nbytes
    size = sizes.get(op, len(history) * phrases[0].nbytes)
    return dataclasses.replace(trial, bytes=size, peers=phrase_peers(op, phrases))


def phrase_trial(bench: Bench, op: Function, count: int, length: int, batch: int) -> Trial:
    return trie_trial(bench, op, data.phrases(bench, count), length, batch)


def wide_node(bench: Bench, op: Function, batch: int, **options: Any) -> Trial:
    """Every history ends at a node with 100,000 children."""
    children = bench.uniform(data.vocab_size(bench)).argsort()[: bench.size(100_000, 300)].int()
    phrases = torch.stack([torch.full_like(children, 7), children], dim=1)
    trial = trie_trial(bench, op, phrases, 64, batch, **options)
    edited = len(trial.inputs[0][0]) * children.nbytes
    return dataclasses.replace(trial, bytes=max(trial.bytes, edited), peers={})


def equal_tokens(bench: Bench, op: Function, batch: int, **options: Any) -> Trial:
    """The limit is `CLIFF` times the time on a uniform history of the same length."""
    usual = bench.checked_time(history_trial(bench, op, "uniform", 131_072, batch, **options))
    trial = history_trial(bench, op, "equal", 131_072, batch, **options)
    return dataclasses.replace(trial, must=CLIFF * usual, peers={})


def cases(bench: Bench) -> Iterator[Case]:
    def case(name: str, limits: Any, trial: Function, *arguments: Any, **options: Any) -> Case:
        return Case(name, BATCHES, partial(trial, bench, *arguments, **options), *limits)

    for op in (mask_continuations, ban_phrases, bias_phrases):
        few, many = ((), ()) if op is bias_phrases else (FEW_PHRASES, MANY_PHRASES)
        yield case(f"{op.__name__} 385", few, phrase_trial, op, 385, 64)
        yield case(f"{op.__name__} 100000", many, phrase_trial, op, 100_000, 32_768)
    yield case("mask_continuations reverse", FILL, phrase_trial, mask_others, 385, 64)
    yield case("allow_phrases", FILL, phrase_trial, allow_phrases, 385, 64)
    for length in (64, 4096):
        yield case(f"find_phrases history {length}", (), phrase_trial, find_phrases, 385, length)
    scans: tuple[Function, ...] = (ban_repeats, apply_penalties, propose_draft)
    for scan in scans:
        for kind in ("zipf", "uniform"):
            limits = SCATTER if scan is apply_penalties else SCAN
            yield case(f"{scan.__name__} {kind}", limits, history_trial, scan, kind, 4096)

    for scan in scans:
        yield case(f"worst {scan.__name__} 131072 equal", (), equal_tokens, scan)
    for scan, option in ((scans[0], {"n": 40}), (scans[2], {"max_n": 40})):
        name, long_n = f"worst {scan.__name__} n=40", partial(scan, **option)
        yield case(name, SCAN, history_trial, long_n, "zipf", 4096)
        yield case(f"{name} 131072 equal", (), equal_tokens, long_n)
    for op in (mask_continuations, ban_phrases):
        yield case(f"worst {op.__name__} 100000 children", (), wide_node, op)
    yield case("worst allow_phrases 100000 children", (), wide_node, allow_phrases, answered=1)
