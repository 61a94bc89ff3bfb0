"""Continuous batching: requests take a free slot, decode until they finish, and hand it on.

The decode step keeps the same arrays and shapes whoever is in the batch, so on a GPU it is captured
once and replayed. Each request brings its own seed, so it gets the same tokens in any slot, beside
any other requests, on either device.

    python examples/continuous_batching.py
"""

import random
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import ngramops
import torch
from ngramops import DecodeState, Finished

VOCAB, MAX_LEN = 500, 32
END_TOKEN, FULL_STOP = 0, 1


class Request(NamedTuple):
    seed: int
    prompt_token: int
    top_p: float
    max_length: int


class Answer(NamedTuple):
    tokens: list[int]
    log_prob: float
    reason: Finished


def requests() -> Iterator[Request]:
    rng = random.Random(0)
    for seed in count():
        yield Request(seed, rng.randrange(VOCAB), rng.uniform(0.7, 1), rng.randint(4, MAX_LEN))


def bigram_model() -> torch.Tensor:
    """Stands in for a language model: row `t` holds the probabilities of the token after `t`."""
    logits = 2 * torch.randn(VOCAB, VOCAB, generator=torch.Generator().manual_seed(0))
    logits[:, [END_TOKEN, FULL_STOP]] = 4
    return logits.softmax(-1)


class Engine:
    def __init__(self, slots: int, device: str) -> None:
        self.model = bigram_model().to(device)
        self.state = DecodeState.create(slots, MAX_LEN, like=self.model)
        # The nucleus narrows along a sentence, and opens again after a full stop.
        self.state.configure(
            skip=True, end_tokens=END_TOKEN, decay=0.95, top_p_min=0.5, reset_token=FULL_STOP
        )
        self.seeds = torch.zeros(slots, dtype=torch.int64, device=device)
        self.last_tokens = torch.zeros(slots, dtype=torch.int64, device=device)
        self.free_slots = list(range(slots))
        self.running: dict[int, Request] = {}
        self.step = captured(self._decode) if self.model.is_cuda else self._decode

    def _decode(self) -> None:
        # A free slot's token is -1, and its row of probabilities is not read.
        probs = self.model[self.last_tokens.clamp(min=0)]
        ngramops.top_p_step(probs, self.state, seed=self.seeds, out=self.last_tokens)

    def admit(self, request: Request) -> None:
        slot = self.free_slots.pop()
        slots = self.seeds.new_tensor([slot])
        self.state.configure(slots, skip=False, top_p=request.top_p, max_length=request.max_length)
        self.state.reset(slots)
        self.seeds[slot], self.last_tokens[slot] = request.seed, request.prompt_token
        self.running[slot] = request

    def collect(self) -> dict[Request, Answer]:
        """Frees the slots that have finished. Their flags keep them out of later steps."""
        answers = {}
        for slot, flags in enumerate(self.state.finished.tolist()):
            if flags and slot in self.running:
                tokens = self.state.tokens[slot, : self.state.lengths[slot]].tolist()
                log_prob = self.state.cum_log_probs[slot].item()
                answers[self.running.pop(slot)] = Answer(tokens, log_prob, Finished(flags))
                self.free_slots.append(slot)
        return answers


def captured(step: Callable[[], None]) -> Callable[[], None]:
    """Every slot is still skipped, so the warm-up call changes no state."""
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def serve(device: str, slots: int = 16, steps: int = 1000) -> dict[Request, Answer]:
    """At most one request arrives a step, so the batch grows and shrinks."""
    engine, waiting = Engine(slots, device), requests()
    answers: dict[Request, Answer] = {}
    for _ in range(steps):
        if engine.free_slots:
            engine.admit(next(waiting))
        engine.step()
        answers |= engine.collect()
    return answers


def main() -> None:
    answers = serve("cpu")
    ended = sum(answer.reason == Finished.END for answer in answers.values())
    tokens = sum(len(answer.tokens) for answer in answers.values())
    print(f"CPU: {len(answers)} requests and {tokens} tokens; {ended} drew the end token")
    if ngramops.backends().gpus and torch.cuda.is_available():
        same = serve("cuda") == answers
        print(f"CUDA, replaying one graph: {'the same' if same else 'different'} answers")


if __name__ == "__main__":
    main()
