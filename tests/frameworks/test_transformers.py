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
        ends = np.ravel(eos).tolist()
        whole = [[*phrase, end] for phrase in phrases for end in ends]
        return [p[len(said)] for p in whole if p[:-1][: len(said)] == said] or ends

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


def assert_generates_as_stock(model, inputs, beams, length=12):
    def generate(**options):
        return model.generate(
            **inputs, max_new_tokens=length, num_beams=beams, do_sample=False, **options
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


EOS, PAD = 2, 0
PROMPTS = np.array([[5, 6, 7, 8], [PAD, PAD, 3, 1]])
ANSWERS = [[11, 12], [13], [14, 15, 16, 17], [14, 18]]
beams_or_not = pytest.mark.parametrize("beams", [1, 3])


def tiny_gpt(device, spread=1.0, seed=0):
    torch.manual_seed(seed)
    sizes = dict(vocab_size=400, n_embd=16, n_layer=1, n_head=2, initializer_range=spread)
    config = stock.GPT2Config(**sizes, bos_token_id=1, eos_token_id=EOS, pad_token_id=PAD)
    return stock.GPT2LMHeadModel(config).eval().to(device.name)


def generate(model, *processors, prompts=PROMPTS, **options):
    torch.manual_seed(1)
    ids = torch.tensor(prompts, device=model.device)
    options = {"max_new_tokens": 6, "logits_processor": list(processors)} | options
    result = model.generate(ids, attention_mask=(ids != PAD).long(), **options)
    return torch.stack(result.scores).cpu() if "output_scores" in options else result.tolist()


def scores_of(model, *processors, **options):
    return generate(model, *processors, **options, output_scores=True, return_dict_in_generate=True)


@beams_or_not
def test_a_small_random_model_generates_as_with_stock(device, beams):
    ids = device.put(np.array([[5, 6, 7, 8], [9, 3, 3, 1]]))
    inputs = dict(input_ids=ids, attention_mask=torch.ones_like(ids))
    assert_generates_as_stock(tiny_gpt(device), inputs, beams)


@beams_or_not
@pytest.mark.parametrize(
    "options",
    [
        {"top_p": 0.95},
        {"top_k": 200},
        {"top_p": 0.001},
        {"top_k": 1, "top_p": 0.6},
        {"temperature": 0.5, "min_p": 0.2},
    ],
    ids=str,
)
def test_generate_filters_only_as_the_sampling_filter_says(device, options, beams):
    model = tiny_gpt(device, spread=0.2)
    way = dict(do_sample=True, num_beams=beams, num_return_sequences=beams)
    wanted = {"top_k": 0} | options
    expected = scores_of(model, **wanted, **way)
    model.generation_config.update(do_sample=True, temperature=0.3, top_p=0.5)
    torch.testing.assert_close(scores_of(model, ours.SamplingFilter(**options), **way), expected)


@beams_or_not
def test_penalties_leave_out_the_padding_and_count_only_the_output(device, beams):
    model, way = tiny_gpt(device), dict(num_beams=beams, max_new_tokens=1)
    plain = scores_of(model, **way)
    assert torch.equal(scores_of(model, ours.Penalties(frequency=1.0), **way), plain)
    changed = (scores_of(model, ours.Penalties(1.5), **way) != plain)[0, ::beams]
    assert [row.nonzero().flatten().tolist() for row in changed] == [[5, 6, 7, 8], [1, 3]]

    expected = generate(model, ours.Penalties(presence=99, prompt_length=4), num_beams=beams)
    assert expected != generate(model, num_beams=beams)
    for length in None, torch.tensor([4, 4]), [4, 4]:
        penalties = ours.Penalties(presence=torch.tensor([99.0, 99.0]), prompt_length=length)
        assert generate(model, penalties, num_beams=beams) == expected


def test_outside_generate_the_output_needs_a_prompt_length():
    with pytest.raises(ValueError, match="Penalties: pass prompt_length"):
        ours.Penalties(frequency=1.0)(torch.tensor([[1]]), torch.zeros(1, 3))


@beams_or_not
@pytest.mark.parametrize("ends", [EOS, [EOS, 30, 31, 32, 33]], ids=str)
def test_allowed_phrases_give_what_prefix_allowed_tokens_fn_does(device, beams, ends):
    model, way = tiny_gpt(device), dict(num_beams=beams, eos_token_id=ends)
    expected = generate(model, prefix_allowed_tokens_fn=choices(ANSWERS, 4, ends), **way)
    for given in {}, dict(prompt_length=torch.tensor([4, 4]), eos_token_id=ends):
        assert generate(model, ours.AllowedPhrases(ANSWERS, **given), **way) == expected


@beams_or_not
def test_allowed_phrases_outrank_min_new_tokens(device, beams):
    allowed = ours.AllowedPhrases([[13]], prompt_length=4, eos_token_id=EOS)
    rows = generate(tiny_gpt(device), allowed, min_new_tokens=3, num_beams=beams)
    assert [row[4:6] for row in rows] == [[13, EOS]] * 2


def test_allowed_phrases_find_the_answer_s_start_or_refuse_a_wrong_one(device):
    sizes = dict(vocab_size=40, d_model=8, d_ff=8, d_kv=4, num_layers=1, num_heads=2)
    config = stock.T5Config(**sizes, decoder_start_token_id=PAD, eos_token_id=EOS)
    t5, gpt = stock.T5ForConditionalGeneration(config).eval().to(device.name), tiny_gpt(device)
    allowed = ours.AllowedPhrases([[11, 12]])
    assert generate(t5, allowed) == [[PAD, 11, 12, EOS]] * 2
    for prompt in [5], [5, 6, 7]:
        assert generate(gpt, allowed, prompts=[prompt]) == [[*prompt, 11, 12, EOS]]
    for model, length in (t5, 0), (gpt, 3), (gpt, 5):
        with pytest.raises(ValueError, match=f"AllowedPhrases: prompt_length is {length}"):
            generate(model, ours.AllowedPhrases(ANSWERS, prompt_length=length, eos_token_id=EOS))
    begun = ours.AllowedPhrases([[11, 12]], prompt_length=1)
    assert generate(gpt, begun, prompts=[[5, 11]]) == [[5, 11, 12, EOS]]


def test_bad_words_spare_a_lone_end_token(device):
    model, bad = tiny_gpt(device), [[EOS], [8, EOS], [9]]
    banned = scores_of(model, ours.BadWords(bad), max_new_tokens=1).isinf()
    assert torch.equal(banned, scores_of(model, bad_words_ids=bad, max_new_tokens=1).isinf())
    assert banned[0].nonzero().tolist() == [[0, EOS], [0, 9], [1, 9]]


def test_a_token_past_the_vocabulary_is_refused():
    for processor in (
        ours.BadWords([[999999]]),
        ours.SequenceBias({(999999, 1): 1.0}),
        ours.AllowedPhrases([[1, 999999]], prompt_length=1, eos_token_id=EOS),
    ):
        with pytest.raises(ValueError, match=r"token 999999.* has 3 tokens"):
            processor(torch.tensor([[1]]), torch.zeros(1, 3))


def test_an_assistant_changes_nothing(device):
    model, way = tiny_gpt(device), dict(prompts=PROMPTS[:1], max_new_tokens=12)
    expected = generate(model, ours.Penalties(frequency=3.0, prompt_length=4), **way)
    assistant = tiny_gpt(device)
    assistant.generation_config.assistant_confidence_threshold = 0
    way["assistant_model"] = assistant
    assert generate(model, ours.Penalties(frequency=3.0), **way) == expected


def test_stop_phrases_see_the_first_new_token(device):
    model, prompt = tiny_gpt(device), torch.tensor([[3, 4, 5]], device=device.name)
    first = model.generate(prompt, max_new_tokens=1, do_sample=False)
    criteria = [ours.StopPhrases([first[0, -1:].tolist()])]
    stopped = model.generate(prompt, max_new_tokens=5, do_sample=False, stopping_criteria=criteria)
    assert stopped.tolist() == first.tolist()


def test_stop_phrases_see_every_token_of_a_step():
    def loop(input_ids, logits_processor, stopping_criteria, generation_config):
        return stopping_criteria(torch.tensor([[1, 2, 0, 0], [0, 1, 2, 0]]), None).tolist()

    criteria = stock.StoppingCriteriaList([ours.StopPhrases([[1, 2]])])
    prompts, config = torch.tensor([[1, 2], [0, 1]]), stock.GenerationConfig()
    assert loop(prompts, stock.LogitsProcessorList(), criteria, config) == [False, True]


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
    assert_generates_as_stock(model, inputs, beams, length=6)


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
