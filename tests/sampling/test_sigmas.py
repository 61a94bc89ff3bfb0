"""top_n_sigma, against float64."""

import ngramops
import numpy as np
import pytest
from devices import CPU, FLOATS
from guards import Guarded, assert_same
from sampling.rows import NAMES, logit_rows


@np.errstate(all="ignore")
def check_kept(row, kept, n, name):
    """A value within the stated error of the bound may fall on either side."""
    row, finite = row.astype(np.float64), row[np.isfinite(row)].astype(np.float64)
    if np.isnan(row).any() or row.max() == -np.inf:
        return np.testing.assert_equal(kept, False, name)
    if row.max() == np.inf:
        return np.testing.assert_equal(kept, row == np.inf, name)
    bound, error = row.max() - n * finite.std(), max(n * np.ptp(finite) * 2**-19, 1e-37)
    assert kept[(row >= bound + error) | (row == row.max())].all(), name
    assert not kept[row < bound - error].any(), name


@pytest.mark.selection
@pytest.mark.parametrize(
    ("vocab", "dtype"),
    [
        (1, FLOATS[0]),
        (77, FLOATS[1]),
        pytest.param(9001, FLOATS[2], marks=pytest.mark.barriers),
        (70_003, FLOATS[0]),
    ],
)
def test_the_logits_near_the_best_are_kept(device, rng, vocab, dtype):
    rows, sigmas = logit_rows(vocab, dtype), rng.choice(np.float32([0.5, 1, 3]), len(NAMES))
    shifted = Guarded.holding(device, rows, 1, 2).view
    kept = device.get(ngramops.filter_logits(shifted, top_n_sigma=device.put(sigmas)))
    assert_same(kept, CPU.run(ngramops.filter_logits, rows, top_n_sigma=sigmas), "the CPU")
    for row, own, n, name in zip(rows, kept, sigmas, NAMES, strict=True):
        check_kept(row.astype(np.float32), own.astype(np.float32) > -np.inf, float(n), name)


def test_the_deviation_is_that_of_the_finite_logits(device):
    row = np.full((1, 400), -np.inf, np.float32)
    row[0, [5, 77, 200, 399]] = [0, 6, 8, 10]  # It is 3.74.
    for n, wanted in {1: [200, 399], 1.1: [77, 200, 399], -1: [5, 77, 200, 399]}.items():
        kept = device.run(ngramops.filter_logits, row, top_n_sigma=n)
        assert np.flatnonzero(kept > -np.inf).tolist() == wanted


def test_it_comes_before_the_other_filters_and_ignores_the_temperature(device, rng):
    rows = rng.normal(size=(40, 3000)).astype(np.float32)
    others = dict(temperature=3.0, top_k=rng.integers(0, 60, 40), top_p=0.8, seed=1, offset=0)
    near = device.run(ngramops.filter_logits, rows, top_n_sigma=1.2)
    drawn = ngramops.Sample(
        *device.run(ngramops.sample_with_log_probs, rows, top_n_sigma=1.2, **others)
    )
    wanted = ngramops.sample_with_log_probs(near, **others)
    assert drawn.tokens.tolist() == wanted.tokens.tolist()
    assert (
        drawn.tokens.tolist()
        == device.run(ngramops.sample, rows, top_n_sigma=1.2, **others).tolist()
    )
    np.testing.assert_allclose(drawn.kept_log_probs, wanted.kept_log_probs, atol=1e-5)
    assert_same(drawn.log_probs, ngramops.score_tokens(rows, drawn.tokens).log_probs, "raw")
