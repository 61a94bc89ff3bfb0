"""A server's whole sampling step."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from ngramops import _native
from ngramops._arrays import CUPY, JAX, Array, Outputs, Shape, Stream, framework_of, stream_handle
from ngramops._call import call
from ngramops._docstrings import describes
from ngramops._drafts import DRAFT_ARGUMENTS, path_shape
from ngramops._op import Arguments, Op, batch_of, update_op
from ngramops._params import SamplingParams, token_ids
from ngramops._settings import value_checks
from ngramops._text import Vocabulary, handle_of


class Step(NamedTuple):
    tokens: Array
    """-1 for a row that drew none."""
    finished: Array
    """The `Finished` flags of each row's slot, as uint8."""
    log_probs: Array
    """NaN unless the request asked for `logprobs`."""
    ranks: Array
    top_tokens: Array
    """`[batch, max_logprobs]`, padded with -1."""
    top_log_probs: Array
    stops: Array
    """The index of the stop string that finished the request, or -1."""
    excess: Array
    """How many bytes at the end of the output are part of a stop string, or may become so."""


class Steps(NamedTuple):
    """`Step`'s arrays, each but `finished` with an axis of `n + 1`, and then `Verified`'s."""

    tokens: Array
    finished: Array
    log_probs: Array
    ranks: Array
    top_tokens: Array
    top_log_probs: Array
    stops: Array
    excess: Array
    counts: Array
    nodes: Array


def _outputs_for(rows: Shape, max_logprobs: int) -> Outputs:
    top = (*rows, max_logprobs)
    return (
        (rows, "int32"),
        (rows[:1], "uint8"),
        (rows, "float32"),
        (rows, "int32"),
        (top, "int32"),
        (top, "float32"),
        (rows, "int32"),
        (rows, "int32"),
    )


def _step_outputs(*arguments: Any) -> Outputs:
    logits, _, logits_rows, max_logprobs = arguments[5:9]
    return _outputs_for(batch_of(logits if logits_rows is None else logits_rows), max_logprobs)


def _verify_outputs(*arguments: Any) -> Outputs:
    path = path_shape(arguments[6])
    return (*_outputs_for(path, arguments[11]), (path[:1], "int32"), (path, "int32"))


_STEP = Op(
    "step_sampler",
    _step_outputs,
    result=lambda arrays: Step(*arrays),
    count=8,
    title="Sampler.step",
)
_VERIFY = Op(
    "verify_in_sampler",
    _verify_outputs,
    result=lambda arrays: Steps(*arrays),
    count=10,
    title="Sampler.verify",
)
_APPEND = update_op("append_to_sampler", title="Sampler.append")
_DEFAULT_PARAMS = SamplingParams()

_described = describes(
    **DRAFT_ARGUMENTS,
    slot="From 0 to `slots - 1`.",
    slots="`[batch]`: each row's slot, by default the row's index. A negative one marks padding, "
    "and no other may occur twice.",
)


def _as_tokens(name: str, tokens: Any) -> Any:
    """What the binding reads: an array, or a list or a tuple of ints. It refuses anything else."""
    as_is = isinstance(tokens, str | bytes) or hasattr(tokens, "__dlpack__")
    return (
        tokens
        if as_is or not isinstance(tokens, Iterable)
        else token_ids("Sampler.add", name, tokens)
    )


def _sequences(reasoning: Any) -> tuple[tuple[int, ...], ...]:
    if not isinstance(reasoning, list | tuple) or len(reasoning) != 2:
        raise TypeError("Sampler: reasoning must be a pair: the start token ids, and the end ones")
    return tuple(token_ids("Sampler", "reasoning", ids) for ids in reasoning)


