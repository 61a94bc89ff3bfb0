"""The host time of one eager call, with `out=` and without."""

from collections.abc import Iterator
from functools import partial

import ngramops
import torch

from benchmarks import data, ngrams, peers
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Inputs, Peer, Tensor, Trial
from benchmarks.checks import same_on_cpu
from benchmarks.sampling import TOP_P


def calls(bench: Bench, name: str) -> tuple[Function, Inputs, dict[str, Peer]]:
    """An op that takes `out` last, its other arguments, and its peers."""
    logits = data.make_rows(bench, "llm", 1, data.vocab_size(bench))
    history = data.history(bench, "uniform", 1, 64)
    if name == "sample":
        return (
            lambda x, seed, out: ngramops.sample(x, top_p=TOP_P, seed=seed, offset=0, out=out),
            (logits, data.seeds(bench, logits)),
            {"flashinfer": Peer(partial(peers.flashinfer_top_p, top_p=TOP_P), probabilities)},
        )
    if name == "argmax":
        by_torch = Peer(lambda x, _: torch.argmax(x, -1))
        return lambda x, out: ngramops.argmax(x, out=out), (logits,), {"torch": by_torch}
    if name == "ban_phrases":
        phrases = data.phrases(bench, 385)
        trie = ngramops.TokenTrie(phrases.cpu())
        inputs = logits, data.end_with_a_prefix(bench, history, phrases)
        return lambda x, past, out: ngramops.ban_phrases(x, trie, past, out=out), inputs, {}
    hash = ngrams.longcat(bench, ngrams.REAL_ROWS)

    def ids(tokens: Tensor, table: Tensor, at: Tensor, out: Tensor) -> Tensor:
        return ngramops.ngram_ids(hash, tokens, table=table, positions=at, store=True, out=out)

    return ids, (history[:, 0].clone(), history, bench.integers(1, low=3, high=64)), {}


def probabilities(logits: Tensor, *_: Tensor) -> Inputs:
    return (logits.softmax(-1),)


def trial(bench: Bench, name: str, result: str) -> Trial:
    run, inputs, others = calls(bench, name)
    out = None
    if result == "out":
        out = inputs[0] if name == "ban_phrases" else run(*inputs, None).fill_(-2)
    return Trial(run, [(*inputs, out)] * bench.calls, same_on_cpu(), peers=others)


def cases(bench: Bench) -> Iterator[Case]:
    for name in ("sample", "argmax", "ngram_ids", "ban_phrases"):
        build = partial(trial, bench, name)
        yield Case(f"host {name}", ("out", "new"), build, (9, 13), (6, None), host_time=True)
