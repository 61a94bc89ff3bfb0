"""A whole decode step: n-gram embedding, penalties, bans, sampling and a stop check."""

import math
from collections.abc import Iterator
from functools import partial

import ngramops
import torch

from benchmarks import data, masks, ngrams, peers
from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Inputs, Peer, Tensor, Trial
from benchmarks.checks import same_as, same_on_cpu
from benchmarks.sampling import TOP_P

HISTORY = 4096
BY_COUNT = 0.1


class Step:
    """Its inputs are bfloat16 logits, the last tokens, a token table and seeds.

    The last tokens go to the table's last column but one, and the drawn ones to its last.
    """

    def __init__(self, bench: Bench) -> None:
        self.hash = ngrams.longcat(bench, ngrams.DEVICE_ROWS)
        self.torch_hash = peers.TorchHash(self.hash, bench.device)
        self.weight = ngrams.weight_for(bench, self.hash)
        self.length = bench.size(HISTORY, 64)
        self.banned, self.stops = data.phrases(bench, 385), data.phrases(bench, 16)
        self.banned_trie = ngramops.TokenTrie(self.banned.cpu())
        self.stop_trie = ngramops.TokenTrie(self.stops.cpu())

    def __call__(self, *inputs: Tensor) -> Inputs:
        return self.embed(*inputs), *self.choose(*inputs)

    def embed(self, logits: Tensor, last: Tensor, table: Tensor, seeds: Tensor) -> Tensor:
        return ngramops.ngram_embedding(
            self.hash, self.weight, last, table=table, positions=self.length - 1, store=True
        )

    def mask(self, logits: Tensor, history: Tensor) -> Tensor:
        masks.apply_penalties(logits, history, BY_COUNT)
        return masks.ban_phrases(self.banned_trie, logits, history)

    def choose(self, logits: Tensor, last: Tensor, table: Tensor, seeds: Tensor) -> Inputs:
        self.mask(logits, table[:, :-1])
        tokens = ngramops.sample(logits, top_p=TOP_P, seed=seeds, offset=0, out=table[:, -1])
        return tokens, *ngramops.find_phrases(self.stop_trie, table, since=self.length)

    def torch_embed(self, logits: Tensor, last: Tensor, table: Tensor, seeds: Tensor) -> Tensor:
        table[:, -2:-1] = last
        ids = self.torch_hash(table[:, None, -1 - self.torch_hash.order : -1])
        return torch.embedding(self.weight, ids).flatten(-2)

    def torch_mask(self, logits: Tensor, history: Tensor) -> Tensor:
        seen = history.long()
        counts = torch.zeros_like(logits, dtype=torch.int32)
        counts = counts.scatter_add_(1, seen, torch.ones_like(history)).gather(1, seen)
        scores = logits.gather(1, seen).float()
        scores = torch.where(scores > 0, scores / masks.REPETITION, scores * masks.REPETITION)
        logits.scatter_(1, seen, (scores - BY_COUNT * (counts + 1)).to(logits.dtype))
        matched = (history[:, None, -3:] == self.banned[:, :3]).all(-1)
        bans = torch.where(matched, -math.inf, 0.0).to(logits.dtype)
        return logits.scatter_add_(1, self.banned[:, 3].long().expand_as(bans), bans)

    def by_torch(self, sampler: Function, *inputs: Tensor) -> Inputs:
        embedded, (logits, _, table, _) = self.torch_embed(*inputs), inputs
        table[:, -1] = sampler(self.torch_mask(logits, table[:, :-1]), top_p=TOP_P)
        return embedded, (table[:, None, -4:] == self.stops).all(-1).any(-1)

    def check(self, _: Function, inputs: Inputs) -> None:
        same_as(self.torch_embed)(self.embed, inputs)
        same_on_cpu()(self.choose, inputs)


def trial(bench: Bench, batch: int) -> Trial:
    step, inputs = Step(bench), []
    for logits in data.rows(bench, "llm", batch):
        table = data.history(bench, "zipf", len(logits), step.length + 1)
        data.end_with_a_prefix(bench, table[:, :-1], step.banned)
        table.clamp_(min=ngrams.EOS + 1)
        inputs.append((logits.clone(), table[:, -2:-1].clone(), table, data.seeds(bench, logits)))
    embedded = len(logits) * step.hash.columns * step.weight[0].nbytes
    others = {
        "torch": Peer(partial(step.by_torch, peers.torch_sample)),
        "flashinfer": Peer(partial(step.by_torch, peers.flashinfer_sample)),
    }
    return Trial(step, inputs, step.check, logits.nbytes + table.nbytes + 2 * embedded, others)


def cases(bench: Bench) -> Iterator[Case]:
    yield Case("decode step", (1, 64, 256), partial(trial, bench))
