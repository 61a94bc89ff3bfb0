import copy

import numpy as np
import pytest
import torch
from guards import assert_same_bits
from ngramops import NgramHash, ngram_embedding, ngram_ids
from reference import hashing

LARGEST = 2**31 - 1
DEEPSEEK = {"layer_ids": (1, 14), "layer": 1, "pad_token": 2}
HALVED = [token // 2 for token in range(14)]


def test_published_models():
    qwen = NgramHash.qwen(248320, 20_000_000, 3, 8, eos_token=248044)
    assert qwen.multipliers[-1] == (23703573157769, 20109073645365, 8052911324071)
    assert qwen.num_rows == 320_001_446
    assert NgramHash.longcat(131072, 78 * 131072, 4, 4, eos_token=2).num_rows == 122_683_536
    assert NgramHash.longcat(163840, 16476897, 5, 4, eos_token=2).num_rows == 263_630_608
    assert NgramHash.engram(99092, 16_000_000, 4, 8, **DEEPSEEK).num_rows == 384_006_168


@pytest.mark.parametrize(
    ("preset", "sizes", "options"),
    [
        ("longcat", (131072, 78 * 131072, 4, 4), {"eos_token": 2, "ignore_tokens": (0, 9)}),
        ("longcat", (50, 7, 16, 17), {"eos_token": 0}),
        ("qwen", (248320, 20_000_000, 3, 8), {"eos_token": 3}),
        ("qwen", (17, 1, 5, 3), {"eos_token": 0, "layer": 3, "seed": 2**63 - 1}),
        ("engram", (99092, 16_000_000, 4, 8), DEEPSEEK | {"layer": 14, "ignore_tokens": (5,)}),
        ("engram", (7, 101, 3, 2), DEEPSEEK | {"token_map": HALVED, "seed": 2**40}),
    ],
)
def test_presets_follow_their_definitions(device, rng, preset, sizes, options):
    hash = getattr(NgramHash, preset)(*sizes, **options)
    expected = getattr(hashing, preset)(*sizes, **options)
    assert hash.columns == len(expected.orders)
    assert hash.moduli == tuple(expected.moduli)
    assert hash.offsets == (0, *np.cumsum(expected.moduli)[:-1])
    assert hash.multipliers == tuple(map(tuple, expected.multipliers))
    tokens = rng.integers(-1, 16, (3, 200))
    tokens[0] = rng.integers(0, sizes[0], 200)
    assert_same_bits(device.run(ngram_ids, hash, tokens), hashing.ngram_ids(expected, tokens))


@pytest.mark.parametrize("vocab", [1, 3, 99092, 2**30 - 1])
def test_engram_draws_what_numpy_draws(vocab):
    for seed in [*range(40), 2**32 - 1, 2**32, 2**63 - 1]:
        expected = hashing.engram(vocab, 5, 16, 1, seed=seed, **DEEPSEEK).multipliers[0]
        hash = NgramHash.engram(vocab, 5, 16, 1, seed=seed, **DEEPSEEK)
        assert list(hash.multipliers[0]) == expected


@pytest.mark.parametrize("combine", ["add", "xor"])
@pytest.mark.parametrize("columns", [1, 5, 33, 256])
@pytest.mark.parametrize("mapped", [False, True])
def test_general_hash(device, rng, combine, columns, mapped):
    bound = 2**31 if combine == "add" else 2**64
    spec = hashing.Hash(
        orders=rng.integers(1, 17, columns).tolist(),
        multipliers=rng.integers(0, bound, (columns, 16), dtype=np.uint64).tolist(),
        moduli=rng.choice([1, 2, 1000, 2**16, 2**30 + 3, LARGEST - 9], columns).tolist(),
        combine=combine,
        offsets=rng.integers(0, 10, columns).tolist(),
        token_map=rng.integers(0, 2**31, 97).tolist() if mapped else None,
        pad=LARGEST,
        eos_tokens=(40, 3, 11),
        ignore_tokens=(11, 0),
    )
    tokens = rng.integers(-2, 100, (2, 300))
    tokens[0, ::29] = rng.choice([LARGEST, 2**31, 2**32 + 5, -(2**32) + 5], 11)
    actual = device.run(ngram_ids, NgramHash(**vars(spec)), tokens)
    assert_same_bits(actual, hashing.ngram_ids(spec, tokens))


@pytest.mark.parametrize("modulus", [3, 1_000_003, LARGEST])
def test_the_largest_sum_does_not_wrap(device, modulus):
    hash = NgramHash([16], [[LARGEST] * 16], [modulus])
    ids = device.run(ngram_ids, hash, np.full((1, 16), LARGEST - 1, np.int32))
    assert ids.ravel().tolist() == [n * (LARGEST - 1) * LARGEST % modulus for n in range(1, 17)]


@pytest.mark.parametrize("bits", range(1, 32))
def test_remainders_of_the_largest_values_beside_a_multiple(device, rng, bits):
    moduli = [2 ** (bits - 1), 2**bits - 1, *rng.integers(2 ** (bits - 1), 2**bits, 30).tolist()]
    cases = [
        (((2**64 - 1) // modulus - 1 - int(rng.integers(2**32))) * modulus + rest, modulus)
        for modulus in moduli
        for rest in (-2, -1, 0, 1, 2, modulus // 2, modulus // 2 + 1)
    ]
    values, moduli = zip(*cases, (2**64 - 1, moduli[1]), strict=True)
    zeros = [0] * len(values)
    hash = NgramHash([1] * len(values), [[v] for v in values], moduli, combine="xor", offsets=zeros)
    ids = device.run(ngram_ids, hash, np.ones((1, 1), np.int32))
    assert ids.ravel().tolist() == [v % m for v, m in zip(values, moduli, strict=True)]


def test_stops_by_hand(device):
    digits = NgramHash([3], [[1, 10, 100]], [1000], pad=9, eos_tokens=[2], ignore_tokens=[0])
    ids = device.run(ngram_ids, digits, np.array([[5, 0, 7, 1, 2, 3, -1, 4]]))
    assert ids.ravel().tolist() == [995, 999, 997, 971, 712, 993, -1, 994]


@pytest.mark.parametrize("chunks", [[40], [1, 17, 2, 19, 1]], ids=["whole", "chunked"])
@pytest.mark.parametrize(("n", "heads", "layer"), [(3, 8, 0), (5, 2, 2)])
def test_equals_transformers_qwen(device, rng, chunks, n, heads, layer):
    from transformers.models.qwen4_exp import modeling_qwen4_exp as qwen

    sizes = {"ngram_size": n, "heads_per_ngram": heads, "ngram_vocab_size_base": 211}
    config = qwen.Qwen4ExpTextConfig(vocab_size=12, eos_token_id=4, **sizes)
    torch.manual_seed(0)
    module = qwen.Qwen4ExpTextNGramEmbedding(config, 80, 0, layer).requires_grad_(False)
    tokens = rng.integers(0, 12, (3, 40))
    expected = module(torch.from_numpy(tokens), None).numpy()

    hash = NgramHash.qwen(12, 211, n, heads, eos_token=4, layer=layer, seed=config.seed)
    weight = device.put(module.ngram_embedding.weight.numpy())
    past = {"table": device.put(np.zeros((3, 40), np.int32)), "store": True}
    for size, end in zip(chunks, np.cumsum(chunks).tolist(), strict=True):
        new = tokens[:, end - size : end]
        actual = device.run(ngram_embedding, hash, weight, new, positions=end - size, **past)
        assert_same_bits(actual, expected[:, end - size : end])


def test_parameters_may_be_arrays_or_iterators():
    hash = NgramHash(range(1, 3), torch.tensor([[3, 4], [5, 6]]), np.array([7, 11], np.uint8))
    assert (hash.multipliers, hash.offsets, hash.num_rows) == (((3, 4), (5, 6)), (0, 7), 18)


def test_a_hash_is_immutable():
    hash = NgramHash([1], [[1]], [5])
    with pytest.raises(AttributeError, match="immutable"):
        hash.columns = 2
    assert copy.deepcopy(hash) is hash


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"orders": []}, ValueError, "1 to 256 columns, got 0"),
        ({"orders": [1] * 257}, ValueError, "1 to 256 columns, got 257"),
        ({"orders": [2, 0]}, ValueError, r"orders\[1\].*got 0"),
        ({"orders": [17, 2]}, ValueError, r"orders\[0\].*got 17"),
        ({"orders": [2, 3]}, ValueError, r"multipliers\[1\].*got 2"),
        ({"orders": [2, 1.5]}, TypeError, "orders"),
        ({"orders": 2}, TypeError, "orders"),
        ({"moduli": [5]}, ValueError, "moduli.*got 1"),
        ({"moduli": [5, 0]}, ValueError, r"moduli\[1\].*got 0"),
        ({"moduli": [2**30, 2**30]}, ValueError, "num_rows.*got 2147483648"),
        ({"multipliers": [[1, 2**31], [1, 1]]}, ValueError, r"multipliers\[0\]\[1\]"),
        ({"multipliers": [[1, -1], [1, 1]], "combine": "xor"}, ValueError, "multipliers"),
        ({"multipliers": [[1, 2**64], [1, 1]], "combine": "xor"}, ValueError, "multipliers"),
        ({"combine": "or"}, ValueError, "combine.*or"),
        ({"offsets": [0, -1]}, ValueError, r"offsets\[1\].*got -1"),
        ({"token_map": [0, -1]}, ValueError, r"token_map\[1\].*got -1"),
        ({"pad": -1}, ValueError, "pad.*got -1"),
        ({"eos_tokens": [-1]}, ValueError, "eos_tokens"),
        ({"ignore_tokens": "12"}, TypeError, "ignore_tokens"),
    ],
)
def test_bad_parameters(change, error, message):
    good = {"orders": [2, 2], "multipliers": [[1, 2], [3, 4]], "moduli": [5, 7]}
    with pytest.raises(error, match=f"NgramHash: .*{message}"):
        NgramHash(**good | change)


@pytest.mark.parametrize(
    ("preset", "sizes", "options", "message"),
    [
        ("longcat", (0, 9, 3, 2), {"eos_token": 2}, "vocab_size"),
        ("longcat", (9, 9, 1, 2), {"eos_token": 2}, "n must be at least 2"),
        ("longcat", (9, 9, 3, 129), {"eos_token": 2}, "k must be at most 128"),
        ("qwen", (9, 9, 3, 2), {"eos_token": 2, "layer": -1}, "layer"),
        ("qwen", (9, 2**30, 3, 2), {"eos_token": 2}, "num_rows"),
        ("engram", (9, 9, 3, 2), DEEPSEEK | {"layer": 2}, "one of layer_ids"),
        ("engram", (9, 9, 3, 2), DEEPSEEK | {"token_map": [0, 1]}, "pad_token"),
    ],
)
def test_bad_presets(preset, sizes, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(NgramHash, preset)(*sizes, **options)
