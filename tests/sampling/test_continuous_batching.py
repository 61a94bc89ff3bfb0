"""examples/continuous_batching.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from devices import needs_gpu
from ngramops import Finished
from reference import state as reference
from reference.sampling import seeded_uniform

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "continuous_batching.py"))


def decode_alone(example, model, request):
    state = reference.new_state(1, example["MAX_LEN"])
    state["top_p"][0] = state["initial_top_p"][0] = request.top_p
    state["max_lengths"][0], state["decay"][0], state["top_p_min"][0] = (
        request.max_length,
        0.95,
        0.5,
    )
    state["end_tokens"][0], state["reset_tokens"][0] = example["END_TOKEN"], example["FULL_STOP"]
    token = request.prompt_token
    while reference.is_live(state, 0):
        u = seeded_uniform(request.seed, state["lengths"][0])
        token, _ = reference.step(state, 0, model[token], u)
    tokens = state["tokens"][0, : state["lengths"][0]].tolist()
    return tokens, pytest.approx(state["cum_log_probs"][0], rel=1e-5), state["finished"][0]


def test_requests_in_reused_slots_get_the_tokens_they_would_alone(device, example):
    answers = example["serve"](device.name)
    assert len(answers) > 800
    assert {answer.reason for answer in answers.values()} == {Finished.END, Finished.LENGTH}
    model = np.asarray(example["bigram_model"]())
    for request in list(answers)[::5]:
        assert tuple(answers[request]) == decode_alone(example, model, request), request


@pytest.mark.cuda
@needs_gpu
def test_the_replayed_graph_gives_the_cpus_answers(example, capsys):
    example["main"]()
    assert "the same answers" in capsys.readouterr().out
