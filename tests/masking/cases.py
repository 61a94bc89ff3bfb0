"""Random calls of the eight history ops, and their check against the oracles."""

from dataclasses import dataclass

import ngramops
import numpy as np
from guards import Guarded, assert_same_bits, poisoned, scattered
from reference import masks

PHRASE_EDITS = ["mask_continuations", "ban_phrases", "bias_phrases", "allow_phrases"]
EDITS = [*PHRASE_EDITS, "ban_repeats", "apply_penalties"]
TRIE_OPS = [*PHRASE_EDITS, "find_phrases"]
OPS = [*EDITS, "find_phrases", "propose_draft"]


@dataclass
class Case:
    op: str
    history: np.ndarray
    options: dict
    logits: np.ndarray | None = None
    phrases: dict | None = None
    """The arguments of the trie."""

    def expected(self):
        leading = [self.logits] if self.op in EDITS else []
        leading += [masks.Phrases(**self.phrases)] if self.op in TRIE_OPS else []
        result = getattr(masks, self.op)(*leading, self.history, **self.options)
        return result if isinstance(result, tuple) else (result,)

    def arguments(self, device):
        arguments = scattered(device, {"history": self.history, **self.options})
        if self.op in TRIE_OPS:
            arguments["trie"] = ngramops.TokenTrie(**self.phrases)
        return arguments

    def call(self, arguments, outs):
        out = tuple(out.view for out in outs)
        getattr(ngramops, self.op)(**arguments, out=out if len(out) > 1 else out[0])

    def check(self, device, shift=1, gap=3):
        """Into poisoned outputs, and for an edit also in place. Returns the expected arrays."""
        expected, arguments = self.expected(), self.arguments(device)
        outs = [Guarded.strided(device, poisoned(e.shape, e.dtype), 0, gap) for e in expected]
        if self.op in EDITS:
            logits = Guarded.strided(device, self.logits, shift, gap)
            arguments["logits"] = logits.view
        self.call(arguments, outs)
        for out, wanted in zip(outs, expected, strict=True):
            assert_same_bits(out.read(), wanted)
        if self.op in EDITS:
            assert_same_bits(logits.read(), self.logits)
            self.call(arguments, [logits])
            assert_same_bits(logits.read(), expected[0])
        return expected


def random_logits(rng, batch, vocab, dtype=np.float32):
    logits = 4 * rng.standard_normal((batch, vocab), np.float32)
    logits[:, 5::11], logits[:, 6::11], logits[:, 7::11] = -np.inf, 0, np.inf
    return logits.astype(dtype)


def random_case(rng, op, *, batch=24, vocab=33, length=40, dtype=np.float32):
    """Over so few tokens that matches abound, among them the vocabulary's last and one past it."""
    alphabet = np.array([0, vocab - 1, vocab, *rng.integers(0, vocab, 2)])
    history = rng.choice(alphabet, (batch // 2 + 1, length))
    history[rng.random(history.shape) < 0.04] = rng.choice([-1, -7])
    starts = rng.integers(0, length // 2 + 1, batch)
    spans = rng.integers(-1, 5 if op == "allow_phrases" else length + 1, batch)
    options = {
        "rows": rng.integers(-(batch > 3), len(history), batch),
        "starts": starts,
        "ends": np.clip(starts + spans, 0, length),
    }

    def floats(low, high):
        return rng.uniform(low, high, batch).astype(np.float32)

    if op in TRIE_OPS:
        options["groups"] = rng.choice([0, 0, 0, 2, 2, 2, 5, 1, 99, -1], batch)
    options |= {
        "mask_continuations": {"fill": -123.456, "reverse": bool(rng.integers(2))},
        "allow_phrases": {"end_token": vocab // 2},
        "ban_repeats": {
            "n": rng.integers(0, 5, batch),
            "window": rng.integers(-length // 2, length + 2, batch).clip(0),
            "exempt": np.array([-1, vocab + 5, alphabet[3]])[: rng.choice([0, 3])],
        },
        "apply_penalties": {
            "repetition": floats(0.5, 2).round(1),
            "presence": floats(-1, 1),
            "frequency": floats(-0.1, 0.1),
            "output_starts": rng.integers(0, length + 1, batch),
        },
        "find_phrases": {"since": rng.integers(0, length // 2 + 1, batch)},
        "propose_draft": {
            "count": int(rng.choice([1, 5, 33])),
            "min_n": int(rng.integers(1, 3)),
            "max_n": int(rng.integers(2, 7)),
            "latest": bool(rng.integers(2)),
            "end_token": [None, 0][rng.integers(2)],
        },
    }.get(op, {})

    def any_width(value):
        integers = isinstance(value, np.ndarray) and value.dtype.kind == "i"
        return value.astype(rng.choice(["int32", "int64"])) if integers else value

    sizes = rng.choice([0, 1, 2, 3, 4, 6], 120, p=[0.02, 0.03, 0.2, 0.35, 0.3, 0.1])
    phrases = {
        "phrases": [rng.choice(alphabet, size).tolist() for size in sizes],
        "values": rng.standard_normal(120).tolist(),
        "groups": rng.choice([0, 2, 5], 120).tolist(),
    }
    options = {name: any_width(value) for name, value in options.items()}
    return Case(op, any_width(history), options, random_logits(rng, batch, vocab, dtype), phrases)
