"""The rules of a Sampler that no separate op has, as the contract words them."""

import numpy as np
from reference.sampling import SHARE_TOLERANCE, ranked


def open_bytes(text, strings):
    """The longest end of the text that could still grow into one of the strings."""
    return max(n for s in strings for n in range(len(s)) if text.endswith(s[:n]))


def forced_token(history, reasoning, budget):
    """What the thinking budget forces next, or None."""
    start, end = reasoning

    def ends_of(sequence, tokens):
        size = len(sequence)
        return [i for i in range(size, len(tokens) + 1) if tokens[i - size : i] == sequence]

    opened = ends_of(start, history)
    if not opened:
        return None
    thought = history[opened[-1] :]
    if len(thought) < budget or ends_of(end, thought):
        return None
    return end[max(n for n in range(len(end)) if n == 0 or thought[-n:] == end[:n])]


@np.errstate(all="ignore")
def top_choices(kept, temperature, threshold):
    """The tokens that XTC drops from those logits, and whether a share is too close to tell."""
    ids = ranked(kept)[: np.count_nonzero(kept > -np.inf)]
    values = kept[ids].astype(np.float64)
    weights = np.exp(np.where(values == values[:1], 0, values - values[:1]) / (temperature or 1))
    shares = weights / weights.sum()
    close = np.abs(shares - threshold) < 3 * SHARE_TOLERANCE * threshold
    return ids[shares >= threshold][:-1], close.any()
