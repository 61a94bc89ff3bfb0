"""transformers' tokens a second, with its own `generate` and with ours. The two take turns.

On a GPU the model has the shape of Qwen3-0.6B and random weights. On the CPU it is SmolLM2.
"""

import argparse
import time
from functools import partial
from typing import Any

import ngramops.transformers
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from benchmarks import data
from benchmarks.case import Function

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, TOKENS, ROUNDS = 128, 32, 5


def qwen_shape() -> tuple[Any, Any]:
    """Its tokenizer has made-up pieces, so that nothing is downloaded."""
    heads = dict(num_attention_heads=16, num_key_value_heads=8, head_dim=128)
    sizes = dict(hidden_size=1024, intermediate_size=3072, num_hidden_layers=28, **heads)
    config = transformers.Qwen3Config(vocab_size=data.VOCAB, tie_word_embeddings=True, **sizes)
    with torch.device("cuda"):
        model = transformers.Qwen3ForCausalLM(config).bfloat16().eval()
    words = (piece.decode().replace(" ", "Ġ") for piece in data.vocabulary(2 * data.VOCAB))
    pieces = list(dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *words]))
    backend = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces[: data.VOCAB])}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    return model, transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


def tokens_a_second(generate: Function, prompts: Any, options: dict[str, Any]) -> float:
    start = time.perf_counter()
    lengths = dict(min_new_tokens=TOKENS, max_new_tokens=TOKENS)
    tokens = generate(prompts, attention_mask=torch.ones_like(prompts), **lengths, **options).cpu()
    return float(tokens[:, PROMPT:].numel() / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generate", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    if device == "cuda":
        (model, tokenizer), batches = qwen_shape(), (1, 64)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
        tokenizer, batches = transformers.AutoTokenizer.from_pretrained(SMOLLM), (1, 8)
    vocab = model.config.vocab_size
    top_p: dict[str, Any] = dict(
        do_sample=True, temperature=0.8, top_k=0, top_p=0.9, pad_token_id=0
    )
    edits = top_p | dict(repetition_penalty=1.1, stop_strings=["\n\nUser:"], tokenizer=tokenizer)
    edits["bad_words_ids"] = torch.randint(vocab, (100, 3)).tolist()

    print("Settings | Batch | Tokens a second: stock | ours")
    for name, options in (("top-p", top_p), ("edits", edits)):
        for batch in batches:
            prompts = torch.randint(100, vocab, (batch, PROMPT), device=device)
            both = model.generate, partial(ngramops.transformers.generate, model)
            rounds = [[tokens_a_second(f, prompts, options) for f in both] for _ in range(ROUNDS)]
            stock, ours = (max(each) for each in zip(*rounds, strict=True))
            print(f"{name} | {batch} | {stock:.1f} | {ours:.1f}", flush=True)


if __name__ == "__main__":
    main()
