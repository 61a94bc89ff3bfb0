"""How many tokens `propose_draft` and `propose_tree` gain, on replies that SmolLM2 samples.

Verification gives the same reply with any drafts, so each is sampled once and then replayed.
"""

import argparse
import calendar
import difflib
import inspect
import random
import shutil
import tarfile
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import ngramops
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DRAFTS, PROMPTS, REPLY = 16, 12, 200
EDITS = ("Add type hints to", "Give the variables better names in", "Add error handling to")
QUESTIONS = ("Explain {} to a child.", "Give me five tips about {}.", "What is the history of {}?")
SUBJECTS = "chess,baking bread,volcanoes,jazz,saving money,gardening,the internet,sleep,trains,bees"


def prompts(kind: str, source: random.Random) -> list[str]:
    """The code and the articles are from Python's standard library and its manual."""
    if kind == "code editing":
        members = (
            inspect.getmembers(m, inspect.isfunction) for m in (calendar, difflib, shutil, tarfile)
        )
        texts = [inspect.getsource(function) for each in members for _, function in each]
        texts = source.sample([text for text in texts if 400 < len(text) < 1600], PROMPTS)
        return [f"{source.choice(EDITS)} this function:\n```python\n{text}```" for text in texts]
    if kind == "summaries":
        texts = source.sample([text for text in topics.values() if len(text) > 2000], PROMPTS)
        return [f"{' '.join(text.split())[:2000]}\n\nSummarise the text above." for text in texts]
    asked = [each.format(subject) for each in QUESTIONS for subject in SUBJECTS.split(",")]
    return source.sample(asked, PROMPTS)


def replies(model: Any, tokenizer: Any, asked: list[str]) -> list[tuple[Any, int]]:
    """Each prompt's tokens with its reply's, and the prompt's length."""
    chats = [[{"role": "user", "content": text}] for text in asked]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    rows = model.generate(**inputs, do_sample=True, temperature=0.7, max_new_tokens=REPLY).numpy()
    width, found = inputs["input_ids"].shape[1], []
    for row, length in zip(rows, inputs["attention_mask"].sum(1).tolist(), strict=True):
        end = [*np.flatnonzero(row[width:] == tokenizer.eos_token_id), REPLY][0]
        found.append((row[width - length : width + end + 1], length))
    return found


def chain(history: Any) -> tuple[Any, Any]:
    return ngramops.propose_draft(history, count=DRAFTS)[0], range(DRAFTS)


def tree(history: Any) -> tuple[Any, Any]:
    drafts, parents = ngramops.propose_tree(history, count=DRAFTS)
    return drafts[0], parents[0]


def tokens_a_pass(texts: list[tuple[Any, int]], propose: Callable[[Any], tuple[Any, Any]]) -> float:
    passes = 0
    for tokens, length in texts:
        while length < len(tokens):
            edges = zip(*propose(tokens[None, :length]), strict=True)
            children = {edge: row for row, edge in enumerate(edges, 1)}
            node: int | None = 0
            while node is not None and length < len(tokens):
                node, length = children.get((tokens[length], node)), length + 1
            passes += 1
    return sum(len(tokens) - length for tokens, length in texts) / passes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.acceptance", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    print("Text | Tokens a pass: chain | tree | More accepted drafts")
    for kind in ("code editing", "summaries", "chat"):
        texts = replies(model, tokenizer, prompts(kind, random.Random(seed)))
        before, after = tokens_a_pass(texts, chain), tokens_a_pass(texts, tree)
        print(f"{kind} | {before:.2f} | {after:.2f} | {(after - 1) / (before - 1) - 1:.0%}")


if __name__ == "__main__":
    main()
