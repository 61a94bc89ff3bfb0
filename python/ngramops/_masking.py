"""Logit edits and look-ups that depend on a row's token history."""

import math
from typing import Any, NamedTuple

from ngramops._arrays import Array, Outputs, Stream
from ngramops._call import call
from ngramops._docstrings import PER_ROW, describes
from ngramops._op import Floats, Ints, Op, batch_of, like_first, size_within
from ngramops._text import StringSet
from ngramops._trie import TokenTrie


class Matches(NamedTuple):
    ends: Array
    """The column past each match's last token, or -1."""
    phrases: Array
    """The index of its phrase, or -1."""


class StringMatches(NamedTuple):
    ends: Array
    """The column past the token in which each match ends, or -1."""
    strings: Array
    """The index of its string, or -1."""
    excess: Array
    """The bytes from its start to the end of that token, which a server cuts off; or 0."""


def _match_outputs(history: Array, rows: Array | None, *_: Any) -> Outputs:
    return ((batch_of(history if rows is None else rows), "int32"),) * 2


def _string_match_outputs(*arguments: Any) -> Outputs:
    return (_match_outputs(*arguments)[0],) * 3


def _draft_outputs(
    history: Array, rows: Array | None, starts: Ints, ends: Ints, count: int, *_: Any
) -> Outputs:
    return (((*batch_of(history if rows is None else rows), size_within(count, 2**30)), "int32"),)


_MASK_CONTINUATIONS = Op("mask_continuations", like_first)
_BAN_PHRASES = Op("ban_phrases", like_first)
_BIAS_PHRASES = Op("bias_phrases", like_first)
_ALLOW_PHRASES = Op("allow_phrases", like_first)
_BAN_REPEATS = Op("ban_repeats", like_first)
_APPLY_PENALTIES = Op("apply_penalties", like_first)
_APPLY_BITMASK = Op("apply_bitmask", like_first)
_FIND_PHRASES = Op("find_phrases", _match_outputs, result=lambda arrays: Matches(*arrays), count=2)
_PENALIZE_REPEATS = Op("penalize_repeats", like_first)
_BAN_STRINGS = Op("ban_strings", like_first)
_FIND_STRINGS = Op(
    "find_strings", _string_match_outputs, result=lambda arrays: StringMatches(*arrays), count=3
)
_PROPOSE_DRAFT = Op("propose_draft", _draft_outputs)


HISTORY_ARGUMENTS = dict(
    history="`[history_rows, length]` of int32 or int64. Row `b`'s history is `h = "
    "history[rows[b], starts[b]:ends[b]]`. A negative token matches nothing.",
    rows="`[batch]`; by default `0..batch-1`. A negative entry leaves that row alone.",
    starts=f"The first column of each history. {PER_ROW}",
    ends="The column past each history; by default the row's end, less trailing negative tokens. "
    f"{PER_ROW}",
)
_described = describes(
    **HISTORY_ARGUMENTS,
    logits="`[batch, vocab]` of float32, float16 or bfloat16. The edited logits are returned, and "
    "`out=logits` edits them in place.",
    trie="The phrases.",
    strings="A `StringSet`. The text of a history is the bytes of its tokens, joined.",
    groups="Which group of phrases or strings each row uses. A negative one leaves the row alone. "
    f"{PER_ROW}",
    n=f"The n-gram's length. {PER_ROW}",
    window=f"If above 0, only that many of the latest tokens count. {PER_ROW}",
    exempt="A 1-D array of tokens that are never banned.",
    repetition=f"Above 0. {PER_ROW}",
    presence=f"Subtracted once. {PER_ROW}",
    frequency=f"Subtracted for each occurrence. {PER_ROW}",
    output_starts=f"The column at which the output begins. {PER_ROW}",
    multiplier=f"The penalty at `allowed_length`; 0 or more. {PER_ROW}",
    base=f"What each further token multiplies it by; 1 or more. {PER_ROW}",
    allowed_length=f"The shortest repeat whose next token is penalised; 1 or more. {PER_ROW}",
    breakers="A 1-D array of tokens that no repeat crosses, and that are never penalised.",
    since=f"The history's end before this step. {PER_ROW}",
)


