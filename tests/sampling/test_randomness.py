"""Where `u` comes from."""

import math
from functools import partial

import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, CUDA, needs_gpu
from reference.sampling import philox, seeded_uniform
from sampling.rows import logit_rows

VOCAB = 4093
SAMPLERS = {
    "sample": ngramops.sample,
    "select": partial(ngramops.sample_top_p, top_p=1.0),
    "sort": partial(ngramops.sample_top_p, top_p=1.0, method="sort"),
}


@pytest.fixture(params=SAMPLERS)
def sampler(request):
    return SAMPLERS[request.param]


@pytest.fixture
def draw(device, sampler):
    """Draws from four rows of equal entries, so that each token shows its `u`."""
    return lambda **random: device.run(sampler, np.ones((4, VOCAB), np.float32), **random).tolist()


def token_of(*counter):
    return math.ceil(seeded_uniform(*counter) * VOCAB) - 1


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_oracle_gives_the_known_answers_of_random123(counter, key, words):
    assert philox(counter, key) == words


@pytest.mark.parametrize(
    ("seed", "offset", "substream"), [(0, 0, 0), (2**40 + 1, 2**33 + 5, 7), (2**64 - 1,) * 2 + (1,)]
)
def test_one_seed_gives_each_row_its_own_counter(draw, seed, offset, substream):
    expected = [token_of(seed, offset, b, substream) for b in range(4)]
    assert draw(seed=seed, offset=offset, substream=substream) == expected


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_arrays_of_seeds_count_by_value_and_not_by_row(draw, dtype):
    limits = np.iinfo(dtype)
    seeds = np.array([3, 3, limits.min, limits.max], dtype)
    offsets = np.array([9, 9, limits.max, limits.min], dtype)
    assert draw(seed=seeds, offset=offsets) == list(map(token_of, seeds, offsets))


def test_uniform_wins_over_a_seed(draw):
    uniform = np.float32([0, 0.25, 0.5, 1])
    assert draw(uniform=uniform, seed=1, offset=0) == [0, 1023, 2046, 4092]


def test_without_a_seed_each_call_draws_anew(draw):
    assert draw() != draw()


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("steps", [10, pytest.param(100, marks=pytest.mark.heavy)])
def test_a_graph_draws_anew_from_an_offset_array(sampler, steps):
    rows = abs(logit_rows(VOCAB, np.float32, ["flat", "equal"])) / 16
    scores, offset, out = map(CUDA.put, [rows, np.int64([0, 0]), np.int32([0, 0])])
    launch = partial(sampler, scores, seed=11, offset=offset, out=out)
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    replayed = []
    for step in range(steps):
        offset.fill_(step)
        graph.replay()
        replayed.append(out.tolist())
    assert replayed == [CPU.run(sampler, rows, seed=11, offset=i).tolist() for i in range(steps)]
    assert len(set(map(tuple, replayed))) == steps


@pytest.mark.cuda
@needs_gpu
def test_a_fresh_seed_is_refused_during_capture(sampler):
    scores = CUDA.put(np.ones((2, 8), np.float32))
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        scores.mul_(2)  # An empty graph draws a warning.
        with pytest.raises(ValueError, match="seed"):
            sampler(scores)
