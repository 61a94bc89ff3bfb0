"""Writes text with SmolLM2. ngramops keeps the tokens, bans phrases and samples."""

from collections.abc import Sequence
from typing import Any

import ngramops
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(
    model: Any, tokenizer: Any, prompt: str, banned: Sequence[str], seed: int = 0, limit: int = 40
) -> str:
    spellings = [space + phrase for phrase in banned for space in ("", " ")]
    trie = ngramops.TokenTrie([tokenizer.encode(spelling) for spelling in spellings])
    chat = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    new = inputs["input_ids"].to(model.device)
    start = new.shape[1]
    table = new.new_full((1, start + limit), -1)
    ngramops.update_token_table(table, new, positions=0)

    cache = DynamicCache()
    for length in range(start, start + limit):
        with torch.no_grad():
            logits = model(new, past_key_values=cache).logits[:, -1]
        ngramops.ban_phrases(logits, trie, table, ends=length, out=logits)
        new = ngramops.sample(logits, temperature=0.7, top_p=0.9, seed=seed, offset=length)[:, None]
        if new.item() == tokenizer.eos_token_id:
            break
        ngramops.update_token_table(table, new, positions=length)
    answer = table[0, start:]
    return str(tokenizer.decode(answer[answer >= 0]))


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for banned in [], ["Paris", "capital of France"]:
        print(f"Banning {banned}:")
        print(generate(model, tokenizer, "What is the capital of France?", banned))
