"""`python -m ngramops`: a short decode loop on each device at hand. It needs only NumPy.

The toy model's logits are its n-gram embedding, so each step hashes, and a Sampler draws.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ngramops
from ngramops._arrays import Array
from ngramops._check import check
from ngramops._devices import CPU, Device, find_gpu

VOCAB = 32_768
PROMPTS = (101, 202)
STEPS = 12


def decode(device: Device, banned: list[list[int]]) -> tuple[list[list[int]], dict[str, float]]:
    """Each prompt's new tokens, and each op's median microseconds."""
    hash = ngramops.NgramHash.longcat(VOCAB, base_rows=61, n=3, k=2, eos_token=0)
    shape = (hash.num_rows, VOCAB // hash.columns)
    weight = device.put(4 * np.random.default_rng(0).standard_normal(shape, np.float32))
    tokens = device.put(np.array(PROMPTS, np.int32))
    sampler = ngramops.Sampler(len(PROMPTS), VOCAB, 1 + STEPS, like=tokens)
    for slot, prompt in enumerate(PROMPTS):
        params = ngramops.SamplingParams(top_p=0.9, seed=slot, bad_words_ids=banned)
        sampler.add(slot, [prompt], params)
    times = defaultdict(list)

    def timed(op: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
        start = time.perf_counter()
        result = op(*arguments, **options)
        device.wait()
        times[op.__qualname__].append(1e6 * (time.perf_counter() - start))
        return result

    for step in range(STEPS):
        past = {"table": sampler.tokens, "positions": step}
        logits = timed(ngramops.ngram_embedding, hash, weight, tokens[:, None], **past)[:, 0]
        tokens = timed(sampler.step, logits).tokens
    rows = sampler.tokens[:, 1:].tolist()
    return rows, {op: statistics.median(each) for op, each in times.items()}


def show(title: str, device: Device, banned: list[list[int]]) -> list[list[int]]:
    rows, times = decode(device, banned)
    print(f"\n{title} on {device.name}:")
    for prompt, row in zip(PROMPTS, rows, strict=True):
        print(f"  {prompt} ->", *(f"{token:5}" for token in row))
    print("  a step:", ", ".join(f"{op} {each:.0f} us" for op, each in times.items()))
    return rows


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(prog="python -m ngramops", description="Decodes a little.")
    about = "instead, run every op on the GPU and compare it with the CPU"
    parser.add_argument("command", nargs="?", choices=["check"], help=about)
    command = parser.parse_args(arguments).command
    found = ngramops.backends()
    cuda = f"{found.gpus} GPU(s)" if found.cuda else "not in this build"
    print(f"ngramops {ngramops.__version__}")
    print(f"CPU: {found.simd}, {ngramops.get_num_threads()} thread(s). CUDA: {cuda}.")
    gpu = find_gpu() if found.gpus else None
    if command == "check":
        if gpu is None:
            print("Nothing was checked: that needs a GPU, and torch or CuPy with CUDA.")
            return 2
        return 0 if check(gpu) else 1

    free = show(f"Sampling from {VOCAB:,} tokens", CPU, [])
    banned = [free[0][2:4]]
    on_cpu = show(f"With the phrase {banned[0]} banned", CPU, banned)
    if found.gpus == 0:
        return 0
    if gpu is None:
        print("\nInstall torch or CuPy with CUDA to run this on the GPU too.")
        return 0
    same = show("The same", gpu, banned) == on_cpu
    print("\nThe GPU drew the same tokens as the CPU." if same else "\nERROR: the tokens differ.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
