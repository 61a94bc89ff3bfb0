"""An n-gram embedding as a `torch.nn.Module`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed

from ngramops import NgramHash, embedding, ngram_embedding, ngram_ids
from ngramops._arrays import Array, DType

__all__ = ["NgramEmbedding"]


class NgramEmbedding(torch.nn.Module):  # type: ignore[misc]
    """A table of `hash.num_rows` by `width`, looked up as `ngram_embedding` does.

    When no gradient is needed, a call is that one launch. `sparse` makes the gradient of `weight`
    sparse, as in `torch.nn.Embedding`. With `pinned`, the table stays in pinned host memory
    wherever the module is moved, and the GPU reads it in place.

    With a process `group`, `weight` holds only this rank's rows, from `first_row` on. As in tensor
    parallelism, every rank passes the same tokens, gets the whole result, and must compute the same
    loss from it.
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
        """From the whole table. A rank copies only its own rows, so it may be memory-mapped."""
        module = cls(hash, 0, sparse=sparse, group=group, device="meta")
        if weight.ndim != 2 or len(weight) < hash.num_rows:
            raise ValueError(
                f"NgramEmbedding: weight must be 2-D, with the hash's {hash.num_rows} rows, "
                f"got shape {list(weight.shape)}"
            )
        rows = weight.detach()[module.first_row :][: len(module.weight)]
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

        `past` is the `table`, `rows`, `positions` and `store` of `ngram_ids`.
        """
        if self.weight.requires_grad and torch.is_grad_enabled():
            ids = ngram_ids(self.hash, tokens, counts, **past)
            return _Lookup.apply(self.weight, ids, self).flatten(-2)
        shard = {"first_row": self.first_row, **past}
        return self._completed(ngram_embedding(self.hash, self.weight, tokens, counts, **shard))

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
