"""`split_mod` and `split_qkv`."""

import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, CUDA, FLOATS, needs_gpu
from guards import Guarded, bits

TYPES = [*FLOATS, np.int8, np.int32, np.int64]


def random_bits(rng, shape, dtype):
    raw = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
    return raw.view(dtype)[..., 0]


def check_split(device, op, x, arguments, expected):
    """Into new arrays, and between misaligned or padded ones. NaNs keep their payloads."""
    parts = op(device.put(x), *arguments)
    assert all(part.is_contiguous() for part in parts)
    results = [device.get(parts)]
    for shift, pad in (1, 0), (0, 3):
        outs = [Guarded(device, part.shape, x.dtype, i % 3, pad) for i, part in enumerate(expected)]
        op(Guarded.holding(device, x, shift, pad).view, *arguments, out=[out.view for out in outs])
        results.append([out.read() for out in outs])
    for result in results:
        for part, wanted in zip(result, expected, strict=True):
            np.testing.assert_array_equal(bits(part), bits(wanted), strict=True)
            assert part.dtype == x.dtype


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("n", range(1, 21))
def test_split_mod(device, rng, dtype, n):
    for shape in (n,), (2, 3, 37 * n), (5, 64 * n):
        x = random_bits(rng, shape, dtype)
        check_split(device, ngramops.split_mod, x, [n], [x[..., i::n] for i in range(n)])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("q", "kv"), [(1, 1), (7, 3), (64, 16), (4096, 1024), (5, 0), (0, 4)])
@pytest.mark.parametrize("leading", [(), (3, 11), (0,)], ids=str)
def test_split_qkv(device, rng, dtype, q, kv, leading):
    x = random_bits(rng, (*leading, q + 2 * kv), dtype)
    check_split(device, ngramops.split_qkv, x, [q, kv], np.split(x, [q, q + kv], -1))


def test_an_array_that_the_cpu_prefetches(rng):
    x = random_bits(rng, (201, 3001), np.float16)
    check_split(CPU, ngramops.split_qkv, x, [2401, 300], np.split(x, [2401, 2701], -1))


def test_strided_inputs(device):
    whole = device.put(np.arange(4 * 5 * 6 * 12, dtype=np.int32).reshape(4, 5, 6, 12))
    for x in whole[::2, 1:, ::2, 3:9].swapaxes(0, 1), whole[1, 2, :, 3]:
        parts = *ngramops.split_mod(x, 2), *ngramops.split_qkv(x, 4, 1)
        expected = x[..., 0::2], x[..., 1::2], *x.split([4, 1, 1], -1)
        assert [part.tolist() for part in parts] == [part.tolist() for part in expected]


@pytest.mark.heavy
@pytest.mark.cuda
@needs_gpu
def test_more_than_2_to_the_31_elements():
    generator = torch.Generator(CUDA.name).manual_seed(0)
    x = torch.empty(2**31 // 6144 + 99, 6144, dtype=torch.int8, device=CUDA.name)
    x.random_(generator=generator)
    assert all(torch.equal(part, x[:, i::3]) for i, part in enumerate(ngramops.split_mod(x, 3)))
    assert all(map(torch.equal, ngramops.split_qkv(x, 4096, 1024), x.split([4096, 1024, 1024], 1)))
