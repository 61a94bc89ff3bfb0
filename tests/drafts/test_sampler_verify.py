"""Sampler.verify on small known cases. serving/test_composed.py has the random ones."""

import ngramops
import numpy as np
import pytest
from devices import CPU, CUDA, capture, needs_gpu
from ngramops import Finished, Vocabulary
from serving.helpers import Server


def favouring(*tokens):
    """One request's rows, whose second choice is token 0."""
    return np.float32([[(np.arange(10) == token) + 0.5 * (np.arange(10) == 0) for token in tokens]])


def verify(server, logits, drafts, **arrays):
    arrays = {name: np.int32(value) for name, value in arrays.items()}
    return ngramops.Steps(
        *server.device.run(server.sampler.verify, logits, np.int32(drafts), **arrays)
    )


def test_a_stop_string_ends_the_path(device):
    server = Server(device, vocab=10, vocabulary=Vocabulary(b"%d" % i for i in range(10)))
    server.add(0, [9], temperature=0, stop="12", logprobs=0)
    steps = verify(server, favouring(1, 2, 3, 4, 5), [[1, 2, 3, 4]])
    assert (steps.tokens.tolist(), steps.counts.tolist()) == ([[1, 2, -1, -1, -1]], [2])
    assert np.isfinite(steps.log_probs).tolist() == [[True, True, False, False, False]]
    assert (steps.finished.tolist(), steps.excess.tolist()) == ([Finished.STOP], [[1, 2, 2, 2, 2]])
    assert server.sampler.tokens[0, :5].tolist() == [9, 1, 2, -1, -1]


@pytest.mark.parametrize(
    ("settings", "drafts", "wanted"),
    [
        (dict(bad_words_ids=[[7, 8, 9]]), [7, 8, 9], [7, 8, 0, -1]),
        (dict(frequency_penalty=0.3), [5, 5, 5], [5, 5, 0, -1]),
        (dict(max_tokens=2), [5, 5, 5], [5, 5, -1, -1]),
    ],
)
def test_each_row_sees_the_drafts_before_it(device, settings, drafts, wanted):
    server = Server(device, vocab=10)
    server.add(0, temperature=0, **settings)
    assert verify(server, favouring(*drafts, 1), [drafts]).tokens.tolist() == [wanted]


@pytest.mark.barriers
@pytest.mark.parametrize("n", [3, 20])
@pytest.mark.parametrize("top_k", [0, 2])
def test_a_penalty_counts_every_draft_before_its_row(device, n, top_k):
    """Token 5 leads by 0.5, and falls behind once it has been drawn n times."""
    server = Server(device, vocab=10)
    server.add(0, temperature=1e-4, top_k=top_k, frequency_penalty=0.5 / (n - 0.5))
    steps = verify(server, favouring(*[5] * (n + 2)), [[5] * (n + 1)])
    assert steps.tokens.tolist() == [[5] * n + [0, -1]]
    assert server.history(0) == [5] * n + [0]


def test_a_path_ends_at_max_len_and_at_a_nan(device):
    server, logits = Server(device, 2, 10, 4), np.tile(favouring(1, 1, 1, 1), (2, 1, 1))
    server.add(0, [3, 3], temperature=0)
    server.add(1, temperature=0)
    logits[1, 1, 4] = np.nan
    steps = verify(server, logits, [[1, 1, 1]] * 2)
    assert steps.finished.tolist() == [Finished.LENGTH, Finished.ERROR]
    assert steps.nodes.tolist() == [[0, 1, -1, -1], [0, -1, -1, -1]]
    assert server.sampler.tokens.tolist() == [[3, 3, 1, 1], [1, -1, -1, -1]]


@pytest.mark.barriers
@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        (r"drafts\[1\]", dict(drafts=[[1], [10]])),
        (r"parents\[1\]", dict(parents=[[0], [1]])),
        (r"slots\[1\]", dict(slots=[0, 4])),
        (r"bitmask_rows\[1\]", dict(bitmask=[[-1]] * 4, bitmask_rows=[0, 3])),
    ],
)
def test_a_bad_value_leaves_its_slot_alone(device, message, arguments):
    server = Server(device, vocab=10)
    for slot in range(2):
        server.add(slot, temperature=0)
    with pytest.raises(IndexError, match=f"^Sampler.verify: {message}"):
        logits = np.tile(favouring(1, 1), (2, 1, 1))
        steps = verify(server, logits, **dict(drafts=[[1], [1]]) | arguments)
        assert (steps.counts.tolist(), steps.finished.tolist()) == ([2, 0], [0, Finished.ERROR])
        ngramops.raise_pending_errors()
    assert server.sampler.lengths.tolist() == [0 if device is CPU else 2, 0, 0, 0]


def test_a_bad_call_is_refused():
    server, logits, drafts = Server(CPU, vocab=10), np.tile(favouring(1, 1), (2, 1, 1)), [[1], [1]]
    with pytest.raises(ValueError, match="a mask for each of the 4 rows"):
        verify(server, logits, drafts, bitmask=[[-1]] * 2)
    out = verify(server, logits, drafts)._replace(ranks=np.zeros((2, 3), np.int32)[:, :2])
    with pytest.raises(ValueError, match=r"out\.ranks must be contiguous"):
        server.sampler.verify(logits, np.int32(drafts), out=out)


@pytest.mark.cuda
@needs_gpu
def test_one_graph_proposes_and_verifies_for_later_requests():
    server, logits = Server(CUDA, 1, 10), CUDA.put(favouring(2, 3, 4))
    with capture() as graph:
        tree = ngramops.propose_tree(server.sampler.tokens, count=2, fill=False)
        steps = server.sampler.verify(logits, tree.drafts, parents=tree.parents)
    server.add(0, [1, 2, 3, 1], temperature=0)
    graph.replay()
    assert (steps.counts.tolist(), server.history(0)) == ([3], [1, 2, 3, 1, 2, 3, 4])
