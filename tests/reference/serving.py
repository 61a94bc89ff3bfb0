"""A Sampler composed of NumPy and the separate ops, on the CPU."""

import ngramops
import numpy as np
from ngramops import Finished
from reference.controls import forced_token, open_bytes, top_choices
from reference.sampling import seeded_uniform


def allowed_by(bitmask, vocab):
    """`[masks, vocab]` of bool."""
    bits = np.unpackbits(np.ascontiguousarray(bitmask).view(np.uint8), axis=1, bitorder="little")
    return np.pad(bits, ((0, 0), (0, max(vocab - bits.shape[1], 0))))[:, :vocab].astype(bool)


class ComposedSampler:
    """Requests take their settings from `catalog`, by index, so that tables can hold them."""

    def __init__(self, slots, vocab, max_len, catalog, options):
        self.vocab, self.max_len, self.catalog = vocab, max_len, catalog
        self.max_logprobs, self.mode = options["max_logprobs"], options["logprobs_mode"]
        self.vocabulary, self.reasoning = options["vocabulary"], options["reasoning"]
        eos = options["eos_token_ids"]
        self.stops, self.excess = np.full(slots, -1, np.int32), np.zeros(slots, np.int32)
        self.tokens = np.full((slots, max_len), -1, np.int32)
        self.lengths, self.prompt_lengths = np.zeros((2, slots), np.int32)
        self.finished = np.zeros(slots, np.uint8)
        self.kinds, self.seeds = np.full(slots, -1), np.zeros(slots, np.uint64)

        def column(name, dtype, default=None):
            values = [getattr(params, name) for params in catalog]
            return np.array([default if value is None else value for value in values], dtype)

        reals = ("temperature", "top_p", "min_p", "top_n_sigma")
        self.filters = {k: column(k, np.float32) for k in reals}
        self.filters["top_k"] = column("top_k", np.int64)
        penalties = ("repetition", "presence", "frequency")
        self.penalties = {k: column(f"{k}_penalty", np.float32) for k in penalties}
        self.ngram = column("no_repeat_ngram_size", np.int64)
        self.min_tokens = column("min_tokens", np.int64)
        self.max_tokens = column("max_tokens", np.int64, max_len)
        self.logprobs = column("logprobs", np.int64, -1)
        self.bias = np.zeros((len(catalog), vocab), np.float32)
        self.forbidden, self.held = np.zeros((2, len(catalog), vocab), bool)
        self.flags = np.zeros((len(catalog), vocab), np.uint8)
        for i, params in enumerate(catalog):
            for token, bias in (params.logit_bias or {}).items():
                self.bias[i, token] = bias
            if params.allowed_token_ids is not None:
                self.forbidden[i] = ~np.isin(np.arange(vocab), params.allowed_token_ids)
            self.held[i, [*eos, *params.stop_token_ids, *params.held_token_ids]] = True
            self.flags[i, list(eos)] = 0 if params.ignore_eos else Finished.END.value
            self.flags[i, list(params.stop_token_ids)] |= Finished.STOP.value
        self.forbidden |= self.bias == -np.inf
        words = [(word, i) for i, params in enumerate(catalog) for word in params.bad_words_ids]
        self.trie = ngramops.TokenTrie([w for w, _ in words], groups=[i for _, i in words])

        def string_set(name):
            listed = [(s, i) for i, params in enumerate(catalog) for s in getattr(params, name)]
            strings, groups = [s for s, _ in listed], np.array([i for _, i in listed], int)
            return ngramops.StringSet(self.vocabulary, strings, groups=groups), groups

        self.banned, _ = string_set("banned_strings")
        self.stop_strings, self.stop_groups = string_set("stop")
        self.budgets = column("thinking_token_budget", np.int64, -1)
        self.orders = column("filter_order", object)
        self.spans_prompt = column("bad_words_span_prompt", bool)
        self.xtc = column("xtc_probability", np.float32)
        self.dry = {k: column(f"dry_{k}", np.float32) for k in ("multiplier", "base")}
        self.dry |= {k: column(f"dry_{k}", np.int64) for k in ("allowed_length", "window")}
        pieces = [self.vocabulary[token] for token in range(vocab)]
        self.breakers = {
            strings: np.flatnonzero(
                [not p or any(s.encode() in p for s in strings) for p in pieces]
            )
            for strings in {params.dry_breakers for params in catalog}
        }

    def remove(self, slot):
        self.tokens[slot] = self.kinds[slot] = self.stops[slot] = -1
        self.excess[slot] = 0
        self.lengths[slot] = self.prompt_lengths[slot] = self.finished[slot] = 0

    def add(self, slot, prompt, kind, seed, output=()):
        self.remove(slot)
        self.tokens[slot, : len(prompt)] = prompt
        self.lengths[slot] = self.prompt_lengths[slot] = len(prompt)
        self.kinds[slot], self.seeds[slot] = kind, seed
        if len(output):
            self.append(np.array([output]), np.array([slot]))

    def fork(self, source, target, seed):
        for name in ("tokens", "lengths", "prompt_lengths", "finished", "kinds", "stops", "excess"):
            getattr(self, name)[target] = getattr(self, name)[source]
        self.seeds[target] = seed

    def is_live(self, slots):
        return (slots >= 0) & (self.kinds[slots] >= 0) & (self.finished[slots] == 0)

    def append(self, tokens, slots):
        for column in tokens.T:
            taken = self.is_live(slots) & (column >= 0)
            self._record(column[taken], slots[taken])

    def _record(self, tokens, slots):
        kinds = self.kinds[slots]
        self.tokens[slots, self.lengths[slots]] = tokens
        self.lengths[slots] += 1
        longest = np.minimum(self.prompt_lengths[slots] + self.max_tokens[kinds], self.max_len)
        full = self.lengths[slots] == longest
        self.finished[slots] = self.flags[kinds, tokens] | full * Finished.LENGTH.value
        self._find_stops(slots[np.isin(kinds, self.stop_groups)])

    def _find_stops(self, slots):
        if not len(slots):
            return
        kinds, starts, ends = self.kinds[slots], self.prompt_lengths[slots], self.lengths[slots]
        where = dict(rows=slots, starts=starts, ends=ends, groups=kinds)
        since = starts + self.min_tokens[kinds]
        found = ngramops.find_strings(self.stop_strings, self.tokens, since=since, **where)
        stopped = found.strings >= 0
        self.finished[slots[stopped]] |= Finished.STOP.value
        self.stops[slots[stopped]] = (found.strings - self.stop_groups.searchsorted(kinds))[stopped]
        self.excess[slots] = found.excess
        for slot in slots[self.finished[slots] == 0]:
            output = self.tokens[slot, self.prompt_lengths[slot] : self.lengths[slot]].tolist()
            text = b"".join(map(self.vocabulary.__getitem__, output))
            strings = [string.encode() for string in self.catalog[self.kinds[slot]].stop]
            self.excess[slot] = open_bytes(text, strings)

    @np.errstate(all="ignore")
    def edit(self, logits, slots, allowed):
        kinds, starts, ends = self.kinds[slots], self.prompt_lengths[slots], self.lengths[slots]
        x = logits + self.bias[kinds]
        x[self.forbidden[kinds] | ~allowed] = -np.inf
        history = dict(rows=slots, ends=ends, out=x)
        penalties = {name: values[kinds] for name, values in self.penalties.items()}
        ngramops.apply_penalties(x, self.tokens, output_starts=starts, **penalties, **history)
        for strings, breakers in self.breakers.items():
            dry = {name: values[kinds] for name, values in self.dry.items()}
            dry["multiplier"] *= np.array([p.dry_breakers == strings for p in self.catalog])[kinds]
            ngramops.penalize_repeats(x, self.tokens, breakers=breakers, **dry, **history)
        ngramops.ban_strings(x, self.banned, self.tokens, starts=starts, groups=kinds, **history)
        oldest = np.where(self.spans_prompt[kinds], 0, starts)
        ngramops.ban_phrases(x, self.trie, self.tokens, starts=oldest, groups=kinds, **history)
        ngramops.ban_repeats(x, self.tokens, n=self.ngram[kinds], **history)
        held = self.held[kinds] & (ends - starts < self.min_tokens[kinds])[:, None]
        x[held & ((x != -np.inf) & ~held).any(1, keepdims=True)] = -np.inf
        for b in np.flatnonzero(self.budgets[kinds] >= 0):
            tokens = self.tokens[slots[b], : ends[b]].tolist()
            forced = forced_token(tokens, self.reasoning, self.budgets[kinds[b]])
            if forced is not None and allowed[b, forced]:
                x[b] = np.where(np.arange(self.vocab) == forced, 0, -np.inf)
        return x

    def _reshape(self, x, slots, filters):
        """Other orders and XTC, in place. Returns the rows that are too close to call."""
        kinds, unsure = self.kinds[slots], np.zeros(len(slots), bool)
        samples = (filters["temperature"] > 0) & (filters["top_p"] > 0)
        off = dict(top_k=0, top_p=1, min_p=0, top_n_sigma=0)

        def kept(rows, **changed):
            own = {name: values[rows] for name, values in filters.items()}
            return ngramops.filter_logits(x[rows], **own | changed)

        def settle(rows, logits, names):
            x[rows] = logits
            for name in names:
                filters[name][rows] = off[name]

        first = samples & (self.orders[kinds] == "min_p_first") & (filters["top_p"] < 1)
        settle(first, kept(first, top_p=1), off.keys() - {"top_p"})
        last = samples & (self.orders[kinds] == "temperature_last")
        settle(last, kept(last, temperature=1), off)
        for b in np.flatnonzero(self.xtc[kinds] > 0):
            params = self.catalog[kinds[b]]
            u = seeded_uniform(self.seeds[slots[b]], self.lengths[slots[b]], substream=1)
            if u <= self.xtc[kinds[b]].item():
                (row,), temperature = kept([b]), 1 if last[b] else params.temperature
                dropped, unsure[b] = top_choices(row, temperature, params.xtc_threshold)
                if len(dropped):
                    row[dropped] = -np.inf
                    settle(b, row, off)
        return unsure

    def step(self, logits, slots, logits_rows, bitmask, bitmask_rows):
        """It makes a row that is too close to call padding, in `logits_rows`."""
        batch, live = len(slots), self.is_live(slots) & (logits_rows >= 0)
        top = (batch, self.max_logprobs)
        out = ngramops.Step(
            np.full(batch, -1, np.int32),
            None,
            np.full(batch, np.nan, np.float32),
            np.zeros(batch, np.int32),
            np.full(top, -1, np.int32),
            np.full(top, np.nan, np.float32),
            None,
            None,
        )
        rows, own = np.flatnonzero(live), slots[live]
        raw = logits[logits_rows[live], : self.vocab].astype(np.float32)
        masks = np.concatenate([allowed_by(bitmask, self.vocab), np.ones((1, self.vocab), bool)])
        x = self.edit(raw, own, masks[bitmask_rows[live]])
        filters = {name: values[self.kinds[own]] for name, values in self.filters.items()}
        if (unsure := self._reshape(x, own, filters)).any():
            logits_rows[rows[unsure]] = -1
            return self.step(logits, slots, logits_rows, bitmask, bitmask_rows)
        draw = dict(seed=self.seeds[own], offset=self.lengths[own])
        out.tokens[live] = tokens = ngramops.sample(x, **filters, **draw)

        asks = (self.logprobs[self.kinds[own]] >= 0) & (tokens >= 0)
        if self.mode == "raw":
            scores = ngramops.score_tokens(raw[asks], tokens[asks], top=self.max_logprobs)
        else:
            filters, draw = ({k: v[asks] for k, v in each.items()} for each in (filters, draw))
            scores = self._processed_scores(x[asks], tokens[asks], filters, draw)
        spare = np.arange(self.max_logprobs) >= self.logprobs[self.kinds[own[asks]], None]
        scores.top_tokens[spare] = -1
        scores.top_log_probs[spare & ~np.isnan(scores.top_log_probs)] = -np.inf
        for name in ("log_probs", "ranks", "top_tokens", "top_log_probs"):
            getattr(out, name)[rows[asks]] = getattr(scores, name)

        self._record(tokens[tokens >= 0], own[tokens >= 0])
        self.finished[own[tokens < 0]], self.excess[own[tokens < 0]] = Finished.ERROR, 0
        idle = dict(finished=0, stops=-1, excess=0)
        return out._replace(
            **{k: np.where(slots >= 0, getattr(self, k)[slots], v) for k, v in idle.items()}
        )

    def _processed_scores(self, x, tokens, filters, draw):
        """The top log-probabilities come from another sum, so they agree only to rounding."""
        kept = ngramops.filter_logits(x, **filters)
        scores = ngramops.score_tokens(
            kept, tokens, top=self.max_logprobs, temperature=filters["temperature"]
        )
        drawn = ngramops.sample_with_log_probs(x, **filters, **draw)
        return scores._replace(log_probs=drawn.kept_log_probs)
