"""SamplingParams takes what JSON gives, and refuses the rest by name."""

import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch
from ngramops import SamplingParams

CLEAN = SamplingParams(
    temperature=1,
    top_k=50,
    logit_bias={5: -100.0},
    bad_words_ids=((1, 2), (3,)),
    stop_token_ids=(9,),
    ignore_eos=True,
)


def test_none_is_each_default():
    nothing = dict.fromkeys(field.name for field in dataclasses.fields(SamplingParams))
    assert SamplingParams(**nothing) == SamplingParams()


def test_json_values_and_arrays_are_as_clean_ones():
    text = """{"top_k": 50.0, "logit_bias": {"5": -100}, "bad_words_ids": [[1, 2], [3]],
               "stop_token_ids": 9, "ignore_eos": true, "seed": null}"""
    assert SamplingParams(**json.loads(text)) == CLEAN
    held = SamplingParams(
        temperature=np.float16(1),
        top_k=torch.tensor(50),
        logit_bias={np.int64(5): np.float32(-100)},
        bad_words_ids=np.array([[1, 2], [3, -1]]),
        stop_token_ids={9},
        ignore_eos=np.True_,
    )
    assert (held, hash(held)) == (CLEAN, hash(CLEAN))
    assert SamplingParams(**json.loads(json.dumps(dataclasses.asdict(held)))) == CLEAN


def test_it_is_frozen_and_keeps_its_own_lists():
    biases = {5: 1.0}
    params = SamplingParams(logit_bias=biases)
    biases[6] = 2.0
    assert params.logit_bias == {5: 1.0}
    with pytest.raises(dataclasses.FrozenInstanceError):
        params.top_k = 1
    with pytest.raises(TypeError, match="logit_bias cannot be changed"):
        params.logit_bias[5] = 0


def test_a_pickle_holds_the_arguments_and_a_version():
    assert pickle.loads(pickle.dumps(CLEAN)) == copy.deepcopy(CLEAN) == CLEAN
    assert b"_FrozenDict" not in pickle.dumps(CLEAN)
    state = CLEAN.__getstate__()
    assert (state["version"], SamplingParams(**state["arguments"])) == (1, CLEAN)
    with pytest.raises(ValueError, match="format version 2"):
        SamplingParams.__new__(SamplingParams).__setstate__(state | {"version": 2})


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *((name, np.nan, ValueError) for name in ("temperature", "top_p", "min_p")),
        *((f"{name}_penalty", np.nan, ValueError) for name in ("presence", "frequency")),
        ("temperature", -1, ValueError),
        ("temperature", "0.7", TypeError),
        ("temperature", True, TypeError),
        ("temperature", 10**400, ValueError),
        ("top_p", 90, ValueError),
        ("top_k", 0.5, TypeError),
        ("top_k", 2**70, ValueError),
        ("seed", 2**64, ValueError),
        ("seed", "7", TypeError),
        ("repetition_penalty", 0, ValueError),
        ("frequency_penalty", np.inf, ValueError),
        ("no_repeat_ngram_size", -1, ValueError),
        ("logit_bias", {"Paris": 1}, ValueError),
        ("logit_bias", {-1: 1}, ValueError),
        ("logit_bias", {2**70: 1}, ValueError),
        ("logit_bias", {1: np.nan}, ValueError),
        ("logit_bias", {1: np.inf}, ValueError),
        ("logit_bias", {1: "2"}, TypeError),
        ("logit_bias", [1, 2], TypeError),
        ("allowed_token_ids", [], ValueError),
        ("allowed_token_ids", [1.5], TypeError),
        ("bad_words_ids", [1, 2], TypeError),
        ("bad_words_ids", ["Paris"], TypeError),
        ("bad_words_ids", [[-2]], ValueError),
        ("min_tokens", -1, ValueError),
        ("max_tokens", 0, ValueError),
        ("stop_token_ids", "\n", TypeError),
        ("ignore_eos", "false", TypeError),
        ("logprobs", True, TypeError),
        ("logprobs", -1, ValueError),
    ],
    ids=lambda value: f"{value}"[:24],
)
def test_a_bad_value_is_refused_by_name(name, value, error):
    with pytest.raises(error, match=rf"^SamplingParams: .*{name}"):
        SamplingParams(**{name: value})


def test_min_tokens_cannot_pass_max_tokens():
    with pytest.raises(ValueError, match="min_tokens must be at most max_tokens=3, got 4"):
        SamplingParams(min_tokens=4, max_tokens=3)
