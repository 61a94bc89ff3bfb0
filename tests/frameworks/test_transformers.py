"""The processors, against transformers' own."""

import ngramops
import numpy as np
import pytest
import torch

stock = pytest.importorskip("transformers")
ours = pytest.importorskip("ngramops.transformers")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PHRASES = [[1, 2], [3], [0, 1, 4], [2, 2, 2, 5], [4, 0], [4, 7]]
BIASES = [[phrase, 1.5 - i] for i, phrase in enumerate(PHRASES)]


def choices(phrases, prompt_length, eos):
    """A `prefix_allowed_tokens_fn`."""

    def allowed(_, tokens):
        said = tokens[prompt_length:].tolist()
        whole = [[*phrase, eos] for phrase in phrases]
        return [p[len(said)] for p in whole if p[:-1][: len(said)] == said] or [eos]

    return allowed


PAIRS = {
    "bad words": (lambda: ours.BadWords(PHRASES), [stock.NoBadWordsLogitsProcessor(PHRASES)]),
    "bias": (
        lambda: ours.SequenceBias(BIASES),
        [stock.SequenceBiasLogitsProcessor({tuple(phrase): bias for phrase, bias in BIASES})],
    ),
    "bias from a dict": (
        lambda: ours.SequenceBias({(1, 2): 0.5}),
        [stock.SequenceBiasLogitsProcessor({(1, 2): 0.5})],
    ),
    "allowed": (
        lambda: ours.AllowedPhrases(PHRASES, prompt_length=18, eos_token_id=9),
        [stock.PrefixConstrainedLogitsProcessor(choices(PHRASES, 18, 9), 1)],
    ),
    "no repeat": (lambda: ours.NoRepeatNgram(3), [stock.NoRepeatNGramLogitsProcessor(3)]),
    "penalty": (lambda: ours.Penalties(1.3), [stock.RepetitionPenaltyLogitsProcessor(1.3)]),
    "filter": (
        lambda: ours.SamplingFilter(temperature=0.7, top_k=20, top_p=0.9, min_p=0.1),
        [
            stock.TemperatureLogitsWarper(0.7),
            stock.TopKLogitsWarper(20),
            stock.TopPLogitsWarper(0.9),
            stock.MinPLogitsWarper(0.1),
        ],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_scores_equal_the_stock_processors(device, rng, name):
    make, processors = PAIRS[name]
    ids, scores = rng.integers(0, 5, (64, 20)), rng.normal(size=(64, 33)).astype(np.float32)
    expected = stock.LogitsProcessorList(processors)(torch.tensor(ids), torch.tensor(scores))
    given = device.put(scores)
    got = stock.LogitsProcessorList([make()])(device.put(ids), given)
    torch.testing.assert_close(got.cpu(), expected, rtol=1e-6, atol=0)
    assert np.array_equal(device.get(given), scores)
    assert not np.array_equal(device.get(got), scores)


def test_presence_and_frequency_count_only_the_output():
    penalties = ours.Penalties(presence=1, frequency=0.25, prompt_length=2)
    assert penalties(torch.tensor([[0, 1, 1, 2, 2]]), torch.zeros(1, 4)).tolist() == [
        [0, -1.25, -1.5, 0]
    ]


def test_stop_phrases(device):
    ids = device.put(np.array([[0, 0, 1, 2], [1, 2, 0, 0], [0, 1, 2, 0], [2, 1, 0, 1]]))
    for prompt_length, expected in ((None, [1, 0, 0, 0]), (1, [1, 0, 1, 0])):
        criteria = stock.StoppingCriteriaList(
            [ours.StopPhrases([[1, 2]], prompt_length=prompt_length)]
        )
        assert criteria(ids, None).tolist() == expected


def spell(strings, add_special_tokens):
    return {"input_ids": [[1] * add_special_tokens + list(each.encode()) for each in strings]}


def test_phrase_trie_holds_both_spellings():
    trie = ours.phrase_trie(spell, ["no", " ok"], values=[2, 3])
    history = np.array([list(text) for text in (b"xno", b" no", b"xok", b" ok", b"on ")])
    assert ngramops.find_phrases(trie, history).phrases.tolist() == [0, 1, 2, 3, -1]
    biased = ours.SequenceBias(trie)(np.array([list(b"o")]), np.zeros((1, 128), np.float32))
    assert biased[0, ord("k")] == biased.sum() == 3
    assert ours.phrase_trie(spell, ["", " "]).num_phrases == 1
    for wrong in ("no", [[1, 2]]):
        with pytest.raises(TypeError, match="phrase_trie: strings"):
            ours.phrase_trie(spell, wrong)
    with pytest.raises(ValueError, match=r"phrase_trie: values .* 1 strings, got 2"):
        ours.phrase_trie(spell, ["no"], values=[1, 2])


def assert_generates_as_stock(model, inputs, beams):
    def generate(**options):
        return model.generate(
            **inputs, max_new_tokens=12, num_beams=beams, do_sample=False, **options
        )

    plain = generate()
    said = plain[0, inputs["input_ids"].shape[1] :].tolist()
    bad, biases = [said[1:3], said[5:6]], [[said[:1], -0.5], [[said[0], 11], 2.5]]
    expected = generate(
        sequence_bias=biases, repetition_penalty=1.2, no_repeat_ngram_size=2, bad_words_ids=bad
    )
    processors = [ours.SequenceBias(biases), ours.Penalties(1.2), ours.NoRepeatNgram(2)]
    assert (
        generate(logits_processor=[*processors, ours.BadWords(bad)]).tolist() == expected.tolist()
    )
    assert expected.tolist() != plain.tolist()


@pytest.mark.parametrize("beams", [1, 3])
def test_a_small_random_model_generates_as_with_stock(device, beams):
    torch.manual_seed(0)
    sizes = dict(vocab_size=40, n_embd=16, n_layer=1, n_head=2, initializer_range=1.0)
    config = stock.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, pad_token_id=0)
    model = stock.GPT2LMHeadModel(config).eval().to(device.name)
    ids = device.put(np.array([[5, 6, 7, 8], [9, 3, 3, 1]]))
    assert_generates_as_stock(
        model, dict(input_ids=ids, attention_mask=torch.ones_like(ids)), beams
    )


@pytest.fixture(scope="module")
def smol():
    tokenizer = stock.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    prompts = ["The capital of France is", "One, two, three,"]
    model = stock.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return model, tokenizer, tokenizer(prompts, return_tensors="pt", padding=True)


@pytest.mark.model
@pytest.mark.heavy
@pytest.mark.parametrize("beams", [1, 3])
def test_smollm_generates_as_with_stock(smol, beams):
    model, _, inputs = smol
    assert_generates_as_stock(model, inputs, beams)


@pytest.mark.model
@pytest.mark.heavy
def test_smollm_with_phrases_from_strings(smol):
    model, tokenizer, inputs = smol
    length, eos = inputs["input_ids"].shape[1], tokenizer.eos_token_id

    def answers(**options):
        tokens = model.generate(**inputs, max_new_tokens=5, do_sample=False, **options)
        return tokenizer.batch_decode(tokens[:, length:], skip_special_tokens=True)

    trie = ours.phrase_trie(tokenizer, ["Paris", "four"])
    assert answers(stopping_criteria=[ours.StopPhrases(trie)]) == [" Paris", " four"]
    allowed = ours.AllowedPhrases(trie, prompt_length=length, eos_token_id=eos)
    assert answers(logits_processor=[allowed]) == [" Paris", " four"]
    banned = "".join(answers(logits_processor=[ours.BadWords(trie)]))
    assert "Paris" not in banned and "four" not in banned
