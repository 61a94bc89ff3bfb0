"""With draft_probs, the tokens have the distribution that `sample` draws from."""

import ngramops
import numpy as np
import pytest
from devices import CPU, FLOATS
from guards import assert_same
from sampling.rows import CHOICES, logit_rows

FILTERS = dict(temperature=0.8, top_k=6, top_p=0.95)
LOGITS = np.float32(
    [[2, 1, 0, 1.5, -1, 0.5, -2, 0], [0, 0, 1, 1, 2, 0, -9, 1], [1, 0] * 4, [0] * 8]
)


def distribution(logits, temperature, **filters):
    kept = ngramops.filter_logits(logits, temperature=temperature, **filters)
    weights = np.exp(kept.astype(np.float64) / temperature)
    return weights / weights.sum(-1, keepdims=True)


P = distribution(LOGITS, **FILTERS)
DRAFTERS = {
    "equal": P[:3],
    "unfiltered": distribution(LOGITS[:3], 1.5),
    "opposed": distribution(-LOGITS[:3], 1),
    "certain": np.eye(8)[[0, 4, 1]],
}


def repeated(device, rows, batch):
    return device.put(np.float32(rows))[None].expand(batch, -1, -1)


def assert_frequencies(tokens, wanted):
    counts = np.bincount(tokens, minlength=len(wanted))
    errors = np.sqrt(len(tokens) * wanted * (1 - wanted))
    assert (np.abs(counts - len(tokens) * wanted) <= 4.5 * errors + 1e-4 * counts).all()


@pytest.mark.heavy
@pytest.mark.parametrize("name", DRAFTERS)
def test_frequencies_and_acceptance_at_every_depth(device, name):
    """The drafter uses the same seeds and offsets."""
    q, batch = DRAFTERS[name], 400_000
    draw = dict(seed=np.arange(batch), offset=5)

    with np.errstate(divide="ignore"):
        rows = [np.broadcast_to(np.float32(np.log(row)), (batch, 8)) for row in q]
    drafts = [ngramops.sample(row, seed=draw["seed"], offset=5 + i) for i, row in enumerate(rows)]
    draw["seed"] = device.put(draw["seed"])
    given = repeated(device, LOGITS, batch), device.put(np.stack(drafts, 1))
    probs = repeated(device, 7 * q, batch)
    got = ngramops.verify_draft(*given, draft_probs=probs, **FILTERS, **draw)
    tokens, counts, _ = device.get(got)
    for depth in range(4):
        reached = counts[counts > depth]
        assert_frequencies(tokens[counts > depth, depth], P[depth])
        if depth < 3:
            rate = min(np.minimum(P[depth], q[depth]).sum(), 1 - 1e-5)
            assert_frequencies((reached > depth + 1).astype(int), np.array([1 - rate, rate]))


@pytest.mark.parametrize(
    "q", [[0] * 8, [0, 1] + [0] * 6, [np.nan] * 8, [np.inf] * 8, [1e-30] * 8, [3e38] * 8, [-1] * 8]
)
@pytest.mark.parametrize("draft", [0, 6])
def test_odd_rows_of_q_never_give_a_token_that_p_excludes(device, q, draft):
    batch = 2000
    tokens, counts, _ = device.run(
        ngramops.verify_draft,
        np.tile(LOGITS[:2], (batch, 1, 1)),
        np.full((batch, 1), draft),
        draft_probs=np.tile(np.float32(q), (batch, 1, 1)),
        seed=3,
        offset=0,
        **FILTERS,
    )
    assert (P[0, tokens[:, 0]] > 0).all()
    assert np.array_equal(counts == 2, tokens[:, 0] == draft)
    if not 0 < q[draft] < np.inf:  # Then q says nothing, and the token is simply drawn from p.
        assert_frequencies(tokens[:, 0], P[0])


