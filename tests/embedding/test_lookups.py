"""The rows that `embedding` and `ngram_embedding` return."""

import numpy as np
import pytest
import torch
from devices import CUDA, FLOATS, needs_gpu
from guards import Guarded, assert_same_bits, poisoned
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from ngramops import NgramHash, check_values, embedding, ngram_embedding
from reference import hashing

SPEC = hashing.qwen(50, 29, 3, 3, eos_token=2)
HASH = NgramHash(**vars(SPEC))
ROWS = HASH.num_rows


class Plain:
    """`embedding` behind the interface that it shares with `Fused`."""

    op, oracle = staticmethod(embedding), staticmethod(hashing.embedding)

    @staticmethod
    def keys(rng, shape):
        return rng.integers(-9, ROWS, shape)


class Fused:
    @staticmethod
    def op(weight, tokens, **options):
        return ngram_embedding(HASH, weight, tokens, **options)

    @staticmethod
    def oracle(weight, tokens, **options):
        return hashing.ngram_embedding(SPEC, weight, tokens, **options)

    @staticmethod
    def keys(rng, shape):
        return rng.integers(-1, 50, shape)


@pytest.fixture(params=[Plain, Fused])
def lookup(request):
    return request.param


def random_table(rng, width, dtype):
    return (rng.uniform(-100, 100, (ROWS, width))).astype(dtype)


def check(device, lookup, weight, keys, *, shift=0, gap=0, scales=None, dtype=None):
    expected = lookup.oracle(weight, keys, scales=scales, dtype=dtype)
    out = Guarded.strided(device, poisoned(expected.shape, expected.dtype), shift, gap)
    lookup.op(
        Guarded.strided(device, weight, shift, gap).view,
        device.put(keys),
        scales=None if scales is None else Guarded.strided(device, scales).view,
        dtype=expected.dtype.name,
        out=out.view,
    )
    assert_same_bits(out.read(), expected)


@pytest.mark.parametrize("width", [1, 3, 31, 96, 160, 256, 512, 1025])
@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.int32, np.int64, float8_e4m3fn])
def test_widths_and_alignments(device, rng, lookup, width, dtype):
    weight, keys = random_table(rng, width, dtype), lookup.keys(rng, (3, 11))
    for shift, gap in (0, 0), (1, 0), (0, 1), (4, 4):
        check(device, lookup, weight, keys, shift=shift, gap=gap)


@pytest.mark.parametrize(
    "shape", [(0, 5), (1, 1), (1, 1025), pytest.param((3, 9001), marks=pytest.mark.heavy)]
)
@pytest.mark.barriers
def test_token_counts(device, rng, lookup, shape):
    check(device, lookup, random_table(rng, 96, bfloat16), lookup.keys(rng, shape).astype(np.int32))


@pytest.mark.parametrize("stored", [float8_e4m3fn, float8_e5m2, np.int8])
@pytest.mark.parametrize("scale_type", [*FLOATS, float8_e8m0fnu])
@pytest.mark.parametrize(
    ("width", "scale_shape"),
    [(160, [1]), (33, [ROWS]), (256, [ROWS, 8]), (96, [ROWS, 4]), (15, [ROWS, 5]), (8, [ROWS, 8])],
)
def test_scales(device, rng, lookup, stored, scale_type, width, scale_shape):
    weight, keys = random_table(rng, width, stored), lookup.keys(rng, (2, 9))
    scales = rng.uniform(0.01, 9, scale_shape).astype(scale_type)
    for dtype, shift in zip([*FLOATS, bfloat16], [0, 0, 0, 1], strict=True):
        check(device, lookup, weight, keys, scales=scales, dtype=dtype, shift=shift)
    default = np.float32 if scale_type is float8_e8m0fnu else scale_type
    expected = lookup.oracle(weight, keys, scales=scales, dtype=default)
    assert_same_bits(device.run(lookup.op, weight, keys, scales=scales), expected)


@pytest.mark.parametrize("stored", [*FLOATS, float8_e5m2, np.int8])
@pytest.mark.parametrize("dtype", FLOATS)
def test_conversion_without_scales(device, rng, lookup, stored, dtype):
    check(device, lookup, random_table(rng, 40, stored), lookup.keys(rng, (2, 9)), dtype=dtype)


@pytest.mark.parametrize("scaled", [False, True])
def test_shards_sum_to_the_whole(device, rng, lookup, scaled):
    weight, keys = random_table(rng, 24, np.int8), lookup.keys(rng, (4, 33))
    scales = rng.uniform(1, 2, ROWS).astype(np.float32) if scaled else None
    total = 0
    for first, end in (0, 1), (1, 100), (100, 100), (100, ROWS):
        shard = {"scales": scales[first:end] if scaled else None, "first_row": first}
        with check_values(True):
            total = total + device.run(lookup.op, weight[first:end], keys, **shard)
    np.testing.assert_array_equal(total, lookup.oracle(weight, keys, scales=scales, dtype="f4"))


@pytest.mark.parametrize("shape", [(), (7,), (2, 3, 4), (2, 1, 3, 2)])
def test_ids_of_any_rank(device, rng, shape):
    weight, ids = random_table(rng, 5, np.float32), np.array(rng.integers(0, ROWS, shape))
    assert_same_bits(device.run(embedding, weight, ids), weight[ids])


