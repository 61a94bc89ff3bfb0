"""How tokens are cut into requests and stored, for the three ops that take requests."""

import ngramops
import numpy as np
import pytest
from guards import Guarded, assert_same_bits, poisoned, scattered
from ngramops import NgramHash, check_values, ngram_ids
from reference import hashing

SPEC = hashing.longcat(50, 97, 5, 2, eos_token=2, ignore_tokens=(7,))
HASH = NgramHash(**vars(SPEC))
WEIGHT = np.arange(1, HASH.num_rows * 4 + 1, dtype=np.float32).reshape(-1, 4)


@pytest.fixture(params=["ngram_ids", "ngram_embedding", "update_token_table"])
def op(request):
    return request.param


class Call:
    """One op on guarded arrays, beside the oracle's result."""

    def __init__(self, device, op, table, store=True, **requests):
        self.op, self.before = getattr(ngramops, op), table
        self.requests = requests
        self.arguments = scattered(device, requests)
        self.table = Guarded.strided(device, table)
        self.arguments["table"] = self.table.view
        self.store = store or op == "update_token_table"
        self.out = None
        if op != "update_token_table":
            fused = op == "ngram_embedding"
            shape = (*requests["tokens"].shape, HASH.columns * (4 if fused else 1))
            self.blank = poisoned(shape, np.float32 if fused else np.int32)
            self.out = Guarded.strided(device, self.blank)
            self.arguments |= {"hash": HASH, "store": store, "out": self.out.view}
            self.arguments |= {"weight": device.put(WEIGHT)} if fused else {}

    def check(self):
        self.op(**self.arguments)
        table = self.before.copy()
        expected = hashing.ngram_ids(SPEC, table=table, store=self.store, **self.requests)
        assert_same_bits(self.table.read(), table)
        if "weight" in self.arguments:
            expected = hashing.embedding(WEIGHT, expected).reshape(self.blank.shape)
        if self.out:
            assert_same_bits(self.out.read(), expected)

    def check_refused(self, error, message):
        with pytest.raises(error, match=f"{self.op.__name__}: .*{message}"):
            self.op(**self.arguments)
        assert_same_bits(self.table.read(), self.before)
        if self.out:
            assert_same_bits(self.out.read(), self.blank)


