"""A call of every op, for `python -m ngramops check`. Each returns all that it has written."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import ngramops as ng
from ngramops._arrays import Array
from ngramops._devices import Device

LENGTH, DRAFTS, COMMON = 300, 3, 6
PHRASES = [[0, 1], [2], [1, 1, 3], [4, 5, 0], [3, 700]]
FILTERS: list[dict[str, Any]] = [
    {"temperature": 0},
    {"top_p": 0.9},
    {"temperature": 0.7, "top_k": 40, "top_p": 0.95},
    {"top_k": 1000, "min_p": 0.02},
    {"top_n_sigma": 2},
]
EDITS: list[dict[str, Any]] = [
    {},
    {"repetition_penalty": 1.3, "frequency_penalty": 0.1, "logit_bias": {1: 2.0}, "logprobs": 5},
    {"bad_words_ids": PHRASES, "no_repeat_ngram_size": 4, "min_tokens": 2, "stop_token_ids": [4]},
    {"stop": ["34"], "banned_strings": ["01", "55"], "dry_multiplier": 0.8, "xtc_probability": 0.5},
]


class Inputs:
    """The same on every device. The logits favour the few tokens that make up the history."""

    def __init__(self, device: Device, batch: int, vocab: int, dtype: str) -> None:
        rng, put = np.random.default_rng(batch), device.put

        def floats(values: Any) -> Array:
            """Not every framework has bfloat16, so an unknown kind of array makes our own."""
            wide = put(values.astype(np.float32))
            bare = SimpleNamespace(
                __dlpack__=wide.__dlpack__, __dlpack_device__=wide.__dlpack_device__
            )
            narrow = ng.cast(bare if dtype == "bfloat16" else wide, dtype)
            device.wait()
            return narrow

        def ids(*shape: int, below: int = COMMON) -> Array:
            return put(rng.integers(0, below, shape, np.int32))

        scores = rng.standard_normal((batch, DRAFTS + 1, vocab), np.float32) * 2
        scores[1::2, :, :COMMON] += 14
        weights = np.exp(scores[:, 0] - scores[:, 0].max(1, keepdims=True))
        self.batch, self.vocab, self.dtype, self.ids = batch, vocab, dtype, ids
        self.logits, self.tree_logits = floats(scores[:, 0]), floats(scores)
        self.probs = floats(weights / weights.sum(1, keepdims=True))
        self.draft_probs = floats(np.exp(scores[:, 1:] - 25))
        self.wide, self.scale = floats(rng.normal(size=(batch, 768))), floats(rng.random(768))
        self.history, self.tokens, self.drafts = ids(batch, LENGTH), ids(batch), ids(batch, DRAFTS)
        self.parents, self.bitmask = ids(batch, DRAFTS, below=1), ids(batch, 9000, below=2**31)
        self.trie = ng.TokenTrie(PHRASES, values=range(len(PHRASES)))
        self.vocabulary = ng.Vocabulary(b"%d" % token for token in range(vocab))
        self.strings = ng.StringSet(self.vocabulary, ["012", "55", "3431"])
        self.hash = ng.NgramHash.longcat(vocab, base_rows=61, n=3, k=2, eos_token=0)
        self.table = floats(rng.normal(size=(self.hash.num_rows, 32)))


def _with_state(x: Inputs, call: Callable[[ng.DecodeState], Any]) -> Any:
    state = ng.DecodeState.create(x.batch, 8, like=x.tokens)
    state.configure(top_p=0.9, decay=0.5, top_p_min=0.2, end_tokens=1, reset_token=5)
    results = [call(state) for _ in range(3)]
    return results, [getattr(state, field.name) for field in dataclasses.fields(state)]


def _with_sampler(x: Inputs, call: Callable[[ng.Sampler], Any]) -> Any:
    sampler = ng.Sampler(x.batch, x.vocab, 32, like=x.tokens, vocabulary=x.vocabulary)
    for slot in range(x.batch):
        settings = FILTERS[(slot + 1) % len(FILTERS)] | EDITS[(slot + 1) % len(EDITS)]
        sampler.add(slot, [1, 2, 1, slot], ng.SamplingParams(seed=slot, **settings))
    results = [call(sampler) for _ in range(4)]
    return results, sampler.tokens, sampler.lengths, sampler.finished


def _change_slots(x: Inputs, sampler: ng.Sampler) -> Any:
    if x.batch > 2:
        sampler.remove(1)
        sampler.fork(0, 2, seed=5)
    sampler.append(x.tokens)
    return sampler.step(x.logits)


def _update_token_table(x: Inputs) -> Array:
    table = x.ids(x.batch, 9)
    ng.update_token_table(table, x.drafts, positions=2)
    return table


def _filtered(op: Callable[..., Any], *arguments: Array, **more: Any) -> Any:
    return [op(*arguments, **filters, **more) for filters in FILTERS]


SEED: dict[str, Any] = {"seed": 7, "offset": 3}
CALLS: dict[str, Callable[[Inputs], Any]] = {
    "Sampler.step": lambda x: _with_sampler(x, lambda s: s.step(x.logits, bitmask=x.bitmask)),
    "Sampler.verify": lambda x: _with_sampler(x, lambda s: s.verify(x.tree_logits, x.drafts)),
    "Sampler.append, fork, remove": lambda x: _with_sampler(x, lambda s: _change_slots(x, s)),
    "sample": lambda x: _filtered(ng.sample, x.logits, **SEED),
    "sample_with_log_probs": lambda x: _filtered(ng.sample_with_log_probs, x.logits, **SEED),
    "filter_logits": lambda x: _filtered(ng.filter_logits, x.logits),
    "score_tokens": lambda x: ng.score_tokens(x.logits, x.tokens, top=20),
    "verify_draft": lambda x: [
        _filtered(ng.verify_draft, x.tree_logits, x.drafts, parents=x.parents, **SEED),
        _filtered(ng.verify_draft, x.tree_logits, x.drafts, draft_probs=x.draft_probs, **SEED),
    ],
    "sample_top_p": lambda x: [
        ng.sample_top_p(x.probs, 0.9, **SEED),
        ng.sample_top_p(x.probs, 0.9, method="sort", **SEED),
    ],
    "top_p_tokens": lambda x: ng.top_p_tokens(x.probs, 0.9),
    "top_p_step": lambda x: _with_state(x, lambda s: ng.top_p_step(x.probs, s, seed=7)),
    "record_tokens": lambda x: _with_state(x, lambda s: ng.record_tokens(s, x.tokens)),
    "decay_top_p": lambda x: _with_state(x, lambda s: ng.decay_top_p(s, x.tokens)),
    "apply_bitmask": lambda x: ng.apply_bitmask(x.logits, x.bitmask),
    "apply_penalties": lambda x: ng.apply_penalties(x.logits, x.history, repetition=2, presence=1),
    "penalize_repeats": lambda x: ng.penalize_repeats(x.logits, x.history, multiplier=0.8),
    "ban_repeats": lambda x: ng.ban_repeats(x.logits, x.history, n=3),
    "mask_continuations": lambda x: ng.mask_continuations(x.logits, x.trie, x.history),
    "ban_phrases": lambda x: ng.ban_phrases(x.logits, x.trie, x.history),
    "bias_phrases": lambda x: ng.bias_phrases(x.logits, x.trie, x.history),
    "allow_phrases": lambda x: ng.allow_phrases(x.logits, x.trie, x.history, ends=1, end_token=9),
    "find_phrases": lambda x: ng.find_phrases(x.trie, x.history),
    "ban_strings": lambda x: ng.ban_strings(x.logits, x.strings, x.history),
    "find_strings": lambda x: ng.find_strings(x.strings, x.history),
    "propose_draft": lambda x: ng.propose_draft(x.history, count=8),
    "propose_tree": lambda x: ng.propose_tree(x.history, count=16),
    "ngram_ids": lambda x: ng.ngram_ids(x.hash, x.history),
    "ngram_embedding": lambda x: ng.ngram_embedding(x.hash, x.table, x.history, dtype="float32"),
    "embedding": lambda x: ng.embedding(x.table, x.history, dtype="float32"),
    "update_token_table": _update_token_table,
    "add": lambda x: ng.add(x.logits, x.probs),
    "mul_add": lambda x: ng.mul_add(x.wide, x.scale, x.scale),
    "cast": lambda x: [ng.cast(x.logits, dtype) for dtype in ("float32", "float16", "int32")],
    "quantize": lambda x: ng.quantize(x.logits, 0.1),
    "split_mod": lambda x: ng.split_mod(x.wide, 3),
    "split_qkv": lambda x: ng.split_qkv(x.wide, 512, 128),
    "argmax": lambda x: ng.argmax(x.logits),
    "topk": lambda x: [ng.topk(x.logits, 50), ng.topk(x.wide, 8)],
}
