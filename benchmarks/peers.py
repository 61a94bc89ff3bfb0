"""The same work, done by FlashInfer, torch and transformers. Each is imported at first use."""

import functools
import importlib
import math
from types import SimpleNamespace
from typing import Any

import torch
from ngramops import NgramHash

from benchmarks.case import Inputs, Peer, Tensor


@functools.cache
def flashinfer() -> Any:
    """Only its softmax and top-p are used: its top-k module takes 20 minutes to compile."""
    sampling = importlib.import_module("flashinfer.sampling")
    try:
        sampling.softmax(torch.zeros(1, 8, device="cuda"))
    except Exception as error:
        raise ImportError(f"its kernels do not load: {error}") from error
    return sampling


def flashinfer_top_p(probs: Tensor, top_p: float) -> Tensor:
    return flashinfer().top_p_sampling_from_probs(probs, top_p, seed=1, offset=0)


def flashinfer_sample(logits: Tensor, top_p: float) -> Tensor:
    return flashinfer_top_p(flashinfer().softmax(logits), top_p)


def torch_draw(probs: Tensor) -> Tensor:
    """The exponential race, which unlike `multinomial` validates nothing."""
    return (probs / torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True)


def torch_sample(logits: Tensor, top_k: int = 0, top_p: float = 1.0) -> Tensor:
    if not top_k and top_p == 1:
        return torch_draw(logits.softmax(-1, dtype=torch.float32))[:, 0]
    ranked, ids = logits.topk(top_k) if top_k else logits.sort(descending=True)
    probs = ranked.softmax(-1, dtype=torch.float32)
    probs.masked_fill_(probs.cumsum(-1) - probs >= top_p, 0)
    return ids.gather(1, torch_draw(probs))[:, 0]


def torch_filter(logits: Tensor, top_p: float) -> Tensor:
    ranked, ids = logits.sort(descending=True)
    probs = ranked.softmax(-1, dtype=torch.float32)
    return logits.scatter(1, ids, ranked.masked_fill_(probs.cumsum(-1) - probs >= top_p, -math.inf))


def factors(hash: NgramHash, n: int) -> list[list[int]]:
    """The multipliers that each column of a preset uses: its columns go by order, 2 to `n`."""
    heads = hash.columns // (n - 1)
    return [list(row[: 2 + column // heads]) for column, row in enumerate(hash.multipliers)]


class TorchHash:
    """LongCat's hash of tokens that hold no EOS, from windows with the newest token last."""

    def __init__(self, hash: NgramHash, device: Any) -> None:
        self.order = len(hash.multipliers[-1])
        padded = [[0] * (self.order - len(row)) + row[::-1] for row in factors(hash, self.order)]
        self._multipliers, self._moduli, self._offsets = (
            torch.tensor(values, device=device) for values in (padded, hash.moduli, hash.offsets)
        )

    def __call__(self, windows: Tensor) -> Tensor:
        sums = (windows[..., None, :] * self._multipliers).sum(-1)
        return sums % self._moduli + self._offsets


def processor(name: str, *arguments: Any) -> Peer:
    """One of transformers' logits processors, for calls on `(logits, history)`."""
    made = functools.cache(lambda: getattr(_logits_process(), name)(*arguments))

    def convert(logits: Tensor, history: Tensor) -> Inputs:
        return history.long(), logits

    return Peer(lambda *inputs: made()(*inputs), convert, capturable=False)


def transformers_sample(logits: Tensor, top_k: int = 0, top_p: float = 1.0) -> Tensor:
    """What `generate` does at each step."""
    if top_k:
        logits = _logits_process().TopKLogitsWarper(top_k)(None, logits)
    logits = _logits_process().TopPLogitsWarper(top_p)(None, logits)
    return torch.multinomial(logits.softmax(-1), 1)


@functools.cache
def qwen_hasher(vocab: int, base_rows: int, n: int, heads: int, eos_token: int) -> Any:
    """transformers' Qwen4Exp n-gram embedding with its table taken out, so that it gives ids."""
    modeling = importlib.import_module("transformers.models.qwen4_exp.modeling_qwen4_exp")
    config = SimpleNamespace(
        vocab_size=vocab,
        ngram_vocab_size_base=base_rows,
        ngram_size=n,
        heads_per_ngram=heads,
        eos_token_id=eos_token,
        seed=1234,
        make_ngram_vocab_size_divisible_by=1,
    )
    module = modeling.Qwen4ExpTextNGramEmbedding(config, embedding_dim=0, layer_idx=0)
    module.ngram_embedding.forward = lambda ids: ids[..., None]
    return module


def _logits_process() -> Any:
    return importlib.import_module("transformers.generation.logits_process")
