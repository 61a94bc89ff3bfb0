"""The hash from the last n tokens to rows of an embedding table."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from ngramops import _native
from ngramops._arrays import Array, as_lists
from ngramops._prepared import Prepared

Integers: TypeAlias = Iterable[int] | Array


class NgramHash(Prepared):
    """Maps a token and those before it to one table row for each column.

    With `v[j]` the token `j` places back, through `token_map` if there is one::

        mixed = sum(v[j] * multipliers[c][j] for j in range(orders[c]))  # "xor": wraps in 64 bits
        ids[c] = offsets[c] + mixed % moduli[c]

    `combine="xor"` takes the place of the sum. `v[j]` is `pad` from the first stop on: the row's
    start, a negative token, one of `ignore_tokens`, one outside `token_map`, or, for `j > 0`, one
    of `eos_tokens`. `offsets` defaults to the running sum of `moduli`.

    Limits: orders 1 to 16, 256 columns, fewer than 2^31 rows, "add" multipliers below 2^31.
    The object is immutable, picklable and safe to share between threads.
    """

    _columns: int

    def __init__(
        self,
        orders: Integers,
        multipliers: Iterable[Integers] | Array,
        moduli: Integers,
        *,
        combine: Literal["add", "xor"] = "add",
        offsets: Integers | None = None,
        token_map: Integers | None = None,
        pad: int = 0,
        eos_tokens: Integers = (),
        ignore_tokens: Integers = (),
    ) -> None:
        arguments = (
            _listed("orders", orders),
            as_lists("NgramHash", "multipliers", multipliers, depth=2),
            _listed("moduli", moduli),
            combine,
            _listed("offsets", offsets),
            _listed("token_map", token_map),
            pad,
            _listed("eos_tokens", eos_tokens),
            _listed("ignore_tokens", ignore_tokens),
        )
        self._set_handle(_native.NgramHash.general(arguments))

    @classmethod
    def longcat(
        cls,
        vocab_size: int,
        base_rows: int,
        n: int,
        k: int,
        *,
        eos_token: int,
        ignore_tokens: Integers = (),
    ) -> "NgramHash":
        """LongCat's hash: `k` columns for each order from 2 to `n`.

        Column `c` has `base_rows + 2 * c + 1` rows, and its multipliers are powers of `vocab_size`.
        No n-gram reaches back across `eos_token`, or holds one of `ignore_tokens`.
        """
        ignored = _listed("ignore_tokens", ignore_tokens)
        return cls._of(_native.NgramHash.longcat((vocab_size, base_rows, n, k, eos_token, ignored)))

    @classmethod
    def qwen(
        cls,
        vocab_size: int,
        base_rows: int,
        n: int,
        heads: int,
        *,
        eos_token: int,
        layer: int = 0,
        seed: int = 1234,
    ) -> "NgramHash":
        """Qwen4's hash for the `layer`th of its n-gram layers.

        It has `heads` columns for each order from 2 to `n`, of a prime number of rows from
        `base_rows` on. The multipliers depend on `seed` and `vocab_size`. No n-gram reaches back
        across `eos_token`.
        """
        return cls._of(
            _native.NgramHash.qwen((vocab_size, base_rows, n, heads, eos_token, layer, seed))
        )

    @classmethod
    def engram(
        cls,
        vocab_size: int,
        base_rows: int,
        n: int,
        heads: int,
        *,
        layer_ids: Integers,
        layer: int,
        pad_token: int,
        token_map: Integers | None = None,
        ignore_tokens: Integers = (),
        seed: int = 0,
    ) -> "NgramHash":
        """DeepSeek Engram's hash for `layer`, one of `layer_ids`.

        It has `heads` columns for each order from 2 to `n`, of a prime number of rows from
        `base_rows` on. The multipliers depend on `seed`. `vocab_size` is the size after
        `token_map`. `pad_token`, an id before it, stands in for `ignore_tokens` and missing tokens.
        """
        arguments = (
            *(vocab_size, base_rows, n, heads, _listed("layer_ids", layer_ids), layer, pad_token),
            *(_listed("token_map", token_map), _listed("ignore_tokens", ignore_tokens), seed),
        )
        return cls._of(_native.NgramHash.engram(arguments))

    @property
    def columns(self) -> int:
        return self._columns

    @property
    def num_rows(self) -> int:
        """The rows that a table needs."""
        return int(self._handle.num_rows)

    @property
    def moduli(self) -> tuple[int, ...]:
        return tuple(self._handle.moduli)

    @property
    def multipliers(self) -> tuple[tuple[int, ...], ...]:
        return tuple(map(tuple, self._handle.multipliers))

    @property
    def offsets(self) -> tuple[int, ...]:
        """Each column's first row."""
        return tuple(self._handle.offsets)

    def __repr__(self) -> str:
        return f"<NgramHash of {self.columns} columns and {self.num_rows} rows>"

    @classmethod
    def _of(cls, handle: Any) -> "NgramHash":
        made = cls.__new__(cls)
        made._set_handle(handle)
        return made

    def _set_handle(self, handle: Any) -> None:
        super()._set_handle(handle)
        self.__dict__["_columns"] = handle.columns  # torch.compile cannot look into the handle.

    def _arguments(self) -> dict[str, Any]:
        return dict(self._handle.arguments())

    def _restore(self, arguments: dict[str, Any]) -> None:
        NgramHash.__init__(self, **arguments)


def _listed(name: str, items: Integers | None) -> Any:
    return as_lists("NgramHash", name, items)
