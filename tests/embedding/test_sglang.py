"""The drop-in module and the native ops, against outputs recorded from SGLang's kernels."""

from types import SimpleNamespace

import numpy as np
import pytest
from guards import Guarded, assert_same_bits, poisoned
from ngramops import NgramHash, check_values, ngram_ids
from ngramops.compat import sglang


@pytest.fixture(params=["lite", "v2", "small"])
def case(request, golden):
    arrays = golden(request.param)
    case = SimpleNamespace(**{k: a.item() if a.ndim == 0 else a for k, a in arrays.items()})
    case.sums = np.append(0, case.lengths.cumsum()).astype(np.int32)
    return case


def call(device, op, *arguments):
    assert op(*map(device.put, arguments)) is None


def prefill_ids(device, case, table):
    out = Guarded.strided(device, poisoned(case.ids.shape, np.int32))
    hash = case.n, case.k, case.weights, case.mods, case.offsets
    requests = case.tokens, case.sums, table, case.rows, case.starts
    call(device, sglang.compute_n_gram_ids, *hash, *requests, out.view, case.eos_token)
    return out.read()


def test_prefill_then_decode(device, case):
    table = Guarded.strided(device, case.table)
    stored = table.view, case.rows, case.starts
    call(device, sglang.update_token_table, case.tokens, *stored, case.lengths, case.ignore)
    assert_same_bits(table.read(), case.table_after)
    assert_same_bits(prefill_ids(device, case, table.view), case.ids)

    stored = table.view, case.rows, case.starts + case.lengths
    call(device, sglang.update_token_table_decode, case.decode_tokens, *stored)
    case.table_after[stored[1:]] = case.decode_tokens
    assert_same_bits(table.read(), case.table_after)
    out = Guarded.strided(device, poisoned(case.decode_ids.shape, np.int32))
    hash = case.n, case.k, case.weights, case.mods, case.offsets
    call(device, sglang.compute_n_gram_ids_decode, *hash, *stored, out.view, case.eos_token)
    assert_same_bits(out.read(), case.decode_ids)


def test_the_native_op_gives_the_same_ids(device, case):
    sizes = case.vocab_size, case.base_rows, case.n, case.k
    hash = NgramHash.longcat(*sizes, eos_token=case.eos_token, ignore_tokens=case.ignore)
    assert hash.moduli == tuple(case.mods.ravel())
    assert (*hash.offsets, hash.num_rows) == tuple(case.offsets)
    past = {"table": device.put(case.table), "rows": case.rows, "store": True}
    ids = device.run(ngram_ids, hash, case.tokens, case.lengths, positions=case.starts, **past)
    assert_same_bits(ids, case.ids)
    assert_same_bits(abs(device.get(past["table"])), abs(case.table_after))
    ends = case.starts + case.lengths
    ids = device.run(ngram_ids, hash, case.decode_tokens, positions=ends, **past)
    assert_same_bits(ids, case.decode_ids)


def test_ids_come_from_the_table(device, case):
    case.tokens[:] = 1
    assert_same_bits(prefill_ids(device, case, case.table_after), case.ids)


def test_a_modulus_below_one_gives_no_id(device, case):
    case.mods[0, :2] = 0, -3
    case.ids[:, :2] = -1
    assert_same_bits(prefill_ids(device, case, case.table_after), case.ids)


@pytest.mark.barriers
def test_thousands_of_requests(device, case):
    """Each recorded token as a request of its own, ten times, between empty requests."""
    rows = case.rows.repeat(case.lengths)
    columns = np.arange(len(rows)) + (case.starts - case.sums[:-1]).repeat(case.lengths)
    case.rows, case.starts = rows.repeat(20), columns.repeat(20)
    case.sums = np.arange(len(case.rows) + 1) // 2
    case.tokens, case.ids = case.tokens.repeat(10), case.ids.repeat(10, axis=0)
    assert_same_bits(prefill_ids(device, case, case.table_after), case.ids)


@pytest.mark.parametrize(
    ("field", "name", "value"),
    [("rows", "row_indices", 9), ("starts", "column_starts", 300), ("starts", "column_starts", -1)],
)
def test_a_bad_request_raises_or_is_padding(device, case, field, name, value):
    b = case.lengths.argmax()
    getattr(case, field)[b] = value
    with check_values(True), pytest.raises(IndexError, match=rf"{name}\[{b}\].*got {value}"):
        prefill_ids(device, case, case.table_after)
    case.ids[case.sums[b] : case.sums[b + 1]] = -1
    with check_values(False):
        assert_same_bits(prefill_ids(device, case, case.table_after), case.ids)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 17}, ValueError, "ne_n"),
        ({"k": 3}, ValueError, "ne_weights"),
        ({"mods": np.ones((3, 4), np.int64)}, TypeError, "ne_mods.*int64"),
        ({"sums": np.zeros(7, np.int32)}, ValueError, "exclusive_req_len_sums"),
    ],
)
def test_errors_use_sglangs_names(device, case, change, error, message):
    vars(case).update(change)
    with pytest.raises(error, match=f"compute_n_gram_ids: .*{message}"):
        prefill_ids(device, case, case.table_after)
