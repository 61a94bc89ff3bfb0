"""`argmax` and `topk`."""

import ngramops
import numpy as np
import pytest
from devices import FLOATS
from guards import Guarded, assert_same
from reference import tensor_ops as reference
from sampling.rows import NAMES, logit_rows

pytestmark = [pytest.mark.barriers, pytest.mark.selection]

INF, NAN = np.inf, np.nan
ORDERS = ["value", "position"]
FEW_KINDS = ["llm", "three values", "mostly NaN"]
heavy = pytest.mark.heavy


def check_topk(device, pool, names, order, ks, batch=None, shift=0, pad=0):
    kinds = np.arange(batch or len(pool)) % len(pool)
    x, oracle = Guarded.holding(device, pool[kinds], shift, pad), reference.TopK(pool, order)
    for k in sorted({min(k, pool.shape[1]) for k in ks}):
        expected = [array[kinds] for array in oracle.first(k)]
        outs = [Guarded(device, array.shape, array.dtype, 2 * shift, pad) for array in expected]
        ngramops.topk(x.view, k, order=order, out=[out.view for out in outs])
        for i in 1, 0:
            assert_same(outs[i].read(), expected[i], lambda b, k=k: f"{names[kinds[b]]}, k={k}")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "width",
    [1, 31, 256, 1025, *(pytest.param(n, marks=heavy) for n in (2, 33, 257, 1024, 4097, 9000))],
)
def test_topk_of_every_kind_of_row(device, dtype, order, width):
    ks = 0, 1, 8, 33, 50, 300, 600, 3000, width - 1, width
    check_topk(device, logit_rows(width, dtype), NAMES, order, ks, shift=width % 2, pad=width % 3)


@heavy
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("width", "names"), [(50257, NAMES), (300_000, FEW_KINDS)])
def test_topk_of_long_rows(device, dtype, order, width, names):
    ks = 1, 8, 50, 300, 600, 3000, width if names is FEW_KINDS else 20_000
    check_topk(device, logit_rows(width, dtype, names), names, order, ks, shift=1)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("batch", "width"),
    [
        (3, 40_000),
        pytest.param(1, 40_000, marks=heavy),
        *(pytest.param(batch, 20_000, marks=heavy) for batch in (40, 100, 300)),
        pytest.param(70_000, 16, marks=heavy),
        pytest.param(5000, 256, marks=heavy),
    ],
)
def test_any_batch(device, order, batch, width):
    names = NAMES[:batch]
    pool = logit_rows(width, FLOATS[2], names)
    check_topk(device, pool, names, order, (8, 50, 600)[: 1 if width <= 256 else 3], batch)
    kinds = np.arange(batch) % len(pool)
    assert_same(device.run(ngramops.argmax, pool[kinds]), reference.argmax(pool)[kinds])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 31, 256, 1025, 50257, pytest.param(300_000, marks=heavy)])
def test_argmax_of_every_kind_of_row(device, dtype, width):
    rows = logit_rows(width, dtype)
    x, expected = Guarded.holding(device, rows, shift=1, pad=2), reference.argmax(rows)
    out = Guarded(device, expected.shape, np.int32, shift=1)
    ngramops.argmax(x.view, out=out.view)
    assert_same(out.read(), expected, NAMES.__getitem__)
    assert [ngramops.argmax(row).item() for row in x.view] == expected.tolist()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("value", [1, NAN])
def test_argmax_reads_every_column(device, dtype, value):
    x = np.zeros((131, 131), dtype)
    np.fill_diagonal(x, value)
    assert device.run(ngramops.argmax, x).tolist() == [i if value == 1 else -1 for i in range(131)]


@pytest.mark.parametrize(
    ("order", "k", "indices"),
    [
        ("value", 2, [5, 1]),
        ("value", 7, [5, 1, 3, 0, 6, 4, 2]),
        ("position", 2, [5, 3]),
        ("position", 6, [6, 5, 4, 3, 1, 0]),
    ],
)
def test_ties_infinities_and_nan(device, order, k, indices):
    x = np.float32([1, 5, NAN, 5, -INF, INF, 0])
    top = ngramops.topk(device.put(x), k, order=order)
    assert top.indices.tolist() == indices
    assert_same(device.get(top.values), x[indices])


def test_leading_dimensions_of_any_stride_and_int64_outputs(device, rng):
    whole = rng.integers(-4, 4, (3, 4, 5, 40)).astype(np.float16)
    x, view = (array[::2, 1:, ::2, 3:36].swapaxes(0, 1) for array in (whole, device.put(whole)))
    best = Guarded(device, x.shape[:-1], np.int64, pad=1)
    ngramops.argmax(view, out=best.view)
    assert best.read().tolist() == reference.argmax(x).tolist()

    outs = [Guarded(device, (*x.shape[:-1], 5), dtype, pad=1) for dtype in (np.float16, np.int64)]
    ngramops.topk(view, 5, out=[out.view for out in outs])
    assert [out.read().tolist() for out in outs] == [a.tolist() for a in reference.TopK(x).first(5)]


def test_empty_batches_and_rows(device):
    assert device.run(ngramops.argmax, np.zeros((0, 4), np.float32)).shape == (0,)
    assert device.run(ngramops.argmax, np.zeros((2, 0), np.float32)).tolist() == [-1, -1]
    top = device.run(ngramops.topk, np.zeros((2, 0, 4), np.float32), 3)
    assert [array.shape for array in top] == [(2, 0, 3)] * 2