def test_strided_ids(device, rng):
    weight, ids = random_table(rng, 5, np.float32), rng.integers(0, ROWS, (4, 6, 3))
    actual = embedding(device.put(weight), device.put(ids)[::2, 1:, 1])
    assert_same_bits(device.get(actual), weight[ids[::2, 1:, 1]])


@pytest.mark.parametrize("bad", [ROWS, 2**32 + 1, 2**63 - 1])
def test_an_id_past_the_table_raises_or_gives_zeros(device, rng, bad):
    weight, ids = random_table(rng, 8, np.float16), np.array([3, -(2**63), bad, ROWS - 1])
    out = device.put(poisoned((4, 8), np.float16))
    with check_values(True), pytest.raises(IndexError, match=rf"ids\[2\].*got {bad}"):
        device.run(embedding, weight, ids, out=out)
    assert_same_bits(device.get(out), poisoned((4, 8), np.float16))
    with check_values(False):
        check(device, Plain, weight, ids)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight": np.ones(ROWS, np.int8)}, ValueError, "weight.*shape"),
        ({"weight": np.ones((ROWS, 6), np.float64)}, TypeError, "weight.*float64"),
        ({"scales": np.ones(2, np.float32)}, ValueError, "scales.*shape"),
        ({"scales": np.ones((ROWS, 4), np.float32)}, ValueError, "divide.*6, got 4"),
        ({"scales": np.ones(ROWS, np.int32)}, TypeError, "scales.*int32"),
        ({"first_row": -1}, ValueError, "first_row.*-1"),
        ({"dtype": "float16"}, TypeError, "float16"),
    ],
)
def test_bad_tables(device, lookup, change, error, message):
    weight, keys = np.ones((ROWS, 6), np.int8), np.ones((1, 2), int)
    blank = poisoned(lookup.oracle(weight, keys).shape, np.float32)
    out = device.put(blank)
    options = {"weight": weight, "scales": np.ones(1, np.float32)} | change
    with pytest.raises(error, match=f"embedding: .*{message}"):
        device.run(lookup.op, options.pop("weight"), keys, out=out, **options)
    assert_same_bits(device.get(out), blank)


def test_a_short_table_must_be_called_a_shard(device):
    with pytest.raises(ValueError, match=f"{ROWS} rows, got 9; pass first_row"):
        device.run(Fused.op, np.ones((9, 4), np.float32), np.ones((1, 2), int))


def check_real_table(rng, weight, put, get):
    """Marks a few rows of LongCat-Flash-Lite's table, the first and last too, and finds them."""
    spec = hashing.longcat(131072, 78 * 131072, 4, 4, eos_token=2)
    tokens = rng.integers(0, 131072, (1, 9))
    ids = np.append(hashing.ngram_ids(spec, tokens), [0, len(weight) - 1])
    distinct, inverse = np.unique(ids, return_inverse=True)
    marks = rng.standard_normal((len(distinct), weight.shape[1]))
    for row, mark in zip(distinct.tolist(), put(marks, weight.dtype), strict=True):
        weight[row] = mark
    expected = get(put(marks[inverse], weight.dtype))
    assert_same_bits(get(embedding(weight, put(ids.astype(np.int32), None))), expected)
    fused = ngram_embedding(NgramHash(**vars(spec)), weight, put(tokens, None))
    assert_same_bits(get(fused), expected[:-2].reshape(1, 9, -1))


@pytest.mark.heavy
def test_a_memory_mapped_table_of_63_gb(rng, tmp_path):
    path = tmp_path / "sparse.bin"
    weight = np.memmap(path, np.float16, "w+", shape=(122_683_536, 256))
    path.unlink()
    check_real_table(rng, weight, np.asarray, np.asarray)


@pytest.mark.heavy
@pytest.mark.cuda
@needs_gpu
def test_a_gpu_table_of_63_gb(rng):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 64e9:
        pytest.skip("needs 64 GB of free GPU memory")
    weight = torch.empty((122_683_536, 256), dtype=torch.bfloat16, device="cuda")
    check_real_table(rng, weight, lambda a, dtype: torch.tensor(a, dtype=dtype).cuda(), CUDA.get)
    del weight
    torch.cuda.empty_cache()


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("pinned", [["weight"], ["scales"], ["weight", "scales"]], ids="+".join)
def test_host_tables_must_be_pinned(rng, lookup, pinned):
    keys = lookup.keys(rng, (3, 33))
    table = {"weight": random_table(rng, 96, np.int8), "scales": rng.random((ROWS, 3), np.float32)}
    expected = lookup.oracle(table["weight"], keys, scales=table["scales"], dtype=np.float32)

    def run(place):
        placed = table | {name: place(torch.from_numpy(table[name])) for name in pinned}
        return CUDA.run(lookup.op, placed["weight"], keys, scales=placed["scales"])

    with pytest.raises(ValueError, match=f"{pinned[0]}.*pin it"):
        run(torch.clone)
    assert_same_bits(run(torch.Tensor.pin_memory), expected)


@pytest.mark.cuda
@needs_gpu
def test_a_gpu_table_refuses_host_ids(lookup):
    with pytest.raises(ValueError, match="weight must be on cpu"):
        lookup.op(torch.ones((ROWS, 4), device="cuda"), torch.ones((1, 2), dtype=torch.int32))