def random_requests(rng, form, batch, seq):
    """With padding rows, empty requests, stops, and each array's integer type drawn by itself."""
    counts = rng.integers(0, seq + 1, batch) * (rng.random(batch) < 0.8)
    counts[batch // 2] = seq
    shape = {"decode": [batch], "ragged": [counts.sum() + 3]}.get(form, [batch, seq])
    requests = {
        "tokens": rng.integers(-1, 50, shape),
        "table": rng.integers(-3, 50, (batch + 2, seq + 9)),
        "rows": rng.permutation(batch + 2)[:batch],
        "positions": rng.integers(0, 10, batch),
    }
    requests["rows"][1::7] = -1
    if form in ("padded", "ragged"):
        requests["counts"] = counts
    return {name: a.astype(rng.choice(["int32", "int64"])) for name, a in requests.items()}


@pytest.mark.parametrize("store", [False, True])
@pytest.mark.parametrize(
    ("form", "batch", "seq"),
    [
        *(("decode", batch, 1) for batch in (1, 33, 1025)),
        *((form, *size) for form in ("dense", "padded") for size in [(1, 1025), (33, 31)]),
        *(("ragged", *size) for size in [(1, 1), (3, 2500), (257, 33), (2049, 1), (5000, 3)]),
    ],
)
@pytest.mark.barriers
def test_every_form(device, rng, op, form, batch, seq, store):
    Call(device, op, store=store, **random_requests(rng, form, batch, seq)).check()


@pytest.mark.heavy
def test_a_long_prefill(device, rng, op):
    Call(device, op, **random_requests(rng, "ragged", 9, 40_000)).check()


@pytest.mark.barriers
def test_long_runs_of_empty_requests(device, rng, op):
    requests = random_requests(rng, "ragged", 9000, 2)
    requests["counts"][:2100] = requests["counts"][2200:8800] = requests["counts"][-70:] = 0
    Call(device, op, **requests).check()


def test_default_rows_and_one_position(device, rng, op):
    Call(device, op, rng.integers(0, 50, (5, 9)), tokens=np.full((4, 6), 9), positions=3).check()


def test_tokens_past_31_bits_count_as_padding(device, op):
    tokens = np.array([[4, 2**32 + 5, 6, 2**31, 8]])
    Call(device, op, np.full((1, 6), 2**32 + 3), tokens=tokens, positions=1).check()


@pytest.mark.parametrize(
    ("shape", "counts"), [((0,), None), ((0, 4), None), ((2, 0), None), ((0,), [0, 0]), ((3,), [])]
)
def test_no_tokens(device, op, shape, counts):
    requests = {} if counts is None else {"counts": np.array(counts, np.int32)}
    positions = np.zeros(shape[0] if counts is None else len(counts), np.int32)
    tokens = np.ones(shape, np.int32)
    Call(device, op, np.ones((2, 5), int), tokens=tokens, positions=positions, **requests).check()


@pytest.mark.parametrize("form", ["dense", "padded", "ragged"])
def test_without_a_table_requests_start_fresh(device, rng, form):
    requests = random_requests(rng, form, 40, 9)
    del requests["table"], requests["positions"]
    assert_same_bits(device.run(ngram_ids, HASH, **requests), hashing.ngram_ids(SPEC, **requests))


def test_int64_out(device, rng):
    tokens = rng.integers(-1, 50, (3, 7))
    out = device.put(poisoned((3, 7, HASH.columns), np.int64))
    assert ngram_ids(HASH, device.put(tokens), out=out) is out
    assert_same_bits(device.get(out), hashing.ngram_ids(SPEC, tokens).astype(np.int64))


def test_a_window_is_a_table(device, rng):
    tokens = rng.integers(3, 50, (4, 8))
    window = np.full((4, 4), -1)
    for step in range(8):
        ids = device.run(ngram_ids, HASH, tokens[:, step], table=window, positions=np.full(4, 4))
        assert_same_bits(ids, hashing.ngram_ids(SPEC, tokens)[:, step])
        window = np.column_stack([window[:, 1:], tokens[:, step]])


def test_a_padded_graph_batch_changes_three_cells(device):
    table = device.put(np.zeros((4, 4), np.int32))
    requests = {"rows": np.array([2, 0, 1, -1]), "positions": np.array([1, 0, 3, 0])}
    ids = device.run(ngram_ids, HASH, np.array([5, 6, 8, 9]), table=table, store=True, **requests)
    assert device.get(table).tolist() == [[6, 0, 0, 0], [0, 0, 0, 8], [0, 5, 0, 0], [0] * 4]
    assert (ids[:3] >= 0).all()
    assert (ids[3] == -1).all()


@pytest.mark.parametrize("seed", range(12))
def test_any_chunking_then_decode_equals_one_prefill(device, seed):
    rng = np.random.default_rng(seed)
    hash = NgramHash.qwen(20, 1000, 2 + seed, 2, eos_token=1) if seed % 2 else HASH
    tokens = rng.integers(0, 20, (6, 60), dtype=np.int32)
    whole = device.run(ngram_ids, hash, tokens)
    table = device.put(np.full((6, 60), 13, np.int32))
    done, prompts = np.zeros(6, int), rng.integers(1, 55, 6)
    while (done < 60).any():
        decoding = (done >= prompts).all()
        rows = rng.permutation(np.flatnonzero(done < 60))
        counts = np.minimum(rng.integers(0, 12, 6), prompts - done)[rows]
        counts = np.ones_like(rows) if decoding else counts
        places = [(r, done[r] + i) for r, n in zip(rows, counts, strict=True) for i in range(n)]
        places = tuple(np.array(places, int).reshape(-1, 2).T)
        past = {"table": table, "rows": rows, "positions": done[rows], "store": True}
        ids = device.run(ngram_ids, hash, tokens[places], None if decoding else counts, **past)
        assert_same_bits(ids, whole[places])
        done[rows] += counts
    assert_same_bits(device.get(table), tokens)


def small_requests(ragged=False):
    return {
        "table": np.full((4, 8), 5, np.int32),
        "tokens": np.arange(10, 19).reshape([9] if ragged else [3, 3]),
        "counts": np.array([3, 2, 3]),
        "rows": np.array([3, 0, 1]),
        "positions": np.array([5, 1, 0]),
    }


@pytest.mark.parametrize("ragged", [False, True], ids=["padded", "ragged"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("rows", value) for value in (4, 2**32, 2**63 - 1)),
        *(("positions", value) for value in (-1, 7, 9, 2**32, 2**63 - 1, -(2**63))),
        *(("counts", value) for value in (-1, 7, 2**32 + 1, 2**63 - 1)),
    ],
)
def test_a_bad_value_raises_or_is_padding(device, op, ragged, name, value):
    requests = small_requests(ragged)
    requests[name][1] = value
    call = Call(device, op, **requests)
    with check_values(True):
        call.check_refused(IndexError, rf"{name}\[1\].*got {value}")
    with check_values(False):
        call.check()


