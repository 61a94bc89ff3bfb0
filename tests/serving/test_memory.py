"""The pool loses nothing, and a slot's memory is bounded."""

import numpy as np
import pytest
from ngramops import SamplingParams
from serving.helpers import Server

VOCAB = 200


def request(size, favourite):
    """It draws its favourite only while its lists are whole."""
    others = dict.fromkeys(range(size), 1.0)
    return SamplingParams(temperature=0, logit_bias=others | {favourite: 5.0})


@pytest.mark.parametrize(
    ("adds", "steps"),
    [
        (150, 150),
        pytest.param(50, 2, marks=pytest.mark.barriers),
        pytest.param(100_000, 150, marks=pytest.mark.heavy),
    ],
)
def test_a_request_fits_whenever_the_free_bytes_suffice(device, rng, adds, steps):
    slots, pool = 16, 8192
    server = Server(device, slots, VOCAB, 4096, pool_bytes=pool)
    sampler, sizes = server.sampler, range(2, 120, 2)
    catalog = {size: request(size, size // 2) for size in sizes}
    held, refused, done = np.zeros(slots, int), 0, 0
    while done < adds:
        slot, source, size = rng.integers([slots, slots, len(sizes)]).tolist()
        forks = size % 5 == 0 and source != slot and held[source] > 0
        size = held[source] if forks else sizes[size]
        fits = 16 * (size - held[slot]) <= sampler.pool_free
        try:
            sampler.fork(source, slot) if forks else sampler.add(slot, [], catalog[size])
            assert fits
            held[slot], done = size, done + 1
        except ValueError as error:
            assert not fits and "pool_bytes" in str(error)
            sampler.remove(source)
            held[source], refused = 0, refused + 1
        assert sampler.pool_free == pool - 16 * held.sum()
        if done % (adds // steps) == 0:
            tokens = server.step(np.zeros((slots, VOCAB), np.float32)).tokens
            assert tokens.tolist() == np.where(held > 0, held // 2, -1).tolist()
    assert refused > adds / 10
    for slot in range(slots):
        sampler.remove(slot)
    assert sampler.pool_free == pool


def test_the_default_pool_suits_every_slot_at_once(device):
    server = Server(device, 200, 20_000, 4)
    params = SamplingParams(
        logit_bias=dict.fromkeys(range(500), 1),
        bad_words_ids=[[1, 2, token] for token in range(200)],
        allowed_token_ids=range(5000),
    )
    for slot in range(200):
        server.sampler.add(slot, [], params)
    assert 0 < server.sampler.pool_free < 200 * 1000
