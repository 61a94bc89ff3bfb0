"""DRY, XTC and top-n-sigma against llama.cpp's samplers, on a real model's logits."""

import ctypes
from ctypes import c_char_p, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path

import ngramops
import numpy as np
import pytest
from ngramops import Sampler, SamplingParams

pytestmark = pytest.mark.model

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
TEXT = """Q: Name the days.\nA: "Monday and Tuesday and Monday and Wednesday" and so on, and so on.
* one fish two fish red fish\n* one fish two fish blue fish, and so on, and so on, and so on, and
Q: Name the days.\nA: Monday and Tuesday and Monday and Wednesday"""


class Candidates(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_int64))


class Opaque(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 512),)


class Llama:
    def __init__(self, prefix):
        self.library = ctypes.CDLL(str(prefix / "lib" / "libllama.so"))

    def call(self, name, *arguments, returns=c_void_p):
        function = getattr(self.library, f"llama_{name}")
        function.restype = returns
        result = function(*(c_float(a) if isinstance(a, float) else a for a in arguments))
        return c_void_p(result) if returns is c_void_p else result

    def apply(self, logits, *samplers):
        """The logits after them all, with -inf for a token that one has dropped."""
        data = np.zeros(len(logits), CANDIDATE)
        data["id"], data["logit"] = np.arange(len(logits)), logits
        candidates = Candidates(data.ctypes.data, len(data), -1, 0)
        for sampler in samplers:
            self.call("sampler_apply", sampler, ctypes.byref(candidates))
        left = data[(candidates.data - data.ctypes.data) // CANDIDATE.itemsize :][: candidates.size]
        result = np.full_like(logits, -np.inf)
        result[left["id"]] = left["logit"]
        return result


@pytest.fixture(scope="module")
def llama(llama_prefix):
    return Llama(llama_prefix)


@pytest.fixture(scope="module")
def rows():
    stored = np.load(Path(__file__).parents[1] / "data" / "smollm2_logits.npz")
    return stored["logits"].astype(np.float32)


def kept_by_step(row, history=(), vocabulary=None, **settings):
    """The log-probabilities of the best 256 tokens that a step draws among, by id."""
    options = dict(max_logprobs=256, logprobs_mode="processed", vocabulary=vocabulary)
    sampler = Sampler(1, len(row), 256, like=row, **options)
    sampler.add(0, history, SamplingParams(logprobs=256, **settings))
    step = sampler.step(row[None])
    listed = step.top_tokens[0] >= 0
    return dict(
        zip(step.top_tokens[0, listed].tolist(), step.top_log_probs[0, listed], strict=True)
    )


@pytest.mark.parametrize("n", [0.5, 1.0, 2.5])
def test_top_n_sigma_keeps_the_same_tokens(llama, rows, n):
    sampler = llama.call("sampler_init_top_n_sigma", n)
    masked = np.where(np.arange(rows.shape[1]) % 3 == 0, rows, np.float32(-np.inf))
    for row in (*rows, *masked):
        ours = ngramops.filter_logits(row[None], top_n_sigma=n)[0]
        differing = row[ours != llama.apply(row, sampler)]
        bound = row.max() - n * row[row > -np.inf].std(dtype=np.float64)
        assert np.abs(differing - bound).max(initial=0) < 1e-3  # llama.cpp sums in float32.
        assert np.array_equal(ours > -np.inf, row >= bound)


@pytest.mark.parametrize("threshold", [0.02, 0.1, 0.6])
def test_xtc_keeps_the_same_tokens(llama, rows, threshold):
    min_p = llama.call("sampler_init_min_p", 0.02, c_size_t(1))
    xtc = llama.call("sampler_init_xtc", 1.0, threshold, c_size_t(1), 0)
    dropped = 0
    for row in rows + np.arange(rows.shape[1], dtype=np.float32) * np.float32(1e-5):  # No ties.
        theirs = np.flatnonzero(llama.apply(row, min_p, xtc) > -np.inf).tolist()
        ours = kept_by_step(row, min_p=0.02, xtc_probability=1, xtc_threshold=threshold)
        assert sorted(ours) == theirs
        dropped += row.argmax() not in ours
    assert (dropped > 0) == (threshold < 0.5)


@pytest.mark.parametrize(("allowed", "window"), [(2, 0), (1, 0), (3, 40)])
def test_dry_gives_the_same_penalties(llama, gguf_model, allowed, window):
    from engines.conftest import SMOLLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    vocabulary, ids = ngramops.Vocabulary.from_tokenizer(tokenizer), tokenizer.encode(TEXT)
    defaults = llama.call("model_default_params", returns=Opaque)
    model = llama.call("model_load_from_file", bytes(gguf_model), defaults)
    breakers = (c_char_p * 4)(*(each.encode() for each in SamplingParams().dry_breakers))
    settings = (4096, 0.1, 1.25, allowed, window or -1, breakers, c_size_t(4))
    dry = llama.call("sampler_init_dry", llama.call("model_get_vocab", model), *settings)
    ours = dict(dry_multiplier=0.1, dry_base=1.25, dry_allowed_length=allowed, dry_window=window)
    row, lowered = np.full(len(vocabulary), -np.inf, np.float32), 0
    row[ids] = 0
    for length, token in enumerate(ids, 1):
        llama.call("sampler_accept", dry, token)
        kept = kept_by_step(row, ids[:length], vocabulary, **ours)
        penalties = max(kept.values()) - np.array(list(kept.values()))
        np.testing.assert_allclose(penalties, -llama.apply(row, dry)[list(kept)], atol=1e-5)
        lowered += np.count_nonzero(penalties)
    assert lowered > 10
    llama.call("model_free", model)