class Sampler:
    """Holds requests in slots, and takes them from logits to their next tokens in one launch.

    Each method is ordered on its stream, waits for no GPU, and takes effect in a graph that has
    captured `step`. Any thread may call them, but the work of two calls must not run at once.

    Args:
        slots: How many requests it can hold.
        vocab_size: Up to 2**22. Logits may have more columns, which are never read.
        max_len: The most tokens of a prompt and its output together.
        like: An array whose framework allocates all the memory, on its device.
        eos_token_ids: A request finishes with `END` at one of these.
        max_logprobs: The most that a request's `logprobs` may be, up to 256.
        logprobs_mode: "raw" scores under `softmax(logits)`, and "processed" under the distribution
            that was drawn from.
        pool_bytes: The memory that the lists of all requests share. By default each slot has room
            for `allowed_token_ids`, 500 biases and 200 bad words at once.
        vocabulary: The tokens' text, for `stop`, `banned_strings` and DRY.
        reasoning: The token ids that open a model's reasoning, and those that close it, for
            `thinking_token_budget`. Each sequence has up to 256.
        stream: A CUDA stream or its handle; by default the framework's current one.
    """

    def __init__(
        self,
        slots: int,
        vocab_size: int,
        max_len: int,
        *,
        like: Array,
        eos_token_ids: int | Iterable[int] | None = (),
        max_logprobs: int = 20,
        logprobs_mode: str = "raw",
        pool_bytes: int | None = None,
        vocabulary: Vocabulary | None = None,
        reasoning: tuple[Iterable[int], Iterable[int]] | None = None,
        stream: Stream = None,
    ) -> None:
        self._framework = framework_of(like)
        if self._framework is JAX:
            raise ValueError(
                "Sampler: a sampler writes to its arrays, and JAX arrays cannot be written. Use "
                "apply_bitmask, apply_penalties, sample and score_tokens; or pass a NumPy, CuPy or "
                "torch array as like, and give step your JAX logits outside jit"
            )
        ends = token_ids("Sampler", "eos_token_ids", () if eos_token_ids is None else eos_token_ids)
        text = (
            None if vocabulary is None else handle_of("Sampler", vocabulary),
            None if reasoning is None else _sequences(reasoning),
        )
        options = _native.sampler_options(
            (like, slots, vocab_size, max_len, ends, max_logprobs, logprobs_mode, pool_bytes, *text)
        )
        memory_bytes = options.memory_bytes()
        slots, max_len = operator.index(slots), operator.index(max_len)
        handle = None if stream is None else stream_handle("Sampler", stream)
        self._arrays = tuple(
            self._framework.empty(like, shape, dtype, handle)
            for shape, dtype in (
                ((slots, max_len), "int32"),
                ((slots,), "int32"),
                ((slots,), "int32"),
                ((slots,), "uint8"),
                ((memory_bytes,), "uint8"),
            )
        )
        self._vocab_size = operator.index(vocab_size)
        self._settings = operator.index(max_logprobs), self._vocab_size, logprobs_mode
        self._handle = self._run(
            "Sampler", _native.create_sampler, (*self._arrays[1:], options), stream
        )

    @property
    def tokens(self) -> Array:
        """int32 `[slots, max_len]`: each prompt, its output, and then -1. Only read it."""
        return self._arrays[0]

    @property
    def lengths(self) -> Array:
        """int32 `[slots]`, of each prompt and its output together. Only read it."""
        return self._arrays[1]

    @property
    def prompt_lengths(self) -> Array:
        """int32 `[slots]`. Only read it."""
        return self._arrays[2]

    @property
    def finished(self) -> Array:
        """uint8 `[slots]`, of `Finished` flags. Only read it."""
        return self._arrays[3]

    @property
    def pool_free(self) -> int:
        """The bytes of the pool that no request holds. One request can take them all."""
        return int(self._handle.pool_free())

    @_described
    def add(
        self,
        slot: int,
        prompt: Iterable[int] | Array,
        params: SamplingParams | None = _DEFAULT_PARAMS,
        *,
        output: Iterable[int] | Array = (),
        stream: Stream = None,
    ) -> int:
        """Replaces all that the slot holds with a new request, and returns the request's seed.

        `prompt` is token ids: a list, or a 1-D array on the CPU or on the sampler's device. It may
        hold ids outside the vocabulary, and a run of -1 at its end is padding. `params` are the
        request's settings. `output` is what a pre-empted request had produced: with its seed, it
        goes on as if it had never stopped. If this raises, the slot is as it was.
        """
        params = _DEFAULT_PARAMS if params is None else params
        if not isinstance(params, SamplingParams):
            raise TypeError(
                f"Sampler.add: params must be SamplingParams, got {type(params).__name__}"
            )
        seed = self._framework.host_seed() if params.seed is None else params.seed
        output = () if output is None else output

        def add(*tokens: Any) -> None:
            arguments = (self._handle, slot, *tokens, params.__dict__["_handle"], seed)
            self._run("Sampler.add", _native.add_request, arguments, stream)

        try:
            add(prompt, output)
        except TypeError:  # Only the binding is quick at finding a token that is no plain int.
            add(_as_tokens("prompt", prompt), _as_tokens("output", output))
        return seed

    @_described
    def step(
        self,
        logits: Array,
        slots: Array | None = None,
        *,
        logits_rows: Array | None = None,
        bitmask: Array | None = None,
        bitmask_rows: Array | None = None,
        out: tuple[Array, ...] | None = None,
        stream: Stream = None,
    ) -> Step:
        """Draws each request's next token and appends it, in one launch. It writes no logits.

        Row `b` serves `slots[b]` from `logits[logits_rows[b]]`, under the grammar's mask
        `bitmask[bitmask_rows[b]]`; both indices default to `b`. Its token is that of::

            x = cast(logits[:, :vocab_size], "float32")
            apply_bitmask; ban all but allowed_token_ids; add logit_bias
            apply_penalties; penalize_repeats; ban_phrases; ban_repeats; ban_strings
            ban the end tokens until min_tokens
            sample(x, seed=[seed], offset=[length])

        A row whose slot is negative, finished or empty is not read, and gives -1. A row with a NaN
        or with nothing left gives -1 too, and finishes its request with `ERROR`.
        """
        arrays = self._arrays
        arguments = (*arrays, logits, slots, logits_rows, *self._settings, bitmask, bitmask_rows)
        step: Step = call(_STEP, arguments, out, stream, arrays)
        return step

    @_described
    def verify(
        self,
        logits: Array,
        drafts: Array,
        slots: Array | None = None,
        *,
        parents: Array | None = None,
        draft_probs: Array | None = None,
        first_rows: Array | None = None,
        bitmask: Array | None = None,
        bitmask_rows: Array | None = None,
        out: tuple[Array, ...] | None = None,
        stream: Stream = None,
    ) -> Steps:
        """Takes a `step` for each row on the path of `verify_draft`, in one launch.

        `logits` is `[batch, n + 1, vocab]`. Every edit sees the drafts before it, and a path ends
        at the token that finishes its request. `bitmask` has a mask for each row of logits.
        `bitmask_rows[b]` is where request `b`'s masks begin instead, or negative for none.
        """
        arrays, given = self._arrays, (logits, drafts, parents, draft_probs, first_rows, slots)
        arguments = (*arrays, *given, *self._settings, bitmask, bitmask_rows)
        steps: Steps = call(_VERIFY, arguments, out, stream, arrays)
        return steps

    @_described
    def append(self, tokens: Array, slots: Array | None = None, *, stream: Stream = None) -> None:
        """Records the caller's `tokens`, `[batch]` or `[batch, n]`, as `step` records its own.

        Negative ones are skipped, and so are those after the one that finishes a request.
        """
        arrays = self._arrays
        call(_APPEND, (*arrays, self._vocab_size, tokens, slots), None, stream, arrays)

    @_described
    def fork(
        self, source: int, target: int, *, seed: int | None = None, stream: Stream = None
    ) -> int:
        """Copies the request in slot `source` to slot `target`, and returns the copy's seed.

        By default `seed` follows from the source's seed and its number of forks so far, so the
        copies differ from each other, and a seeded request repeats.
        """
        arguments = (self._handle, source, target, seed)
        derived: int = self._run("Sampler.fork", _native.fork_request, arguments, stream)
        return derived if seed is None else int(seed)

    @_described
    def remove(self, slot: int, *, stream: Stream = None) -> None:
        """Makes the slot as if it had never been added, and frees its lists."""
        self._run("Sampler.remove", _native.remove_request, (self._handle, slot), stream)

    def _run(self, op: str, kernel: Any, arguments: Arguments, stream: Stream) -> Any:
        tokens = self._arrays[0]
        handle = None if stream is None else stream_handle(op, stream)
        usual = CUPY.current_stream(tokens) if self._framework is CUPY else None
        return kernel((tokens, *arguments), (), 0, handle, usual, value_checks.get())

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "Sampler: it cannot be pickled or copied; add each request to a new one, with its seed "
            "and its output"
        )
