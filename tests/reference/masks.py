"""The history ops by brute force, with the library's signatures and no trie."""

import functools

import numpy as np


class Phrases:
    """Stands in for `TokenTrie`. `groups[g][phrase]` is the phrase's index and value."""

    def __init__(self, phrases, values=None, groups=None):
        self.groups = {}
        for i, listed in enumerate(phrases):
            phrase = tuple(listed[: [*listed, -1].index(-1)])
            if phrase:
                known = self.groups.setdefault(0 if groups is None else groups[i], {})
                known[phrase] = known.get(phrase, [i])[0], None if values is None else values[i]

    def of(self, group):
        return self.groups.get(group, {})


def _histories(batch, history, *, rows=None, starts=0, ends=None, **options):
    """For each row other than padding: its index, start, tokens and own options."""
    rows = np.arange(batch) if rows is None else rows
    padded, ends = ends is None, history.shape[1] if ends is None else ends
    for b in range(batch):

        def own(value, b=b):
            return value[b].item() if isinstance(value, np.ndarray) else value

        row, start, end = own(rows), own(starts), own(ends)
        inside = 0 <= row < len(history) and all(0 <= i <= history.shape[1] for i in (start, end))
        if inside and own(options.get("groups", 0)) >= 0:
            h = history[row, start:end].astype(np.int64)
            while padded and len(h) and h[-1] < 0:
                h = h[:-1]
            picked = {k: v if k == "exempt" else own(v) for k, v in options.items()}
            yield b, start, np.where(h < 2**31, h, -1), picked


def _edits_rows(edit):
    """Makes an op of `edit(x, start, h, ...)`, which changes one float32 row in place."""

    @functools.wraps(edit)
    def op(logits, *arguments, **options):
        *trie, history = arguments
        result = logits.astype(np.float32)
        for b, start, h, own in _histories(len(logits), history, **options):
            edit(result[b], start, h, *trie, **own)
        return result.astype(logits.dtype)

    return op


def _among(x, tokens):
    tokens = np.array(list(tokens), np.int64)
    mask = np.zeros(len(x), bool)
    mask[tokens[(tokens >= 0) & (tokens < len(x))]] = True
    return mask


def _completed(h, phrases):
    """The phrases that one more token would complete, shortest first."""
    h = tuple(h.tolist())
    return sorted((p for p in phrases if len(p) == 1 or h[1 - len(p) :] == p[:-1]), key=len)


@_edits_rows
def mask_continuations(x, start, h, trie, *, groups=0, reverse=False, fill=-np.inf):
    h = tuple(h.tolist())
    following = {p[n] for p in trie.of(groups) for n in range(1, len(p)) if h[-n:] == p[:n]}
    x[_among(x, following) != reverse] = fill


@_edits_rows
def ban_phrases(x, start, h, trie, *, groups=0):
    x[_among(x, (p[-1] for p in _completed(h, trie.of(groups))))] = -np.inf


@_edits_rows
def bias_phrases(x, start, h, trie, *, groups=0):
    phrases, sums = trie.of(groups), np.zeros_like(x)
    for p in _completed(h, phrases):
        if p[-1] < len(x):
            sums[p[-1]] += np.float32(phrases[p][1])
    x[sums != 0] += sums[sums != 0]


@_edits_rows
def allow_phrases(x, start, h, trie, *, end_token, groups=0):
    h = tuple(h.tolist())
    kept = {(*p, end_token)[len(h)] for p in trie.of(groups) if p[: len(h)] == h}
    x[~_among(x, kept or [end_token])] = -np.inf


def _repeats_of_suffix(h, n):
    """The ends of the earlier occurrences of the last `n` tokens, in order."""
    ends = np.arange(n, len(h))
    for back in range(1, min(n, len(h)) + 1):
        ends = ends[(h[ends - back] == h[-back]) & (h[-back] >= 0)]
    return ends


@_edits_rows
def ban_repeats(x, start, h, *, n, window=0, exempt=()):
    h = h[-window:] if window > 0 else h
    if n > 0:
        x[_among(x, np.unique(h[_repeats_of_suffix(h, n - 1)])) & ~_among(x, exempt)] = -np.inf


@_edits_rows
def apply_penalties(x, start, h, *, repetition=1.0, presence=0.0, frequency=0.0, output_starts=0):
    seen = _among(x, np.unique(h))
    x[seen] = np.where(x > 0, x / np.float32(repetition), x * np.float32(repetition))[seen]
    output = h[max(output_starts - start, 0) :]
    tokens, counts = np.unique(output[(output >= 0) & (output < len(x))], return_counts=True)
    x[tokens] -= np.float32(frequency) * counts.astype(np.float32) + np.float32(presence)


def find_phrases(trie, history, **options):
    batch = len(options.get("rows", history))
    found = np.full((2, batch), -1, np.int32)
    for b, start, h, own in _histories(batch, history, **options):
        phrases, tokens = trie.of(own.get("groups", 0)), tuple(h.tolist())
        lengths = sorted({len(p) for p in phrases}, reverse=True)
        matches = (
            (start + end, phrases[tokens[end - n : end]][0])
            for end in range(max(own.get("since", 0) - start, 0) + 1, len(h) + 1)
            for n in lengths
            if n <= end and tokens[end - n : end] in phrases
        )
        found[:, b] = next(matches, -1)
    return tuple(found)


def propose_draft(history, *, count, max_n=4, min_n=1, latest=True, end_token=None, **options):
    drafts = np.full((len(options.get("rows", history)), count), -1, np.int32)
    for b, _, h, _ in _histories(len(drafts), history, **options):
        candidates = (_repeats_of_suffix(h, n) for n in range(max_n, min_n - 1, -1))
        source = next((ends[-1 if latest else 0] for ends in candidates if len(ends)), len(h))
        for i, token in enumerate(h[source : source + count].tolist()):
            if token < 0 or token == end_token:
                break
            drafts[b, i] = token
    return drafts
