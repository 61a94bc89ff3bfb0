"""A sampler that takes and gives NumPy arrays and lists, on any device."""

import ngramops
import numpy as np
from ngramops import SamplingParams


class Server:
    def __init__(self, device, slots=4, vocab=8, max_len=32, **options):
        self.device = device
        like = device.put(np.zeros(1))
        self.sampler = ngramops.Sampler(slots, vocab, max_len, like=like, **options)

    def add(self, slot, prompt=(), output=(), **settings):
        return self.sampler.add(slot, prompt, SamplingParams(**settings), output=output)

    def step(self, logits, slots=None, **arrays):
        logits = logits if isinstance(logits, np.ndarray) else np.float32(logits)
        given = dict(slots=slots, **arrays)
        given = {name: np.int32(value) for name, value in given.items() if value is not None}
        return ngramops.Step(*self.device.run(self.sampler.step, logits, **given))

    def draw(self, logits, slot, steps):
        """The slot's next tokens, from one row of logits."""
        return [int(self.step([logits], [slot]).tokens[0]) for _ in range(steps)]

    def append(self, tokens, slots=None):
        slots = None if slots is None else self.device.put(np.array(slots))
        self.sampler.append(self.device.put(np.array(tokens)), slots)

    def history(self, slot):
        return self.sampler.tokens[slot, : self.sampler.lengths[slot]].tolist()

    def state(self):
        arrays = ("tokens", "lengths", "prompt_lengths", "finished")
        return [getattr(self.sampler, name).tolist() for name in arrays], self.sampler.pool_free