@_described
def mask_continuations(
    logits: Array,
    trie: TokenTrie,
    history: Array,
    *,
    reverse: bool = False,
    fill: float = -math.inf,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Stores `fill` at each token that continues a phrase from a non-empty suffix of the history::

        {p[n] for p in phrases for n in range(1, len(p)) if h[-n:] == p[:n]}

    With `reverse`, it stores `fill` at all the others.
    """
    arguments = (logits, history, rows, starts, ends, trie, groups, reverse, fill)
    return call(_MASK_CONTINUATIONS, arguments, out, stream)


@_described
def ban_phrases(
    logits: Array,
    trie: TokenTrie,
    history: Array,
    *,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Stores -inf at each phrase's last token if the history ends with the rest of the phrase."""
    return call(_BAN_PHRASES, (logits, history, rows, starts, ends, trie, groups), out, stream)


@_described
def bias_phrases(
    logits: Array,
    trie: TokenTrie,
    history: Array,
    *,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """As `ban_phrases`, but adds the phrase's value.

    Several matches on one token are summed in float32, shortest phrase first, and then added.
    """
    return call(_BIAS_PHRASES, (logits, history, rows, starts, ends, trie, groups), out, stream)


@_described
def allow_phrases(
    logits: Array,
    trie: TokenTrie,
    history: Array,
    *,
    end_token: int,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Bans every token but those with which the whole history stays a prefix of a phrase.

    `end_token` is kept if the history is a whole phrase, or is off the trie. Pass the prompt's
    length as `starts`.
    """
    arguments = (logits, history, rows, starts, ends, trie, groups, end_token)
    return call(_ALLOW_PHRASES, arguments, out, stream)


@_described
def ban_repeats(
    logits: Array,
    history: Array,
    *,
    n: Ints,
    window: Ints = 0,
    exempt: Array | None = None,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Bans each token that would repeat an n-gram of the history, or of its last `window` tokens.

    `n=1` bans every token seen, and `n=0` none.
    """
    arguments = (logits, history, rows, starts, ends, n, window, exempt)
    return call(_BAN_REPEATS, arguments, out, stream)


@_described
def apply_penalties(
    logits: Array,
    history: Array,
    *,
    repetition: Floats = 1.0,
    presence: Floats = 0.0,
    frequency: Floats = 0.0,
    output_starts: Ints = 0,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Penalises each distinct token of the history once, in float32::

        x = x / repetition if x > 0 else x * repetition
        x -= frequency * count + presence if count else 0

    `count` is how often the token occurs from column `output_starts` on.
    """
    penalties = (repetition, presence, frequency, output_starts)
    return call(_APPLY_PENALTIES, (logits, history, rows, starts, ends, *penalties), out, stream)


@_described
def penalize_repeats(
    logits: Array,
    history: Array,
    *,
    multiplier: Floats,
    base: Floats = 1.75,
    allowed_length: Ints = 2,
    window: Ints = 0,
    breakers: Array | None = None,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """DRY: penalises each token by the length of the repeat that it would extend.

    Let `m` be the longest suffix of the history, with no breaker in it, that occurred earlier
    followed by the token. If `m >= allowed_length` and the token is no breaker::

        x -= multiplier * base ** (m - allowed_length)

    A finite logit stays finite.
    """
    penalty = (multiplier, base, allowed_length, window, breakers)
    return call(_PENALIZE_REPEATS, (logits, history, rows, starts, ends, *penalty), out, stream)


@_described
def ban_strings(
    logits: Array,
    strings: StringSet,
    history: Array,
    *,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Bans exactly the tokens whose bytes would complete a string, however it is tokenised."""
    return call(_BAN_STRINGS, (logits, history, rows, starts, ends, strings, groups), out, stream)


@_described
def find_strings(
    strings: StringSet,
    history: Array,
    *,
    since: Ints = 0,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: tuple[Array, Array, Array] | None = None,
    stream: Stream = None,
) -> StringMatches:
    """The first string to end in a token at column `since` or later; of several, the longest.

    It returns three int32 arrays of `[batch]`: the column past that token, the string's index, and
    the number of bytes from the match's start to the token's end. Without a match: -1, -1 and 0.
    """
    arguments = (history, rows, starts, ends, strings, groups, since)
    matches: StringMatches = call(_FIND_STRINGS, arguments, out, stream)
    return matches


@_described
def apply_bitmask(
    logits: Array,
    bitmask: Array,
    *,
    rows: Array | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Stores -inf at each token that a grammar's mask, from xgrammar or llguidance, leaves out.

    `bitmask` is int32 `[masks, words]`, and row `b` keeps token `t` if::

        t // 32 < words and bitmask[rows[b], t // 32] >> (t % 32) & 1
    """
    return call(_APPLY_BITMASK, (logits, bitmask, rows), out, stream)


@_described
def find_phrases(
    trie: TokenTrie,
    history: Array,
    *,
    since: Ints = 0,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    groups: Ints = 0,
    out: tuple[Array, Array] | None = None,
    stream: Stream = None,
) -> Matches:
    """The first phrase of each history to end after column `since`; of several, the longest.

    It returns two int32 arrays of `[batch]`: the match's end and its phrase's index, or -1 and -1.
    """
    matches: Matches = call(
        _FIND_PHRASES, (history, rows, starts, ends, trie, groups, since), out, stream
    )
    return matches


@_described
def propose_draft(
    history: Array,
    *,
    count: int,
    max_n: int = 4,
    min_n: int = 1,
    latest: bool = True,
    end_token: int | None = None,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Prompt lookup: `[batch, count]` tokens that followed the history's suffix before.

    It takes the longest suffix of `min_n` to `max_n` tokens that occurs earlier, at its `latest` or
    else its earliest occurrence. The draft is int32. It is cut before `end_token` or a negative
    token, and padded with -1.
    """
    arguments = (history, rows, starts, ends, count, max_n, min_n, latest, end_token)
    return call(_PROPOSE_DRAFT, arguments, out, stream)
