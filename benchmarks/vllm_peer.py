"""A sampling step from the Triton kernels of vLLM 0.36's GPU sampler, without its other Python.

They run in the order that it runs them for seeded requests, and are imported at first use.
"""

import functools
import importlib
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.case import Function, Peer, Tensor

LISTED = 1024
"""The width of its tables of biases and of bad words' tokens."""


@functools.cache
def _module(name: str) -> Any:
    return importlib.import_module(f"vllm.v1.{name}")


def _sampling(name: str) -> Any:
    return _module(f"worker.gpu.sample.{name}")


def _each(batch: int, value: float) -> Tensor:
    dtype = torch.int32 if isinstance(value, int) else torch.float32
    return torch.full((batch,), value, dtype=dtype, device="cuda")


def _depths(batch: int, rows: int) -> Tensor:
    return torch.arange(rows, dtype=torch.int32, device="cuda").repeat(batch)


def scores(logits: Tensor, tokens: Tensor, top: int) -> Any:
    return _sampling("logprob").compute_topk_scores(logits, top, tokens)


def bitmask(batch: int) -> Peer:
    """For calls on `(logits, bitmask)`, in place."""
    rows = torch.arange(batch + 1, dtype=torch.int32, device="cuda")

    def run(logits: Tensor, masks: Tensor) -> None:
        kernel = _module("worker.gpu.structured_outputs")._apply_grammar_bitmask_kernel
        width = logits.shape[1]
        launch = kernel[lambda meta: (batch, -(-width // meta["BLOCK_SIZE"]))]
        launch(logits, logits.stride(0), rows, rows, masks, masks.stride(0), width, MASK_STRIDE=1)

    return Peer(run)


def _editor(
    history: Tensor, prompt: int, biased: Tensor, words: Tensor, vocab: int, rows: int = 1
) -> Function:
    """Biases, penalties and bad words, in place on float32 logits with `rows` for each request."""
    batch, count, size = words.shape
    slots = torch.arange(batch, dtype=torch.int32, device="cuda")
    zeros, prompts, lengths = (_each(batch, value) for value in (0, prompt, history.shape[1]))
    owners, depths = slots.repeat_interleave(rows), _depths(batch, rows)
    last, positions = history[:, -rows:].flatten().contiguous(), depths.long() + len(history[0]) - 1

    def table(ids: Tensor) -> Tensor:
        return torch.nn.functional.pad(ids.flatten(1), (0, LISTED - ids[0].numel()))

    seen, counts = history.new_zeros(batch, -(-vocab // 32)), history.new_zeros(batch, vocab)
    _sampling("penalties").bincount(slots, history, prompts, lengths, seen, counts, len(history[0]))
    ids, starts = table(biased), (size * torch.arange(129, device="cuda")).int().repeat(batch, 1)
    given = SimpleNamespace(
        allowed=(zeros, ids),
        biases=(_each(batch, biased.shape[1]), ids, torch.ones_like(ids, dtype=torch.float32)),
        min_tokens=(zeros, zeros, zeros, ids[:, :128]),
        penalties=(*(_each(batch, value) for value in (1.1, 0.1, 0.1)), seen, counts),
        words=(table(words), starts, _each(batch, count), history, prompts, lengths),
    )

    def edit(x: Tensor) -> None:
        lists = (*given.allowed, *given.biases, *given.min_tokens)
        _sampling("logit_bias").apply_logit_bias(x, owners, positions, *lists)
        _sampling("penalties").apply_penalties(x, owners, last, depths, *given.penalties)
        _sampling("bad_words").apply_bad_words(x, owners, *given.words, last, depths, count)

    return edit


def step(
    history: Tensor,
    prompt: int,
    lists: tuple[Tensor, Tensor] | None,
    vocab: int,
    top_k: int,
    logprobs: int | None,
) -> Peer:
    """For calls on `(logits, bitmask)`. `lists` are the biased tokens and the bad words, if any."""
    batch = len(history)
    slots = torch.arange(batch, dtype=torch.int32, device="cuda")
    seeds, positions = slots.long(), _each(batch, history.shape[1] - 1).long()
    temperatures = _each(batch, 0.8)
    filters = _each(batch, top_k) if top_k else None, _each(batch, 0.9)
    mask = bitmask(batch).run
    editor = functools.cache(lambda: lists and _editor(history, prompt, *lists, vocab))

    def run(logits: Tensor, masks: Tensor) -> Any:
        if masks is not None:
            mask(logits, masks)
        x, gumbel = logits.to(torch.float32, copy=True), _sampling("gumbel")
        if edit := editor():
            edit(x)
        gumbel.apply_temperature(x, slots, temperatures)
        x = _module("sample.ops.topk_topp_triton").apply_top_k_top_p_triton(x, *filters)
        tokens = gumbel.gumbel_sample(
            x, slots, temperatures, seeds, positions, apply_temperature=False, is_drafting=False
        )
        return tokens if logprobs is None else scores(logits, tokens, logprobs)

    return Peer(run, lambda logits, masks: (logits if masks is None else logits.clone(), masks))


def verify(
    batch: int, count: int, top_k: int, edits: tuple[Tensor, int, Tensor, Tensor, int] | None = None
) -> Peer:
    """For calls on `(logits, drafts)`, and perhaps `draft_probs`. `edits` go to `_editor`."""
    rows, slots = count + 1, torch.arange(batch, dtype=torch.int32, device="cuda")
    owners, depths = slots.repeat_interleave(rows), _depths(batch, rows)
    firsts = rows * torch.arange(batch + 1, dtype=torch.int32, device="cuda")
    temperatures, seeds, positions = _each(batch, 0.8), slots.long(), depths.long()
    filters = _each(batch * rows, top_k), _each(batch * rows, 0.9)
    editor = functools.cache(lambda: edits and _editor(*edits, rows))

    def convert(logits: Tensor, drafts: Tensor, q: Tensor = None, *_: Any) -> tuple[Any, ...]:
        cache = None if q is None else SimpleNamespace(values=q.log(), row_mapping=None)
        return logits.flatten(0, 1), torch.nn.functional.pad(drafts, (1, 0)).flatten(), cache

    def run(logits: Tensor, drafts: Tensor, cache: Any) -> Any:
        x = logits.to(torch.float32, copy=True)
        if edit := editor():
            edit(x)
        _sampling("gumbel").apply_temperature(x, owners, temperatures)
        x = _module("sample.ops.topk_topp_triton").apply_top_k_top_p_triton(x, *filters)
        return _module("worker.gpu.spec_decode.rejection_sampler_utils").rejection_sample(
            x, cache, drafts, firsts, positions, slots, owners, depths, temperatures, seeds, count
        )

    return Peer(run, convert)
