"""Greedy decoding with prompt lookup: the same text as without it, in fewer model calls."""

from typing import Any

import ngramops
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = """\
Original: The lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote the \
weather in a small green book.
Copy: The"""


def decode(
    model: Any, tokenizer: Any, prompt: str, drafts: int, limit: int = 24
) -> tuple[str, int]:
    """The continuation and the number of model calls, with up to `drafts` guesses a call."""
    history = tokenizer.encode(prompt, return_tensors="pt").to(model.device)
    start, end = history.shape[1], tokenizer.eos_token_id
    cache, calls = DynamicCache(), 0
    while history.shape[1] < start + limit and history[0, -1] != end:
        draft = ngramops.propose_draft(history, count=drafts, end_token=end)[0]
        draft = draft[draft >= 0]
        unseen = torch.cat([history[0, cache.get_seq_length() :], draft])
        with torch.no_grad():
            output = model(unseen[None], past_key_values=cache, logits_to_keep=len(draft) + 1)
        calls += 1
        # The model's choice stands at each place up to the first where the draft differs from it.
        chosen = ngramops.argmax(output.logits[0])
        accepted = int((chosen[:-1] == draft).cumprod(0).sum())
        history = torch.cat([history, chosen[None, : accepted + 1]], dim=1)
        if accepted < len(draft):
            cache.crop(accepted - len(draft))
    return tokenizer.decode(history[0, start : start + limit], skip_special_tokens=True), calls


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for drafts in 0, 8:
        text, calls = decode(model, tokenizer, PROMPT, drafts)
        print(f"{drafts} drafts, {calls} model calls: {text!r}")
