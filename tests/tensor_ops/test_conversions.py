"""`cast` and `quantize`, on every bit pattern of the small types."""

import ml_dtypes
import ngramops
import numpy as np
import pytest
import torch
from devices import CPU, FLOATS
from guards import Guarded, assert_same
from reference import tensor_ops as reference

INF, NAN = np.inf, np.nan
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
TYPES = [*FLOATS, E4M3, E5M2, np.int8, np.int32, np.int64]


def patterns(dtype):
    """Every value of a small type. Of a wide one, those at and around each tie of the others."""
    dtype = np.dtype(dtype)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    if dtype == np.float32:
        low = np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
        return (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low).ravel().view(dtype)
    powers = [2**high + odd * 2**low for high in range(64) for low in range(high) for odd in (1, 3)]
    near = np.uint64([*range(600), 2**63, *(power % 2**64 for power in powers)]).astype(dtype)
    return np.concatenate([sign * near + nudge for sign in (1, -1) for nudge in (-1, 0, 1)])


@pytest.mark.parametrize("source", TYPES)
@pytest.mark.parametrize("target", TYPES)
def test_cast_of_every_pattern(device, source, target):
    x = patterns(source)
    result = device.run(ngramops.cast, x, np.dtype(target).name)
    assert_same(result, reference.cast(x, target), lambda i: f"from {x[i]}")


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (np.float16, [1e9, -1e9, INF, NAN, 2049], [65504, -65504, INF, NAN, 2048]),
        (ml_dtypes.bfloat16, [3.4e38, 257, 259], [INF, 256, 260]),
        (E4M3, [1e9, -INF, NAN, 17], [448, -448, NAN, 16]),
        (E5M2, [1e9, -INF, NAN, 11], [57344, -INF, NAN, 12]),
        (np.int8, [0.5, 1.5, -2.5, 300, -INF, NAN], [0, 2, -2, 127, -128, 0]),
        (np.int32, [1.9, -1.9, 3e9, NAN], [1, -1, 2**31 - 1, 0]),
        (np.int64, [1e19, -1e19, NAN], [2**63 - 1, -(2**63), 0]),
    ],
)
def test_cast_rounds_and_saturates(device, dtype, values, expected):
    for name in dtype, getattr(torch, np.dtype(dtype).name):
        assert_same(device.run(ngramops.cast, np.float32(values), name), np.array(expected, dtype))


@pytest.mark.parametrize("source", TYPES)
def test_cast_between_any_layouts(device, rng, source):
    x = rng.choice(patterns(source), (3, 77))
    for target in TYPES:
        for shift, out_shift, pad in (1, 1, 0), (0, 3, 0), (2, 0, 5):
            out = Guarded(device, x.shape, target, out_shift, pad)
            ngramops.cast(Guarded.holding(device, x, shift, pad).view, target, out=out.view)
            assert_same(out.read(), reference.cast(x, target), f"{target}, {shift}, {out_shift}")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1, 0.03, 7, 1e-30, 1e30])
def test_quantize_of_every_pattern(device, dtype, scale):
    x = patterns(dtype)
    result = device.run(ngramops.quantize, x, scale)
    assert_same(result, reference.quantize(x, scale), lambda i: f"from {x[i]}")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1, 0.03, 0.002])
def test_quantize_with_gelu_of_every_pattern(device, dtype, scale):
    x = patterns(dtype)
    result = device.run(ngramops.quantize, x, scale, gelu=True).astype(int)
    for expected in (
        reference.quantize(x, scale, True),
        CPU.run(ngramops.quantize, x, scale, gelu=True),
    ):
        errors = abs(result - expected)
        assert errors.max() <= 1, f"from {x[errors.argmax()]}"
        assert errors.mean() < 0.002