def verify_one_draft(device, logits, q, drafts, **filters):
    given = repeated(device, [logits, logits], len(drafts)), device.put(drafts[:, None])
    probs = repeated(device, [q], len(drafts))
    got = ngramops.verify_draft(*given, draft_probs=probs, seed=3, offset=0, **filters)
    return device.get(got)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, -1])
@pytest.mark.parametrize("place", [1, 6])
def test_odd_entries_of_q_count_as_zero(device, rng, odd, place):
    q = np.where(np.arange(8) == place, 0, DRAFTERS["unfiltered"][0])
    drafts = rng.choice(8, 500, p=q / q.sum())
    wanted = verify_one_draft(device, LOGITS[0], q, drafts, **FILTERS)
    q[place] = odd
    assert_same(verify_one_draft(device, LOGITS[0], q, drafts, **FILTERS)[0], wanted[0], "tokens")


@pytest.mark.parametrize("scale", [2.0**-140, 2.0**-100, 2.0**-8, 2.0**120])
@pytest.mark.parametrize("top_k", [0, 6])
def test_weight_of_q_where_p_has_none_counts_at_any_scale(device, rng, scale, top_k):
    """Half of q is on tokens that p bans, so its entries at p's tokens settle only some drafts."""
    logits = np.concatenate([LOGITS[0], np.full(32, -np.inf)])
    q = np.concatenate([[8, 1, 2, 4, 8, 1, 4, 4], np.ones(32)])
    p = distribution(np.float32([logits]), 1, top_k=top_k)[0]
    drafts = rng.choice(40, 8000, p=q / 64)
    tokens, counts, _ = verify_one_draft(device, logits, q * scale, drafts, top_k=top_k)
    assert_frequencies(tokens[:, 0], p)
    rate = np.minimum(p, q / 64).sum()
    assert_frequencies(counts - 1, np.array([1 - rate, rate]))


@pytest.mark.selection
@pytest.mark.parametrize(
    ("batch", "vocab", "dtype"),
    [
        (300, 33, FLOATS[1]),
        pytest.param(8, 9001, FLOATS[2], marks=pytest.mark.barriers),
        (46, 70_000, FLOATS[0]),
    ],
)
def test_a_sampler_agrees_with_the_op_on_the_cpu(device, rng, batch, vocab, dtype):
    kinds = logit_rows(vocab, dtype)
    logits = kinds[rng.choice([*range(len(kinds)), *[0, 1] * 20], (batch, 3))]
    q = np.float32(distribution(kinds[:2].astype(np.float32), 1.3))[
        rng.integers(2, size=(batch, 2))
    ]
    drafts = CPU.run(ngramops.sample, logits[:, :2].reshape(-1, vocab), seed=1, offset=0)
    drafts = drafts.reshape(batch, 2)
    filters = {name: rng.choice(values, batch) for name, values in CHOICES.items()}
    options = dict(draft_probs=q.astype(dtype), seed=np.arange(batch), offset=0, **filters)
    wanted = ngramops.Verified(*CPU.run(ngramops.verify_draft, logits, drafts, **options))
    assert_same(
        device.run(ngramops.verify_draft, logits, drafts, **options)[0], wanted.tokens, "op"
    )

    results = []
    for each in (CPU, device):
        sampler = ngramops.Sampler(batch, vocab, 9, like=each.put(q), logprobs_mode="processed")
        for b in range(batch):
            own = {name: values[b] for name, values in filters.items()}
            sampler.add(b, [], ngramops.SamplingParams(seed=b, logprobs=b % 3, **own))
        results.append(each.run(sampler.verify, logits, drafts, draft_probs=options["draft_probs"]))
    assert_same(results[0][0], wanted.tokens, "sampler")
    for name, ours, theirs in zip(ngramops.Steps._fields, *results, strict=True):
        assert_same(ours, theirs, name)
    steps = ngramops.Steps(*results[0])
    listed = steps.top_tokens == steps.tokens[..., None]
    listed &= steps.top_tokens >= 0
    assert_same(steps.top_log_probs[listed], steps.log_probs[listed.any(-1)], "log_probs")
