"""Holds SmolLM2's answers to a list of choices. Each question in the batch has its own list."""

from collections.abc import Mapping, Sequence
from typing import Any

import ngramops
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = {
    "What is the capital of Argentina?": ["Rio de Janeiro", "Buenos Aires", "Montevideo"],
    "What is the capital of Japan?": ["Kyoto", "Seoul", "Tokyo"],
}


def choose(model: Any, tokenizer: Any, questions: Mapping[str, Sequence[str]]) -> list[str]:
    lists = list(questions.values())
    trie = ngramops.TokenTrie(
        [tokenizer.encode(f" {choice}") for choices in lists for choice in choices],
        groups=[group for group, choices in enumerate(lists) for _ in choices],
    )
    groups = torch.arange(len(lists), device=model.device)
    prompts = [f"Question: {question}\nAnswer:" for question in questions]
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    start, end = inputs["input_ids"].shape[1], tokenizer.eos_token_id

    def constrain(history: Any, logits: Any) -> Any:
        return ngramops.allow_phrases(
            logits, trie, history, end_token=end, starts=start, groups=groups
        )

    tokens = model.generate(
        **inputs.to(model.device), logits_processor=[constrain], do_sample=False, max_new_tokens=64
    )
    return [tokenizer.decode(row[start:], skip_special_tokens=True).strip() for row in tokens]


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    answers = choose(model, AutoTokenizer.from_pretrained(MODEL), QUESTIONS)
    for question, answer in zip(QUESTIONS, answers, strict=True):
        print(question, answer)
