"""Where `u` comes from."""

import math
from functools import partial

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import Bare
from devices import CPU, CUDA, capture, needs_gpu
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


def test_without_a_seed_torch_s_generator_decides(draw):
    runs = []
    for seed in 0, 0, 1:
        torch.manual_seed(seed)
        runs.append([draw(), draw()])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]
    assert len(set(runs[0][0])) > 1


@pytest.mark.parametrize(
    "name", ["numpy", pytest.param("cupy", marks=[pytest.mark.cuda, needs_gpu])]
)
def test_without_a_seed_the_generator_of_numpy_or_cupy_decides(sampler, name):
    module, runs = pytest.importorskip(name), []
    for seed in 0, 0, 1:
        module.random.seed(seed)
        runs.append([sampler(module.ones((4, VOCAB), "f4")).tolist() for _ in range(2)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0.0}], ids=str)
def test_greedy_sampling_takes_no_random_number(device, greedy):
    torch.manual_seed(0)
    assert device.run(ngramops.sample, np.float32([[0, 2, 1]]), **greedy).tolist() == [1]
    after = torch.rand(1, device=device.name)
    torch.manual_seed(0)
    assert after == torch.rand(1, device=device.name)


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("steps", [10, pytest.param(100, marks=pytest.mark.heavy)])
def test_a_graph_draws_anew_from_an_offset_array(sampler, steps):
    rows = abs(logit_rows(VOCAB, np.float32, ["flat", "equal"])) / 16
    scores, offset, out = map(CUDA.put, [rows, np.int64([0, 0]), np.int32([0, 0])])
    launch = partial(sampler, scores, seed=11, offset=offset, out=out)
    launch()
    with capture() as graph:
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
def test_an_unseeded_graph_draws_anew_from_torch_s_generator(sampler):
    scores = CUDA.put(np.ones((4, VOCAB), np.float32))
    with capture() as graph:
        tokens = sampler(scores)
    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append([graph.replay() or tokens.tolist() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


@pytest.mark.cuda
@needs_gpu
def test_a_graph_of_other_arrays_needs_a_seed_unless_it_is_greedy():
    scores, out = CUDA.put(np.float32([[0, 2, 1]])), CUDA.put(np.int32([0]))
    with capture() as graph:
        stream = torch.cuda.current_stream()
        with pytest.raises(ValueError, match=r"sample: .*pass uniform, or a seed"):
            ngramops.sample(Bare(scores), out=out, stream=stream)
        ngramops.sample(Bare(scores), temperature=0, out=out, stream=stream)
    graph.replay()
    assert out.tolist() == [1]
