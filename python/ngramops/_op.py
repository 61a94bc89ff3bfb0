"""What an op is to Python: a kernel, its outputs, and how to run it at once."""

import operator
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from ngramops import _native
from ngramops._arrays import (
    CUPY,
    DTYPE_NAMES,
    Array,
    Framework,
    Outputs,
    Shape,
    Stream,
    dtype_of,
    shape_of,
    stream_handle,
)
from ngramops._settings import value_checks

Floats: TypeAlias = float | Array
"""A number for the whole batch, or an array of `[batch]`."""
Ints: TypeAlias = int | Array
"""A number for the whole batch, or an array of `[batch]`."""

Arguments: TypeAlias = tuple[Any, ...]

OPS: dict[str, "Op"] = {}


class RandomArguments(NamedTuple):
    """Where a sampling op has these among its arguments."""

    seed: int
    uniform: int
    offset: int | None = None
    greedy: tuple[tuple[int, float], ...] = ()
    """Places, each with the number there that leaves only the first token."""
    rows: int = 0
    """An array with one row for each seed."""

    def lack_seed(self, arguments: Arguments) -> bool:
        """Whether the result would depend on a random number that the caller did not give."""
        if arguments[self.seed] is not None or arguments[self.uniform] is not None:
            return False
        return not any(
            [isinstance(arguments[i], Real) and arguments[i] == value for i, value in self.greedy]
        )

    def with_seeds(self, arguments: Arguments, seeds: Array) -> Arguments:
        filled = list(arguments)
        filled[self.seed] = seeds
        if self.offset is not None and filled[self.offset] is None:
            filled[self.offset] = 0
        return tuple(filled)


class Op:
    """A kernel of the native module, which takes the arguments and then the outputs.

    `outputs` gives each output's shape and dtype from the arguments. It must accept wrong ones too,
    because the kernel is what refuses them. There is one output, returned bare, unless `result`
    makes the return value from `count` of them (None: any number). Argument `like` gives the
    framework and the device. `scratch` gives the bytes of a workspace to pass last, or None.
    """

    def __init__(
        self,
        name: str,
        outputs: Callable[..., Outputs],
        *,
        like: int = 0,
        result: Callable[[Sequence[Array]], Any] | None = None,
        count: int | None = 1,
        scratch: Callable[..., int | None] | None = None,
        random: RandomArguments | None = None,
        title: str | None = None,
    ) -> None:
        self.name = name
        self.title = title or name
        self.kernel = getattr(_native, name)
        self.outputs = outputs
        self.like = like
        self.result = result
        self.count = count
        self.scratch = scratch
        self.random = random
        self.has_one_array = result is None and scratch is None
        self.seed = like if random is None else random.seed
        """The seed's place; for an op that has none, that of an argument which is never None."""
        OPS[name] = self

    def unpack(self, out: Any) -> Arguments:
        """The arrays of an `out=` argument."""
        if self.result is None:
            return (out,)
        if not isinstance(out, tuple | list):
            raise TypeError(
                f"{self.title}: out must be a tuple of arrays, got {type(out).__name__}"
            )
        if self.count is not None and len(out) != self.count:
            raise ValueError(f"{self.title}: out must hold {self.count} arrays, got {len(out)}")
        return tuple(out)

    def pack(self, outputs: Sequence[Array]) -> Any:
        return outputs[0] if self.result is None else self.result(outputs)

    def describe(self, arguments: Arguments) -> Outputs:
        """`outputs`, with a stand-in for each dtype that the kernel will refuse."""
        outputs = self.outputs(*arguments)
        for _, dtype in outputs:
            if dtype not in DTYPE_NAMES:
                return [(shape, t if t in DTYPE_NAMES else "float32") for shape, t in outputs]
        return outputs


def update_op(name: str, *, like: int = 0, title: str | None = None) -> Op:
    """An op that only writes to its arguments, and returns None."""
    return Op(name, lambda *_: (), like=like, result=lambda _: None, count=0, title=title)


def run(
    op: Op, framework: Framework, arguments: Arguments, outputs: Arguments | None, stream: Stream
) -> Arguments:
    """Runs the kernel now, into `outputs` or else into new arrays, and returns them."""
    like = arguments[op.like]
    if stream is not None:
        stream = stream_handle(op.title, stream)
    if op.random is not None and op.random.lack_seed(arguments):
        seeds = framework.seeds(like, batch_of(arguments[op.random.rows]), stream)
        if seeds is not None:
            arguments = op.random.with_seeds(arguments, seeds)
    given = () if outputs is None else outputs
    made: Arguments = ()
    if outputs is None:
        outputs = made = framework.empty_all(like, op.describe(arguments), stream)
    if op.scratch is not None and (size := op.scratch(*arguments)) is not None:
        made += (framework.empty(like, (size,), "uint8", stream),)
    usual = CUPY.current_stream(like) if framework is CUPY else None
    op.kernel(arguments, given + made, len(made), stream, usual, value_checks.get())
    return outputs


def batch_of(array: Array) -> Shape:
    shape = shape_of(array)
    return (shape[0],) if shape else ()


def like_first(array: Array, *_: Any) -> Outputs:
    return ((shape_of(array), dtype_of(array)),)


def one_id_a_row(array: Array, *_: Any) -> Outputs:
    return ((batch_of(array), "int32"),)


def size_within(value: Any, limit: int) -> int:
    """An argument that sizes an output; 0 if the kernel will refuse it."""
    if not isinstance(value, int):
        if not hasattr(value, "__index__") or hasattr(value, "__dlpack__"):
            return 0
        value = operator.index(value)
    return int(value) if 0 <= value <= limit else 0
