"""Continuous batching with SmolLM2: requests take a free slot, and hand it on when they finish.

One `Sampler.step` serves them all, each with its own settings, and their text is streamed. It needs
xgrammar, for the request that must follow a JSON schema.
"""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import xgrammar
from ngramops import Sampler, SamplingParams, Vocabulary
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {"city": {"type": "string", "maxLength": 12}, "is_capital": {"type": "boolean"}}
SCHEMA = {"type": "object", "properties": CITY, "required": list(CITY)}
REQUESTS = [
    ("What is the capital of France?", SamplingParams(temperature=0, stop=[".", "\n"]), None),
    ("Name a fruit.", SamplingParams(top_k=40, frequency_penalty=1, seed=1, max_tokens=6), None),
    ("Describe Rome in JSON.", SamplingParams(top_p=0.9, seed=2, max_tokens=40), SCHEMA),
]


class TextStream:
    """Lets text out once it is whole characters, and cannot be part of a stop string."""

    def __init__(self) -> None:
        self.held, self.decoder = b"", codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, piece: bytes, excess: int) -> str:
        self.held += piece
        ready = len(self.held) - excess
        text, self.held = self.decoder.decode(self.held[:ready]), self.held[ready:]
        return text


def serve(model: Any, tokenizer: Any, requests: Sequence[Any], slots: int = 2) -> Iterator[Any]:
    """Yields a question with the next part of its answer, at each step."""
    vocab, eos = model.config.vocab_size, tokenizer.eos_token_id
    logits = torch.zeros(slots, vocab, device=model.device)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    sampler = Sampler(slots, vocab, 256, like=logits, eos_token_ids=eos, vocabulary=vocabulary)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    waiting, running = list(requests), dict[int, Any]()
    while waiting or running:
        for slot in sorted(set(range(slots)) - set(running))[: len(waiting)]:
            question, params, schema = waiting.pop(0)
            chat = [{"role": "user", "content": question}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            sampler.add(slot, prompt, params)
            grammar = schema and compiler.compile_json_schema(schema, any_whitespace=False)
            matcher = grammar and xgrammar.GrammarMatcher(grammar)
            running[slot] = question, DynamicCache(), matcher, TextStream()

        bitmask = xgrammar.allocate_token_bitmask(slots, vocab)  # It starts with every bit set.
        for slot, (_, cache, matcher, _) in running.items():  # An engine would batch these.
            new = sampler.tokens[slot, cache.get_seq_length() : sampler.lengths[slot]]
            with torch.no_grad():
                logits[slot] = model(new[None], past_key_values=cache).logits[0, -1]
            if matcher:
                matcher.fill_next_token_bitmask(bitmask, slot)
        step = sampler.step(logits, bitmask=bitmask.to(logits.device))

        for slot, (question, _, matcher, stream) in list(running.items()):
            token = int(step.tokens[slot])
            yield question, stream.push(vocabulary[token], int(step.excess[slot]))
            if step.finished[slot]:
                del running[slot]
            elif matcher:
                matcher.accept_token(token)


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for question, text in serve(model, AutoTokenizer.from_pretrained(MODEL), REQUESTS):
        print(f"{question:32}{text!r}")
