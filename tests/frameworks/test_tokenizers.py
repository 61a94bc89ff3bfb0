"""Text from real tokenizers, and the transformers classes that go by it."""

import functools

import pytest
import torch
from ngramops import Vocabulary

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
ours = pytest.importorskip("ngramops.transformers")

SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
TEXT = "Voilà: un café à Zürich (déjà vu)).\n\n\t"
TEXT += "日本語のテキスト, 한국어 and 👩‍🚀🎉!  Done... <0x41> ok"

pretrained = functools.cache(transformers.AutoTokenizer.from_pretrained)


def with_byte_fallback():
    """Llama's tokenizer class, with so few pieces that most characters fall back to bytes."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "a", "n", "d", "é", "語", "▁a", "▁an", "▁and"]
    merges = [("▁", "a"), ("▁a", "n"), ("▁an", "d")]
    return transformers.LlamaTokenizer(vocab={p: i for i, p in enumerate(pieces)}, merges=merges)


@pytest.mark.parametrize(
    "name", [*(pytest.param(name, marks=pytest.mark.model) for name in (SMOLLM, GPT2)), "llama"]
)
def test_a_vocabulary_agrees_with_its_tokenizers_decoding(name):
    tokenizer = with_byte_fallback() if name == "llama" else pretrained(name)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    decode = functools.partial(tokenizer.decode, skip_special_tokens=True)
    ids = [*tokenizer.encode(TEXT), tokenizer.eos_token_id]
    text = b"".join(vocabulary[token] for token in ids).decode()
    assert text.removeprefix(" ") == decode(ids) == TEXT
    assert len(vocabulary) == len(tokenizer)
    first = tokenizer.encode("a", add_special_tokens=False)
    alone = tokenizer.backend_tokenizer.decode_batch([[*first, i] for i in range(len(vocabulary))])
    assert [(b"a" + piece).decode(errors="replace") for piece in vocabulary] == alone


def test_added_tokens_keep_their_text_unless_they_are_special():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"Ġa": 0}, []))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_tokens(["<think>", "日 本"])
    tokenizer.add_special_tokens(["<eos>"])
    assert list(Vocabulary.from_tokenizer(tokenizer)) == [b" a", b"<think>", "日 本".encode(), b""]


@pytest.mark.parametrize("decoder", ["WordPiece", "BPEDecoder", None])
def test_a_kind_that_has_no_bytes_for_each_token_is_named(decoder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0}))
    tokenizer.decoder = decoder and getattr(tokenizers.decoders, decoder)()
    with pytest.raises(ValueError, match=f"from_tokenizer: with the decoder {decoder}"):
        Vocabulary.from_tokenizer(tokenizer)
    with pytest.raises(TypeError, match="from_tokenizer: tokenizer must come from"):
        Vocabulary.from_tokenizer("gpt2")


@pytest.mark.model
@pytest.mark.parametrize("stop", ["\n", ".", ")", "ich (d", "é", "語の", "🎉", "ne...", "absent"])
def test_stop_strings_stops_where_the_stock_criterion_does(stop):
    tokenizer = pretrained(SMOLLM)
    ids = torch.tensor([tokenizer.encode(TEXT)])
    criteria = ours.StopStrings(tokenizer, stop), transformers.StopStringCriteria(tokenizer, stop)
    got, wanted = (
        [bool(each(ids[:, :n], None)) for n in range(1, len(ids[0]))] for each in criteria
    )
    assert got == wanted
    assert any(got) == (stop in TEXT)


@pytest.mark.model
@pytest.mark.heavy
def test_a_banned_string_is_in_none_of_200_replies():
    tokenizer = pretrained(SMOLLM)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    prompt = tokenizer("The capital of France? It's", return_tensors="pt")

    def replies(count, *processors):
        torch.manual_seed(0)
        sampling = dict(do_sample=True, num_return_sequences=count, max_new_tokens=3)
        ids = model.generate(**prompt, **sampling, logits_processor=list(processors))
        return tokenizer.batch_decode(ids)

    assert sum("Paris" in reply for reply in replies(20)) > 3
    assert not any(
        "Paris" in reply for reply in replies(200, ours.BannedStrings(tokenizer, "Paris"))
    )
