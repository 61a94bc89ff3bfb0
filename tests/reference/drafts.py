"""Random drafts, and their verification as one step after another."""

import numpy as np


def random_trees(rng, batch, n, tokens, chains=False):
    """Drafts from among those tokens, with padding at the end and inside, and their parents."""
    drafts = rng.choice(tokens, (batch, n))
    drafts[np.arange(n) >= rng.integers(n // 2, n + 2, (batch, 1))] = -1
    drafts[rng.random((batch, n)) < 0.05] = -1
    parents = np.tile(np.arange(n), (batch, 1))
    return drafts, parents if chains else rng.integers(parents // 3, parents + 1)


def children(drafts, parents, nodes, tokens):
    """For each request, its node's first child with that token, or -1."""
    fits = (drafts == tokens[:, None]) & (parents == nodes[:, None]) & (drafts >= 0)
    return np.where(fits.any(1), np.pad(fits, ((0, 0), (1, 0))).argmax(1), -1)


def flat_rows(drafts):
    """Which of `[batch, n + 1]` rows a flat array holds, and each request's first."""
    held = np.pad(drafts >= 0, ((0, 0), (1, 0)), constant_values=True)
    return held, held.sum(1).cumsum() - held.sum(1)
