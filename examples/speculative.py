"""Seeded sampling with a tree of drafts: the same text as without it, in fewer model calls."""

from typing import Any

import torch
from ngramops import Sampler, SamplingParams, propose_tree
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = """\
Original: The lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote the \
weather in a small green book.
Copy: The"""


def tree_logits(model: Any, cache: Any, tokens: Any, parents: list[int]) -> Any:
    """One call for a root and its drafts. Each sees the cache, its ancestors and itself."""
    sees, past = torch.eye(len(tokens), dtype=torch.bool), cache.get_seq_length()
    for node, parent in enumerate(parents, 1):
        sees[node] |= sees[parent]
    mask = torch.nn.functional.pad(sees, (past, 0), value=True).to(model.device)[None, None]
    positions = mask.sum(-1)[0] - 1
    with torch.no_grad():
        return model(tokens[None], mask, position_ids=positions, past_key_values=cache).logits


def decode(
    model: Any, tokenizer: Any, prompt: str, drafts: int, limit: int = 24
) -> tuple[str, float]:
    """The continuation, and its tokens for each model call, with up to `drafts` guesses a call."""
    ids, end = (
        tokenizer.encode(prompt, return_tensors="pt").to(model.device),
        tokenizer.eos_token_id,
    )
    start, cache, calls = ids.shape[1], DynamicCache(), 0
    sampler = Sampler(1, model.config.vocab_size, start + limit, like=ids, eos_token_ids=end)
    sampler.add(0, ids[0], SamplingParams(temperature=0.5, top_p=0.9, seed=1))
    with torch.no_grad():
        model(ids[:, :-1], past_key_values=cache)
    while not sampler.finished[0]:
        tree = propose_tree(sampler.tokens, count=drafts, end_token=end)
        guesses, parents = (each[:, tree.drafts[0] >= 0] for each in tree)
        past = cache.get_seq_length()
        tokens = torch.cat([sampler.tokens[0, past : past + 1], guesses[0]])
        logits, calls = tree_logits(model, cache, tokens, parents[0].tolist()), calls + 1
        steps = sampler.verify(logits, guesses, parents=parents)

        path = past + steps.nodes[0, : steps.counts[0]]
        kept = torch.cat([torch.arange(past, device=path.device), path])
        for layer in cache.layers:
            layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
    output = sampler.tokens[0, start : sampler.lengths[0]]
    return tokenizer.decode(output, skip_special_tokens=True), len(output) / calls


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for drafts in 0, 16:
        text, gain = decode(model, tokenizer, PROMPT, drafts)
        print(f"{drafts} drafts, {gain:.1f} tokens a model call: {text!r}")
