"""apply_bitmask."""

import ngramops
import numpy as np
import pytest
from devices import FLOATS
from guards import Guarded, assert_same_bits
from reference.serving import allowed_by


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.__name__)
@pytest.mark.parametrize(("vocab", "words"), [(1, 1), (34, 0), (100, 2), (64, 5), (20_011, 626)])
@pytest.mark.parametrize(("shift", "out_shift"), [(0, None), (1, None), (0, 0), (1, 2)])
def test_it_keeps_exactly_the_allowed_tokens(device, rng, dtype, vocab, words, shift, out_shift):
    logits = rng.normal(size=(6, vocab)).astype(np.float32).astype(dtype)
    logits[:, ::7] = np.nan
    bits = rng.random((4, 32 * words)) < np.array([[0.5], [0.01], [0.99], [1]])
    masks, rows = np.packbits(bits, 1, "little").view(np.int32), np.array([2, 0, -1, 3, 1, 0])
    allowed = allowed_by(masks, vocab)[rows] | (rows < 0)[:, None]
    given = Guarded.holding(device, logits, shift, pad=shift)
    out = given if out_shift is None else Guarded(device, logits.shape, dtype, out_shift)
    ngramops.apply_bitmask(given.view, device.put(masks), rows=device.put(rows), out=out.view)
    assert_same_bits(out.read(), np.where(allowed, logits, dtype(-np.inf)))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_the_sign_bit_is_a_token_and_tokens_past_the_mask_are_banned(device, dtype):
    mask = np.int32([[-(2**31) + 1]]).view(dtype)
    masked = device.run(ngramops.apply_bitmask, np.zeros((1, 34), np.float32), mask)
    assert np.flatnonzero(masked == 0).tolist() == [0, 31]


def test_a_row_past_the_masks_is_a_bad_index(device):
    arguments, masked = (np.zeros((2, 3), np.float32), np.int32([[1]])), None
    with pytest.raises(IndexError, match=r"apply_bitmask: rows\[1\] must be at most 0"):
        masked = device.run(ngramops.apply_bitmask, *arguments, rows=np.array([0, 1]))
        ngramops.raise_pending_errors()
    if masked is not None:
        assert np.isnan(masked).all(1).tolist() == [False, True]
