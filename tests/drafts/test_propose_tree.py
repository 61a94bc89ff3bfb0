"""propose_tree, against its rule in the manual."""

import ngramops
import numpy as np
import pytest
from masking.test_dry import repetitive


def by_the_rule(history, count, max_n=4, min_n=1, end_token=None, fill=True):
    sources = {}
    for end in range(1, len(history)):
        m = 0
        while m < min(max_n, end) and 0 <= history[end - 1 - m] == history[-1 - m]:
            m += 1
        if m >= min_n or fill:
            sources[end % 64] = max(sources.get(end % 64, (0, 0)), (m * (m >= min_n), end))
    frontier, drafts, parents = [], [], []

    def open_node(node, members, depth, odds):
        def votes(among):
            return np.float32(sum(8 << min(m, 20) if m else 1 for m, _ in among))

        others = np.float32(64)
        for _ in range(min(depth, 8)):
            others *= np.float32(0.7)
        by_token = {}
        for m, end in members:
            by_token.setdefault([*history, -1][end + depth], []).append((m, end))
        for token, own in by_token.items():
            if token >= 0 and token != end_token:
                chance = odds * (votes(own) / (votes(members) + others))
                frontier.append((chance, max(end for _, end in own), token, node, own, depth))

    open_node(0, list(sources.values()), 0, np.float32(1))
    while frontier and len(drafts) < count:
        frontier.remove(best := max(frontier))
        drafts.append(best[2]), parents.append(best[3])
        open_node(len(drafts), best[4], best[5] + 1, best[0])
    return [each + [-1] * (count - len(each)) for each in (drafts, parents)]


@pytest.mark.parametrize(
    ("length", "options"),
    [
        (1, dict(count=3)),
        (9, dict(count=255)),
        pytest.param(200, dict(count=16), marks=pytest.mark.barriers),
        (200, dict(count=16, min_n=2, max_n=64, fill=False, end_token=3)),
        (3000, dict(count=40, min_n=3)),
    ],
)
def test_repetitive_histories_follow_the_rule(device, rng, length, options):
    history = np.array([repetitive(rng, [*range(7)] * 9 + [-1], length) for _ in range(12)])
    drafts, parents = device.run(ngramops.propose_tree, history, ends=length, **options)
    for b, row in enumerate(history.tolist()):
        assert [drafts[b].tolist(), parents[b].tolist()] == by_the_rule(row, **options)


def test_the_more_frequent_and_the_longer_match_come_first(device):
    def tree(*history):
        got = device.run(ngramops.propose_tree, np.array([history]), count=2, fill=False)
        return [each[0].tolist() for each in got]

    assert tree(1, 7, 2, 1, 7, 3, 1, 8, 4, 1) == [[7, 8], [0, 0]]
    assert tree(2, 3, 4, 1, 7, 6, 1, 8, 2, 3, 4, 1) == [[7, 6], [0, 1]]
    assert tree(1, 2, 3) == [[-1, -1], [-1, -1]]


@pytest.mark.parametrize(
    "options", [dict(count=256), dict(count=1, max_n=65), dict(count=1, min_n=0)]
)
def test_limits_are_refused(options):
    with pytest.raises(ValueError, match=f"^propose_tree: {list(options)[-1]} must be"):
        ngramops.propose_tree(np.zeros((1, 9), np.int32), **options)
