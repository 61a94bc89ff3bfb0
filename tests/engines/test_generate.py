"""ngramops.transformers.generate, against the stock one."""

import functools
import logging

import pytest
import torch

stock = pytest.importorskip("transformers")
ours = pytest.importorskip("ngramops.transformers")

SMOLLM, GPT2, T5 = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-t5/t5-small",
)
PROMPTS = torch.tensor([[0, 0, 5, 6, 5, 6], [3, 9, 4, 3, 9, 4]])
INPUTS = dict(input_ids=PROMPTS, attention_mask=(PROMPTS > 0).long(), max_new_tokens=14)


@functools.cache
def tiny(device="cpu"):
    torch.manual_seed(0)
    sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    ids = dict(vocab_size=12, pad_token_id=0, bos_token_id=1, eos_token_id=[2, 7])
    return stock.LlamaForCausalLM(stock.LlamaConfig(**sizes, **ids, initializer_range=1.0)).to(
        device
    )


@pytest.fixture
def both(caplog):
    """The results of ours and of the stock one. `falls_back` says which sampler ours must use."""

    def run(model, falls_back=False, **arguments):
        with caplog.at_level(logging.INFO, "ngramops"):
            caplog.clear()
            torch.manual_seed(0)
            got = ours.generate(model, **arguments)
        assert ("own sampler" in caplog.text) == falls_back
        torch.manual_seed(0)
        return got, model.generate(**arguments)

    return run


EVERY_PAIR = [[a, b] for a in range(12) for b in range(12) if (a + b) % 3 == 0]


@pytest.mark.parametrize(
    "options",
    [
        dict(repetition_penalty=3.0),
        dict(no_repeat_ngram_size=2, min_new_tokens=9),
        dict(bad_words_ids=[*EVERY_PAIR, [2], [11]], min_length=12),
        dict(sequence_bias=[[[6, 8], 30.0], [[3], 2.5]], repetition_penalty=1.5),
        dict(suppress_tokens=[2, 7, 99], begin_suppress_tokens=[*range(9)]),
        dict(do_sample=True, top_k=1, temperature=2.0, num_return_sequences=2),
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_options_give_the_stock_tokens(device, both, options):
    model = tiny(device.name)
    inputs = {k: v.to(device.name) if torch.is_tensor(v) else v for k, v in INPUTS.items()}
    got, wanted = both(model, **inputs, **options)
    assert got.tolist() == wanted.tolist() != model.generate(**inputs).tolist()
    alone = dict(inputs=inputs["input_ids"][1:], max_new_tokens=20, prompt_lookup_num_tokens=4)
    got, wanted = both(model, **alone, **options | dict(num_return_sequences=1))
    assert got.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    "options",
    [
        dict(num_beams=2),
        dict(do_sample=True, typical_p=0.5),
        dict(forced_eos_token_id=2, min_new_tokens=14),
        dict(logits_processor=[ours.NoRepeatNgram(1)], max_new_tokens=4),
        dict(prefix_allowed_tokens_fn=lambda *_: [4, 5]),
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_a_sampler_lacks_goes_to_the_stock_code(both, options):
    got, wanted = both(tiny(), falls_back=True, **INPUTS | options)
    assert got.tolist() == wanted.tolist()


def test_outputs_streamers_and_a_config_are_as_stock(both):
    class Streamer(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append("end")

    config = stock.GenerationConfig(repetition_penalty=2.0, return_dict_in_generate=True)
    config.update(output_logits=True, max_new_tokens=5)
    streamer = Streamer()
    got, wanted = both(tiny(), inputs=PROMPTS[1:], generation_config=config, streamer=streamer)
    assert torch.equal(torch.cat(got.logits), torch.cat(wanted.logits))
    assert streamer[: len(streamer) // 2] == streamer[len(streamer) // 2 :] != []
    config.update(output_scores=True)
    got, wanted = both(tiny(), falls_back=True, inputs=PROMPTS[1:], generation_config=config)
    assert torch.equal(torch.cat(got.scores), torch.cat(wanted.scores))


def test_sampling_follows_set_seed_and_the_stock_distribution(both):
    options = dict(do_sample=True, temperature=6.0, top_k=8, top_p=0.9, min_p=0.1)
    options |= dict(inputs=PROMPTS[1:], num_return_sequences=3000, max_new_tokens=1)
    got, wanted = both(tiny(), **options)
    shares = [tokens[:, -1].bincount(minlength=12) / 3000 for tokens in (got, wanted)]
    assert torch.equal(shares[0] > 0, shares[1] > 0)
    torch.testing.assert_close(*shares, rtol=0, atol=0.045)
    stock.set_seed(0)
    assert torch.equal(ours.generate(tiny(), **options), got)
    assert not torch.equal(ours.generate(tiny(), **options), got)


def test_prompt_lookup_leaves_a_sampled_text_as_it_is(both):
    options = dict(inputs=PROMPTS[1:], do_sample=True, min_new_tokens=30, max_new_tokens=30)
    assert torch.equal(
        both(tiny(), **options)[0], both(tiny(), **options, prompt_lookup_num_tokens=3)[0]
    )


def test_a_row_with_no_token_is_an_error():
    with pytest.raises(RuntimeError, match="every token was banned"):
        ours.generate(tiny(), **INPUTS, suppress_tokens=[*range(12)])


@pytest.mark.model
@pytest.mark.heavy
@pytest.mark.parametrize("name", [SMOLLM, GPT2, T5])
def test_real_models_give_the_stock_text(both, name):
    kind = stock.AutoModelForSeq2SeqLM if name == T5 else stock.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    tokenizer = stock.AutoTokenizer.from_pretrained(
        name, padding_side="right" if name == T5 else "left"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [
        "translate English to German: The house is small, and it is old.",
        "The capital of France is",
    ]
    options = dict(tokenizer(texts, padding=True, return_tensors="pt"), tokenizer=tokenizer)
    options |= dict(repetition_penalty=1.2, min_new_tokens=3, max_new_tokens=16, do_sample=False)
    banned = [tokenizer.encode(word, add_special_tokens=False) for word in (" Paris", " is the")]
    got, wanted = both(model, **options, bad_words_ids=banned, stop_strings=[",", ".", "\n"])
    assert got.tolist() == wanted.tolist()
    assert got.tolist() != model.generate(**options, bad_words_ids=banned).tolist()


@pytest.mark.model
@pytest.mark.heavy
@pytest.mark.parametrize("options", [{}, dict(repetition_penalty=1.01)], ids=["plain", "penalty"])
def test_prompt_lookup_ends_at_a_stop_string_inside_its_drafts(options):
    model = stock.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = stock.AutoTokenizer.from_pretrained(SMOLLM)
    prompt = tokenizer("Count: 1, 2, 3, 1, 2, 3, 1,", return_tensors="pt")
    given = dict(**prompt, **options, tokenizer=tokenizer, prompt_lookup_num_tokens=5)
    for stop, wanted in {" ": " ", ", 2": " 2", "3": " 2, 3", "3, 1": " 2, 3, 1"}.items():
        [row] = ours.generate(model, **given, stop_strings=stop, max_new_tokens=14)
        assert tokenizer.decode(row[prompt.input_ids.shape[1] :]) == wanted
