"""Wild values in every array that a sampler takes, with the checks off."""

import ngramops
import numpy as np
import pytest
from across_ops.draw import WILD_FLOATS, WILD_INTS
from devices import FLOATS
from serving.catalog import Catalog

SLOTS, MAX_LEN = 6, 30
BYSTANDER = 3
"""A slot that no call names. The slots on both sides of it are written."""


@pytest.mark.parametrize("vocab", [3, 70, pytest.param(9000, marks=pytest.mark.selection)])
def test_wild_values_crash_nothing_and_leave_other_slots_alone(device, unchecked, vocab):
    catalog = Catalog(SLOTS, vocab, MAX_LEN, mode=["raw", "processed"][vocab % 2])
    rng, sampler, control = catalog.rng, catalog.sampler(device), catalog.sampler(device)
    others = np.delete(np.arange(SLOTS), BYSTANDER)

    def spoiled(usual, wild):
        return device.put(
            np.where(rng.random(usual.shape) < 0.12, rng.choice(wild, usual.shape), usual)
        )

    def ints(choices, *shape):
        dtype = [np.int32, np.int64][rng.integers(2)]
        return spoiled(rng.choice(choices, shape).astype(dtype), WILD_INTS[dtype])

    def floats(*shape):
        values = rng.normal(size=(*shape, vocab))
        rare = rng.random(values.shape) < 1 / vocab
        values[rare] = rng.choice([*WILD_FLOATS, np.nan], rare.sum())
        with np.errstate(over="ignore"):
            return device.put(values.astype(FLOATS[rng.integers(3)]))

    params = ngramops.SamplingParams(
        seed=1, frequency_penalty=1, logit_bias={1: 1}, ignore_eos=True
    )
    for each in (sampler, control):
        each.add(BYSTANDER, [0, 1], params)
    for turn in range(40):
        for slot in rng.choice(others, 2).tolist():
            prompt, output = ints(catalog.common, rng.integers(15)), ints(catalog.common, 2)
            output = output if device.name == "cuda" else ()  # On the host it is always checked.
            sampler.add(slot, prompt, rng.choice(catalog.catalog), output=output)
        batch, n, flat = rng.integers(1, 5), rng.integers(4), turn % 2
        masks = rng.integers(-(2**31), 2**31, (9, rng.integers(vocab // 16 + 2)), np.int32)
        common = dict(slots=ints(others, batch), bitmask=device.put(masks))
        common["bitmask_rows"] = ints(4, batch)
        sampler.append(ints(catalog.common, batch, n), ints(others, batch))
        step = sampler.step(floats(4), logits_rows=ints(4, batch), **common)
        steps = sampler.verify(
            floats(9) if flat else floats(batch, n + 1),
            ints(catalog.common, batch, n),
            first_rows=ints(6, batch) if flat else None,
            parents=ints(2, batch, n) if turn % 3 == 0 else None,
            draft_probs=floats(batch, n) if turn % 3 == 1 else None,
            **common,
        )
        for ids in (step.tokens, step.top_tokens, steps.tokens, steps.top_tokens):
            assert ((ids >= -1) & (ids < vocab)).all()

    logits, slots = device.put(np.zeros((1, vocab), np.float32)), device.put(np.int32([BYSTANDER]))
    for each in (sampler, control) * 5:
        each.step(logits, slots)
    assert sampler.tokens[BYSTANDER].tolist() == control.tokens[BYSTANDER].tolist()
    assert sampler.lengths[BYSTANDER] == 7
