"""Random settings for requests, and the options of a sampler that can serve them all."""

import ngramops
import numpy as np
from ngramops import SamplingParams
from sampling.rows import CHOICES

MAX_LOGPROBS = 6


class Catalog:
    """Most listed tokens are among a few `common` ones, which the logits should favour."""

    def __init__(self, slots, vocab, max_len, *, seed=0, kinds=40, mode="raw"):
        self.rng = rng = np.random.default_rng([seed, slots, vocab])
        self.slots, self.vocab, self.max_len, self.mode = slots, vocab, max_len, mode
        self.common = np.unique([0, vocab - 1, *rng.integers(0, vocab, 14)])
        eos = [int(self.common[len(self.common) // 2]), int(rng.integers(vocab))]
        pieces = [self.text(size) for size in rng.choice([0, 1, 1, 1, 2, 2, 3, 6], 97)]
        self.shared_strings = [self.text(3), self.text(4)]
        self.catalog = [self.settings() for _ in range(kinds)]
        start, end = self.common[-1:].tolist(), rng.choice(self.common[:3], 3).tolist()
        self.options = dict(
            eos_token_ids=eos,
            max_logprobs=MAX_LOGPROBS,
            logprobs_mode=mode,
            pool_bytes=slots * (24 * vocab + 8192),
            vocabulary=ngramops.Vocabulary(pieces[t % 97] for t in range(vocab + seed % 3 - 1)),
            reasoning=(start * 4 if start[0] in end else start, end),
        )

    def sampler(self, device, slots=None):
        sizes = slots or self.slots, self.vocab, self.max_len
        return ngramops.Sampler(*sizes, like=device.put(self.common), **self.options)

    def tokens(self, count, share=0.7):
        rng = self.rng
        common = rng.random(count) < share
        return np.where(common, rng.choice(self.common, count), rng.integers(0, self.vocab, count))

    def text(self, size):
        return "".join(self.rng.choice(list("aaabbbé:"), size))

    def settings(self):
        rng = self.rng

        def maybe(odds, make):
            return make() if rng.random() < odds else None

        def biases():
            tokens = self.tokens(rng.choice([3, 16, min(self.vocab, 1500)]), 0.3)
            values = rng.choice([-np.inf, -100, -1, 0.3, 1, 1, 5, 30], len(tokens))
            return dict(zip(tokens.tolist(), values.tolist(), strict=True))

        def words():
            return [self.tokens(rng.choice([1, 2, 2, 2, 3, 4]), 0.95) for _ in range(12)]

        def strings():
            return [self.text(rng.choice([2, 3, 5, 9])) for _ in range(rng.choice([1, 4]))]

        def dry():
            return dict(
                dry_multiplier=rng.choice([0.8, 0.01, 1e37]),
                dry_base=rng.choice([1.75, 1]),
                dry_allowed_length=rng.choice([1, 1, 2]),
                dry_window=rng.choice([0, 0, 12]),
                dry_breakers=[None, (), ("ab", "é")][rng.integers(3)],
            )

        least = maybe(0.3, lambda: rng.integers(8))
        return SamplingParams(
            seed=int(rng.integers(2**64, dtype=np.uint64)),
            **{name: rng.choice(values) for name, values in CHOICES.items()},
            repetition_penalty=maybe(0.5, lambda: rng.choice([1.1, 2, 0.5])),
            presence_penalty=maybe(0.4, lambda: rng.choice([0.1, 1, -0.5])),
            frequency_penalty=maybe(0.4, lambda: rng.choice([0.1, 0.5, -0.01])),
            no_repeat_ngram_size=maybe(0.25, lambda: rng.choice([1, 2, 2, 3, 70])),
            logit_bias=maybe(0.4, biases),
            allowed_token_ids=maybe(0.2, lambda: self.tokens(rng.choice([1, 3, self.vocab]), 0.5)),
            bad_words_ids=maybe(0.4, words),
            min_tokens=least,
            max_tokens=maybe(0.5, lambda: (least or 0) + rng.integers(1, 30)),
            stop_token_ids=maybe(0.3, lambda: self.tokens(2, 0.4)),
            ignore_eos=maybe(0.5, lambda: True),
            logprobs=maybe(0.3, lambda: rng.choice([0, 1, 2, MAX_LOGPROBS])),
            stop=maybe(0.2, strings),
            banned_strings=maybe(0.1, strings) or maybe(0.1, lambda: self.shared_strings),
            thinking_token_budget=maybe(0.15, lambda: rng.choice([0, 2, 9])),
            top_n_sigma=maybe(0.15, lambda: rng.choice([0.5, 1, 3])),
            xtc_probability=maybe(0.12, lambda: rng.choice([0.5, 1])),
            xtc_threshold=rng.choice([0.0937, 0.0937, 0.0113, 0, 0.31]),
            filter_order=maybe(0.25, lambda: rng.choice(["min_p_first", "temperature_last"])),
            bad_words_span_prompt=maybe(0.5, lambda: True),
            held_token_ids=self.common[:2] if least == 3 else None,
            **(maybe(0.25, dry) or {}),
        )
