"""The examples, on the real model."""

import collections
import json
import runpy
from pathlib import Path

import ngramops
import pytest
import torch

pytestmark = [pytest.mark.model, pytest.mark.heavy]


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


@pytest.fixture(scope="module")
def smollm():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = example("generate")["MODEL"]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name)


def test_generate_avoids_banned_phrases(smollm):
    generate, prompt = example("generate")["generate"], "What is the capital of France?"
    free = generate(*smollm, prompt, [], limit=12)
    assert "capital of France is Paris" in free
    assert generate(*smollm, prompt, [], limit=12) == free
    text = generate(*smollm, prompt, ["Paris", "capital of France"], limit=12)
    assert "capital" in text
    assert "Paris" not in text
    assert "capital of France" not in text


def test_choices_come_from_each_questions_list(smollm):
    choices = example("choices")
    questions = choices["QUESTIONS"] | {"What is the capital of France?": ["a ripe banana"]}
    assert choices["choose"](*smollm, questions) == ["Buenos Aires", "Tokyo", "a ripe banana"]


@pytest.mark.parametrize("tail", ["", " old sailor climbed the"], ids=["copied", "diverging"])
def test_speculation_gives_the_sampled_text_in_fewer_calls(smollm, tail):
    speculative, (model, tokenizer) = example("speculative"), smollm
    prompt = speculative["PROMPT"] + tail
    ids = tokenizer.encode(prompt)
    for _ in range(12):
        with torch.no_grad():
            logits = model(torch.tensor([ids])).logits[:, -1]
        draw = dict(seed=torch.tensor([1]), offset=len(ids))
        ids.append(ngramops.sample(logits, temperature=0.5, top_p=0.9, **draw).item())
    text, gain = speculative["decode"](*smollm, prompt, drafts=16, limit=12)
    assert (text, 1) == speculative["decode"](*smollm, prompt, drafts=0, limit=12)
    assert text == tokenizer.decode(ids[-12:])
    assert gain >= 2


def streamed(batching, smollm, requests, **options):
    answers = collections.defaultdict(str)
    for question, text in batching["serve"](*smollm, requests, **options):
        answers[question] += text
    return answers


def test_a_stream_shows_no_part_of_a_stop_string_or_of_a_character(smollm):
    batching, schema = example("continuous_batching"), {"const": "鬱蒼と茂る"}
    for stop, wanted in ((["鬱陶"], '"鬱蒼と茂る"'), (["鬱陶", "と茂"], '"鬱蒼')):
        request = "Say it.", ngramops.SamplingParams(temperature=0, stop=stop), schema
        assert streamed(batching, smollm, [request]) == {"Say it.": wanted}


def test_requests_get_the_same_answers_in_any_batch_and_follow_their_schema(smollm):
    batching = example("continuous_batching")
    requests = batching["REQUESTS"]
    answers = streamed(batching, smollm, requests)
    capital, _, city = (answers[question] for question, *_ in requests)
    assert capital.endswith("Paris")
    assert {k: type(v) for k, v in json.loads(city).items()} == {"city": str, "is_capital": bool}
    assert streamed(batching, smollm, requests[1::-1], slots=1).items() < answers.items()
