"""Continuous batching with SmolLM2: requests take a free slot, and hand it on when they finish.

One `Sampler.step` serves them all, each with its own settings. It needs xgrammar, for the request
that must follow a JSON schema.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import xgrammar
from ngramops import Sampler, SamplingParams
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {"city": {"type": "string", "maxLength": 12}, "is_capital": {"type": "boolean"}}
SCHEMA = {"type": "object", "properties": CITY, "required": list(CITY)}
REQUESTS = [
    ("What is the capital of France?", SamplingParams(temperature=0, max_tokens=12), None),
    ("Name a fruit.", SamplingParams(top_k=40, frequency_penalty=1, seed=1, max_tokens=6), None),
    ("Describe Rome in JSON.", SamplingParams(top_p=0.9, seed=2, max_tokens=40), SCHEMA),
]


def serve(model: Any, tokenizer: Any, requests: Sequence[Any], slots: int = 2) -> Iterator[Any]:
    """Yields each question with its answer, as it finishes."""
    vocab, eos = model.config.vocab_size, tokenizer.eos_token_id
    logits = torch.zeros(slots, vocab, device=model.device)
    sampler = Sampler(slots, vocab, 256, like=logits, eos_token_ids=eos)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    waiting, running = list(requests), dict[int, Any]()
    while waiting or running:
        for slot in sorted(set(range(slots)) - set(running))[: len(waiting)]:
            question, params, schema = waiting.pop(0)
            chat = [{"role": "user", "content": question}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            sampler.add(slot, prompt, params)
            grammar = schema and compiler.compile_json_schema(schema, any_whitespace=False)
            running[slot] = question, DynamicCache(), grammar and xgrammar.GrammarMatcher(grammar)

        bitmask = xgrammar.allocate_token_bitmask(slots, vocab)  # It starts with every bit set.
        for slot, (_, cache, matcher) in running.items():  # An engine would batch these calls.
            new = sampler.tokens[slot, cache.get_seq_length() : sampler.lengths[slot]]
            with torch.no_grad():
                logits[slot] = model(new[None], past_key_values=cache).logits[0, -1]
            if matcher:
                matcher.fill_next_token_bitmask(bitmask, slot)
        step = sampler.step(logits, bitmask=bitmask.to(logits.device))

        for slot, (question, _, matcher) in list(running.items()):
            if step.finished[slot]:
                answer = sampler.tokens[slot, sampler.prompt_lengths[slot] : sampler.lengths[slot]]
                yield question, tokenizer.decode(answer, skip_special_tokens=True)
                del running[slot]
            elif matcher:
                matcher.accept_token(int(step.tokens[slot]))


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for question, answer in serve(model, AutoTokenizer.from_pretrained(MODEL), REQUESTS):
        print(f"{question}\n    {answer}")
