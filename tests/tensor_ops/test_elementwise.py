"""`add` and `mul_add`, and the lengths and layouts of every elementwise op."""

import ml_dtypes
import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, CUDA, FLOATS, needs_gpu
from guards import Guarded, assert_same
from reference import tensor_ops as reference

TYPES = [*FLOATS, np.int8, np.int32, np.int64]

# Each is called with `ngramops` or `reference`, and two arrays of one shape.
OPS = {
    "add": lambda ops, x, y, **out: ops.add(x, y, **out),
    "mul_add": lambda ops, x, y, **out: ops.mul_add(x, first_row(y), first_row(y)[-1:], **out),
    "cast": lambda ops, x, y, **out: ops.cast(x, "float32", **out),
    "quantize": lambda ops, x, y, **out: ops.quantize(x, 0.25, **out),
}


def first_row(x):
    return x[(0,) * (x.ndim - 1)]


def values(rng, shape, dtype):
    """Random bits. Half of the floats are of everyday size instead, and some are special."""
    dtype = np.dtype(dtype)
    x = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    if dtype.kind != "i":
        x = np.where(rng.random(shape) < 0.5, x, (8 * rng.normal(size=shape)).astype(dtype))
        special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan], shape).astype(dtype)
        x = np.where(rng.random(shape) < 0.95, x, special)
    return x


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (2, 3, 5, 7), (300_001,)], ids=str)
def test_add(device, rng, dtype, shape):
    a, b = values(rng, (2, 1, *shape), dtype)
    result = device.run(ngramops.add, a.reshape(shape), b.reshape(shape))
    assert_same(result[None], reference.add(a, b))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("shape", "scale_shape", "bias_shape"),
    [
        ((1,), (1,), (1,)),
        ((6, 35), (35,), (35,)),
        ((6, 35), (7,), (70,)),
        ((4, 5, 64), (64,), (4, 5, 64)),
        ((4, 5, 64), (1,), (16,)),
        ((101, 3072), (1, 3072), (3,)),
        ((0, 4), (4,), (1,)),
    ],
    ids=str,
)
def test_mul_add_repeats_over_the_flat_index(device, rng, dtype, shape, scale_shape, bias_shape):
    arrays = [values(rng, each, dtype) for each in (shape, scale_shape, bias_shape)]
    expected = reference.mul_add(*arrays)
    assert_same(device.run(ngramops.mul_add, *arrays), expected)
    shifted = [Guarded.holding(device, array, shift).view for shift, array in enumerate(arrays)]
    assert_same(device.run(ngramops.mul_add, *shifted), expected)


@pytest.mark.parametrize(
    ("shape", "wrong"),
    [((2, 2), (2, 1)), ((6, 35), (6,)), ((6, 4), (4, 6)), ((2, 3, 3), (2, 1, 3))],
)
def test_mul_add_refuses_a_shape_that_would_need_broadcasting(device, shape, wrong):
    x, one, other = (np.ones(each, np.float32) for each in (shape, 1, wrong))
    with pytest.raises(ValueError, match=r"mul_add: scale .*not broadcast"):
        device.run(ngramops.mul_add, x, other, one)
    with pytest.raises(ValueError, match=r"mul_add: bias .*not broadcast"):
        device.run(ngramops.mul_add, x, one, other)


def test_mul_add_rounds_once(device):
    x = np.float32([1 + 2**-12] * 40)
    assert device.run(ngramops.mul_add, x, x, np.float32([-1 - 2**-11])).tolist() == [2**-24] * 40


def test_float16_overflows_in_add_and_saturates_in_mul_add(device):
    x = np.float16([60000, -60000])
    assert device.run(ngramops.add, x, x).tolist() == [np.inf, -np.inf]
    assert device.run(ngramops.mul_add, x, np.float16([1]), x).tolist() == [65504, -65504]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 7, 16, 33, 1025])
def test_any_alignment_and_padding(device, rng, op, dtype, width):
    x, y = values(rng, (2, 3, 2, width), dtype)
    expected = OPS[op](reference, x, y)
    for shifts, pad in (
        ((1, 1, 1), 0),
        ((0, 3, 0), 0),
        ((0, 0, 1), 0),
        ((0, 0, 0), 8),
        ((2, 1, 5), 3),
    ):
        inputs = [Guarded.holding(device, a, shifts[i], pad).view for i, a in enumerate((x, y))]
        out = Guarded(device, x.shape, expected.dtype, shifts[2], pad)
        OPS[op](ngramops, *inputs, out=out.view)
        assert_same(out.read(), expected, f"shifts {shifts}, pad {pad}")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_arrays_that_the_cpu_prefetches(rng, op, dtype):
    x, y = values(rng, (2, 101, 5419), dtype)
    expected = OPS[op](reference, x, y)
    out = Guarded(CPU, x.shape, expected.dtype, 1, 3)
    OPS[op](ngramops, CPU.put(x), CPU.put(y), out=out.view)
    assert_same(out.read(), expected)


@pytest.mark.parametrize("op", OPS)
def test_leading_dimensions_of_any_stride(device, rng, op):
    whole = values(rng, (2, 4, 5, 6, 40), ml_dtypes.bfloat16)
    arrays, views = (a[:, ::2, 1:, ::2, 3:36].swapaxes(1, 2) for a in (whole, device.put(whole)))
    assert_same(device.get(OPS[op](ngramops, *views)), OPS[op](reference, *arrays))


@pytest.mark.parametrize("dtype", TYPES)
def test_one_dimension_of_any_stride(device, rng, dtype):
    whole = values(rng, (99, 3), dtype)
    out = Guarded(device, (99, 1), dtype, pad=1)
    columns = device.put(whole).T
    ngramops.add(columns[0], columns[1], out=out.view[:, 0])
    assert_same(out.read()[:, 0], reference.add(*whole.T[:2]))
    assert_same(device.run(ngramops.mul_add, *columns), reference.mul_add(*whole.T))


@pytest.mark.parametrize("op", ["add", "mul_add", "cast"])
def test_in_place(device, rng, op):
    x, y = values(rng, (2, 3, 2, 5001), np.float32)
    target = Guarded.holding(device, x, shift=1)
    assert OPS[op](ngramops, target.view, device.put(y), out=target.view) is target.view
    assert_same(target.read(), OPS[op](reference, x, y))


@pytest.mark.heavy
@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("shift", [0, 1])
def test_more_than_2_to_the_31_elements(rng, op, shift):
    period = values(rng, (1, 2, 1001), np.float16)
    repeats = 2**31 // period.size + 99
    whole = torch.empty(repeats * period.size + shift, dtype=torch.float16, device=CUDA.name)
    x = whole[shift:].view(repeats, 2, 1001).copy_(CUDA.put(period))
    result = OPS[op](ngramops, x, x)
    assert_same(CUDA.get(result[:1]), OPS[op](reference, period, period))
    raw = result.view(torch.int8)
    assert torch.equal(raw[1:], raw[:-1])
