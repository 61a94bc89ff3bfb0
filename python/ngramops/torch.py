"""An n-gram embedding as a `torch.nn.Module`.

Importing this module also registers the op that `torch.export.load` needs.
"""

import hashlib
import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed

from ngramops import NgramHash, _torch_trace, embedding, ngram_embedding, ngram_ids  # noqa: F401
from ngramops._arrays import Array, DType

__all__ = ["NgramEmbedding"]

_IDENTITY = struct.Struct("<16sII")
"""What a checkpoint says of its table: the hash's digest, the first row, and the number of rows."""


class NgramEmbedding(torch.nn.Module):  # type: ignore[misc]
    """A table of `hash.num_rows` by `width`, looked up as `ngram_embedding` does.

    When no gradient is needed, a call is that one launch. `sparse` makes the gradient of `weight`
    sparse, as in `torch.nn.Embedding`. With `pinned`, the table stays in pinned host memory
    wherever the module is moved, and the GPU reads it in place.

    With a process `group`, `weight` holds only this rank's rows, from `first_row` on. As in tensor
    parallelism, every rank passes the same tokens, gets the whole result, and must compute the same
    loss from it. `device` and `dtype` are those of `weight`.
    """

    def __init__(
        self,
        hash: NgramHash,
        width: int,
        *,
        sparse: bool = False,
        pinned: bool = False,
        group: Any = None,
        device: Any = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if not isinstance(hash, NgramHash):
            raise TypeError(f"NgramEmbedding: hash must be an NgramHash, got {type(hash).__name__}")
        self.hash, self.sparse, self.pinned, self.group = hash, sparse, pinned, group
        rank, ranks = (0, 1) if group is None else (group.rank(), group.size())
        self.first_row = hash.num_rows * rank // ranks
        rows = hash.num_rows * (rank + 1) // ranks - self.first_row
        place = {"device": "cpu", "pin_memory": True} if pinned else {"device": device}
        self.weight = torch.nn.Parameter(torch.empty(rows, width, dtype=dtype, **place))
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        hash: NgramHash,
        weight: Array,
        *,
        freeze: bool = True,
        sparse: bool = False,
        pinned: bool = False,
        group: Any = None,
    ) -> "NgramEmbedding":
        """From `weight`, the whole table for `hash`, in any framework. `freeze` stops its training.

        A tensor or a writable NumPy array is shared, and any other is copied. A rank copies only
        its own rows, so the table may be memory-mapped. `sparse`, `pinned` and `group` are as in
        the constructor.
        """
        module = cls(hash, 0, sparse=sparse, group=group, device="meta")
        if weight.ndim != 2 or len(weight) < hash.num_rows:
            raise ValueError(
                f"NgramEmbedding: weight must be 2-D, with the hash's {hash.num_rows} rows, "
                f"got shape {list(weight.shape)}"
            )
        rows = _as_tensor(weight[module.first_row :][: len(module.weight)])
        if pinned:
            rows = rows.cpu().pin_memory()
        elif group is not None:
            rows = rows.clone()
        module.weight, module.pinned = torch.nn.Parameter(rows, requires_grad=not freeze), pinned
        return module

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight)

    def forward(self, tokens: Array, counts: Array | None = None, **past: Any) -> Array:
        """`tokens.shape + [hash.columns * width]`.

        `tokens` and `counts` are as for `ngram_ids`, and `past` is its `table`, `rows`, `positions`
        and `store`.
        """
        if self.weight.requires_grad and torch.is_grad_enabled():
            ids = ngram_ids(self.hash, tokens, counts, **past)
            return _Lookup.apply(self.weight, ids, self).flatten(-2)
        shard = {"first_row": self.first_row, **past}
        return self._completed(ngram_embedding(self.hash, self.weight, tokens, counts, **shard))

    def get_extra_state(self) -> Array:
        """A tensor, which every checkpoint format can hold."""
        identity = _IDENTITY.pack(_digest(self.hash), self.first_row, len(self.weight))
        return torch.tensor(list(identity), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Array) -> None:
        """`_load_from_state_dict` has checked it."""

    def _load_from_state_dict(self, state: dict[str, Array], prefix: str, *rest: Any) -> None:
        """Refuses another hash's table or another rank's shard, before anything is copied."""
        # A checkpoint of format version 1 holds only the weight.
        saved: Array = state.setdefault(f"{prefix}_extra_state", self.get_extra_state())
        digest, first_row, rows = _IDENTITY.unpack(bytes(map(int, saved.tolist())))
        if digest != _digest(self.hash):
            raise RuntimeError(
                f"NgramEmbedding: {prefix}weight was saved with another hash than this module's, "
                "so its rows belong to other n-grams"
            )
        if rows == len(self.weight) and first_row != self.first_row:
            raise RuntimeError(
                f"NgramEmbedding: {prefix}weight is the shard from row {first_row}, and this rank "
                f"holds the one from row {self.first_row}"
            )
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"{self.hash}, shape={list(self.weight.shape)}, first_row={self.first_row}"

    def _completed(self, partial: Array) -> Array:
        if self.group is not None:
            torch.distributed.all_reduce(partial, group=self.group)
        return partial

    def _apply(self, fn: Callable[[Array], Array], recurse: bool = True) -> Any:
        """What `to`, `cuda` and `half` call. A pinned table takes the new dtype only."""

        def convert(tensor: Array) -> Array:
            converted = tensor.to(fn(torch.empty(0, dtype=tensor.dtype, device="cpu")).dtype)
            return converted if converted.is_sparse else converted.pin_memory()

        return super()._apply(convert if self.pinned else fn, recurse)


def _digest(hash: NgramHash) -> bytes:
    """Of what decides the ids. Checkpoints hold it, so it must never change."""
    given = hash._arguments()
    columns = zip(given["multipliers"], given["orders"], strict=True)
    parts = [
        [multipliers[:order] for multipliers, order in columns],
        *(given[name] for name in ("moduli", "combine", "offsets", "token_map", "pad")),
        *(sorted(set(given[name])) for name in ("eos_tokens", "ignore_tokens")),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]


def _as_tensor(array: Array) -> Array:
    if isinstance(array, torch.Tensor):
        return array.detach()
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array).clone()
    writable = array if array.flags.writeable else array.copy()
    bits = torch.from_numpy(writable.view(f"i{array.itemsize}"))  # It knows no bfloat16.
    return bits.view(getattr(torch, array.dtype.name))


class _Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, weight: Array, ids: Array, module: NgramEmbedding) -> Array:
        context.save_for_backward(ids)
        context.shape, context.device = weight.shape, weight.device
        context.first_row, context.sparse = module.first_row, module.sparse
        return module._completed(embedding(weight, ids, first_row=module.first_row))

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, None, None]:
        (ids,) = context.saved_tensors
        rows = ids.flatten().to(context.device, torch.int64) - context.first_row
        values = gradient.flatten(0, -2).to(context.device)
        own = (rows >= 0) & (rows < context.shape[0])
        if context.sparse:
            entries = (rows[own][None], values[own], context.shape)
            return torch.sparse_coo_tensor(*entries, check_invariants=False), None, None
        # Masking would wait for the GPU, so padding and other ranks' ids add zeros to row 0.
        total = values.new_zeros(context.shape)
        if len(total) > 0:
            total.index_add_(0, rows * own, torch.where(own[:, None], values, 0))
        return total, None, None
