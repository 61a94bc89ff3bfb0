"""The per-slot state of a decoding engine."""

import dataclasses
import enum
from typing import Any

from ngramops import _native
from ngramops._arrays import Array, Outputs, Stream, shape_of
from ngramops._call import call
from ngramops._docstrings import PER_ROW, describes
from ngramops._op import Arguments, Floats, Ints, Op, size_within, update_op


class Finished(enum.IntFlag):
    """Why a request has finished. In a `DecodeState`, `STOP` and `SKIP` are for callers to set."""

    END = 1
    STOP = 2
    LENGTH = 4
    SKIP = 8
    ERROR = 16


_described = describes(
    state="The state to update.",
    slots="`[batch]`: each row's slot, by default the row's index. A negative one marks padding.",
    tokens="`[batch]` of int32 or int64.",
    log_probs="`[batch]` of floats.",
    top_p=f"From 0 to 1. {PER_ROW}",
    top_k=f"0 or less keeps all tokens. {PER_ROW}",
    skip=f"Whether steps pass the slot by. {PER_ROW}",
    max_length=f"The most tokens that the slot takes. {PER_ROW}",
    decay=f"Multiplies `top_p` after each token. {PER_ROW}",
    top_p_min=f"Where the decay stops. {PER_ROW}",
    reset_token=f"Restores `initial_top_p`. {PER_ROW}",
)


@dataclasses.dataclass(kw_only=True, eq=False)
class DecodeState:
    """Arrays indexed by slot, from `create` or from your own buffers.

    Floats are float32, and integers int32 or int64. A slot is live when it has no `finished` flag
    and no `skip`. In each op, row `b` uses slot `slots[b]` (by default `b`), and a negative slot
    marks a padding row.

    `tokens` and `log_probs` are `[slots, max_len]`, and `end_tokens` is `[slots, max_end_tokens]`.
    The rest are `[slots]`: the progress (`lengths`, `cum_log_probs`, `finished`, `request_counts`),
    and what `configure` sets (`max_lengths`, `skip`, `top_k`, `top_p`, `initial_top_p`, `decay`,
    `top_p_min`, `reset_tokens`).
    """

    tokens: Array
    log_probs: Array
    end_tokens: Array
    lengths: Array
    max_lengths: Array
    cum_log_probs: Array
    skip: Array
    """bool or uint8."""
    top_k: Array
    top_p: Array
    initial_top_p: Array
    decay: Array
    top_p_min: Array
    reset_tokens: Array
    finished: Array
    """uint8, of `Finished` flags."""
    request_counts: Array = None
    """How many requests each slot has had before its present one. It is allocated if omitted."""

    def __post_init__(self) -> None:
        slots = shape_of(self.lengths) if self.request_counts is None else ()
        if len(slots) == 1:  # Otherwise an op will refuse `lengths` by name.
            self.request_counts = self.create(slots[0], 1, like=self.lengths).request_counts

    def __setstate__(self, fields: dict[str, Array]) -> None:
        """Pickles of format version 1 have no `request_counts`."""
        self.__dict__.update(fields)
        self.__post_init__()

    @classmethod
    @describes()
    def create(
        cls,
        slots: int,
        max_len: int,
        *,
        like: Array,
        max_end_tokens: int = 1,
        stream: Stream = None,
    ) -> "DecodeState":
        """A new state of `slots` slots, in the framework and on the device of the array `like`.

        Each slot has room for `max_len` tokens and `max_end_tokens` end tokens.
        """
        arrays = call(_CREATE, (like, slots, max_len, max_end_tokens), None, stream)
        return cls(**dict(zip(_FIELDS, arrays, strict=True)))

    @_described
    def configure(
        self,
        slots: Array | None = None,
        *,
        top_p: Floats | None = None,
        top_k: Ints | None = None,
        skip: Ints | None = None,
        end_tokens: Ints | None = None,
        max_length: Ints | None = None,
        decay: Floats | None = None,
        top_p_min: Floats | None = None,
        reset_token: Ints | None = None,
        stream: Stream = None,
    ) -> None:
        """Scatters the arguments that are given to the slots: by default, to all.

        `top_p` also sets `initial_top_p`. `end_tokens` is one a slot, or `[batch, max_end_tokens]`.
        """
        arrays = arrays_of("DecodeState.configure", self)
        settings = (top_p, top_k, skip, end_tokens, max_length, decay, top_p_min, reset_token)
        call(_CONFIGURE, (*arrays, slots, *settings), None, stream, arrays)

    @_described
    def reset(self, slots: Array | None = None, *, stream: Stream = None) -> None:
        """Readies slots for new requests.

        It clears `tokens`, `log_probs`, `finished`, `lengths` and `cum_log_probs`, and restores
        `initial_top_p`. A slot that held a request adds 1 to its `request_counts`.
        """
        arrays = arrays_of("DecodeState.reset", self)
        call(_RESET, (*arrays, slots), None, stream, arrays)


_FIELDS = _native.state_fields()
"""The dtype of each array, and the name of its second dimension if it has one."""


def arrays_of(op: str, state: DecodeState) -> Arguments:
    """In the order of the fields, which is the binding's."""
    if not isinstance(state, DecodeState):
        raise TypeError(f"{op}: state must be a DecodeState, got {type(state).__name__}")
    return tuple([getattr(state, name) for name in _FIELDS])


def _state_outputs(like: Array, *sizes: Any) -> Outputs:
    slots, max_len, ends = (size_within(size, 2**31 - 1) for size in sizes)
    shapes = {None: (slots,), "max_len": (slots, max_len), "max_end_tokens": (slots, ends)}
    return [(shapes[columns], dtype) for dtype, columns in _FIELDS.values()]


_CREATE = Op("create_state", _state_outputs, result=tuple, count=None, title="DecodeState.create")
_CONFIGURE = update_op("configure_state", title="DecodeState.configure")
_RESET = update_op("reset_state", title="DecodeState.reset")
_RECORD_TOKENS = update_op("record_tokens")
_DECAY_TOP_P = update_op("decay_top_p")


@_described
def record_tokens(
    state: DecodeState,
    tokens: Array,
    log_probs: Array | None = None,
    slots: Array | None = None,
    *,
    stream: Stream = None,
) -> None:
    """Stores each token, with its log-probability (by default 0), at its live slot's length.

    A negative token sets `ERROR`. An end token sets `END`. Any other grows the length, and sets
    `LENGTH` on reaching `max_lengths[slot]` or `max_len`.
    """
    arrays = arrays_of("record_tokens", state)
    call(_RECORD_TOKENS, (*arrays, tokens, log_probs, slots), None, stream, arrays)


@_described
def decay_top_p(
    state: DecodeState, tokens: Array, slots: Array | None = None, *, stream: Stream = None
) -> None:
    """Decays the top-p of each slot whose token is not negative.

    It becomes::

        top_p = initial_top_p if token == reset_token else max(top_p * decay, top_p_min)
    """
    arrays = arrays_of("decay_top_p", state)
    call(_DECAY_TOP_P, (*arrays, tokens, slots), None, stream, arrays)