@pytest.mark.parametrize("tokens", [[3, 4, 5], [[3], [4], [5]]], ids=str)
def test_positions_without_a_table_are_refused(device, tokens):
    hash = NgramHash(**vars(SPEC))
    with pytest.raises(ValueError, match="ngram_ids: positions needs a table"):
        device.run(ngram_ids, hash, np.array(tokens), positions=np.arange(3))


def test_a_padding_row_may_hold_any_position(device, op):
    requests = small_requests()
    requests["rows"][1], requests["positions"][1] = -5, 2**40
    with check_values(True):
        Call(device, op, **requests).check()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"tokens": np.ones((3, 3), np.float32)}, TypeError, "tokens.*int32 or int64.*float32"),
        ({"tokens": np.ones((3, 3, 1), int)}, ValueError, "tokens.*shape"),
        ({"tokens": np.ones(3, int), "counts": None, "positions": 0}, ValueError, "prompt"),
        ({"counts": np.ones(2, int)}, ValueError, "counts.*batch=3"),
        ({"counts": [1, 1, 1]}, TypeError, "counts.*list"),
        ({"rows": np.ones(3, np.int16)}, TypeError, "rows.*int16"),
        ({"rows": None, "table": np.ones((2, 8), int)}, ValueError, "table.*got 2"),
        ({"table": np.ones(8, int)}, ValueError, "table.*shape"),
        ({"positions": None}, ValueError, "positions"),
        ({"positions": -1}, ValueError, "positions.*-1"),
        ({"positions": 1.5}, TypeError, "positions.*float"),
        ({"positions": np.ones(1, int)}, ValueError, "positions.*batch=3"),
    ],
)
def test_bad_arguments(device, op, change, error, message):
    Call(device, op, **small_requests() | change).check_refused(error, message)


def test_tokens_may_not_be_the_stored_table(device, op):
    call = Call(device, op, **small_requests())
    call.arguments["tokens"] = call.table.view[:3, :3]
    call.check_refused(ValueError, "overlap")


def test_storing_needs_a_writable_table():
    tokens, table = np.ones((1, 2), int), np.zeros((1, 4), int)
    table.flags.writeable = False
    assert ngram_ids(HASH, tokens, table=table, positions=1).shape == (1, 2, HASH.columns)
    with pytest.raises(ValueError, match=r"table.*read-only"):
        ngram_ids(HASH, tokens, table=table, positions=1, store=True)
    with pytest.raises(ValueError, match="needs a table"):
        ngram_ids(HASH, tokens, store=True)
    with pytest.raises(TypeError, match=r"hash.*NgramHash"):
        ngram_ids(SPEC, tokens)
