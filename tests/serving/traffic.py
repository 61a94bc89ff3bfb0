"""Random requests that come and go, served by samplers and by the composed ops side by side."""

import ngramops
import numpy as np
from devices import CPU
from guards import Guarded, assert_same
from reference.drafts import children, flat_rows, random_trees
from reference.serving import ComposedSampler
from serving.catalog import Catalog


class Traffic(Catalog):
    def __init__(self, device, slots, vocab, max_len, **more):
        super().__init__(slots, vocab, max_len, **more)
        self.oracle = ComposedSampler(slots, vocab, max_len, self.catalog, self.options)
        self.samplers = {each: self.sampler(each) for each in dict.fromkeys([CPU, device])}
        self.drawn = self.accepted = 0

    def add(self, slot):
        rng = self.rng
        prompt = self.tokens(rng.integers(self.max_len * 3 // 4), rng.choice([0.01, 0.7]))
        prompt[rng.random(len(prompt)) < 0.03] = rng.choice([-200, self.vocab + 5])
        output = self.tokens(rng.integers(self.max_len // 4) * (rng.random() < 0.2), 0.1)
        kind = rng.integers(len(self.catalog))
        on_device = rng.random() < 0.1
        for device, sampler in self.samplers.items():
            given = [device.put(ids) if on_device else ids for ids in (prompt, output)]
            seed = sampler.add(slot, given[0], self.catalog[kind], output=given[1])
        self.oracle.add(slot, prompt, kind, seed, output)

    def churn(self):
        """Refills most slots that are not live, and forks, replaces or removes a few."""
        rng, everyone = self.rng, np.arange(self.slots)
        chances = np.where(self.oracle.is_live(everyone), 0.01, 0.8)
        for slot in everyone[rng.random(self.slots) < chances].tolist():
            source, action = int(rng.integers(self.slots)), rng.random()
            if action < 0.05:
                for sampler in (self.oracle, *self.samplers.values()):
                    sampler.remove(slot)
            elif action < 0.25 and source != slot and self.oracle.kinds[source] >= 0:
                (seed,) = {sampler.fork(source, slot) for sampler in self.samplers.values()}
                self.oracle.fork(source, slot, seed)
            else:
                self.add(slot)

    def batch(self, size):
        slots = self.rng.permutation(self.slots)[:size]
        return np.where(self.rng.random(size) < 0.03, -1, slots)

    def append(self):
        slots, width = self.batch(-(-self.slots // 4)), self.rng.choice([1, 4, 24])
        tokens = self.tokens(len(slots) * width, 0.7 / width).reshape(len(slots), width)
        tokens[self.rng.random(tokens.shape) < 0.2] = -1
        self.oracle.append(tokens, slots)
        for device, sampler in self.samplers.items():
            sampler.append(device.put(tokens), device.put(slots))

    def bitmask(self):
        """Dense, sparse, full and empty masks, at times shorter or longer than the vocabulary."""
        words = max(-(-self.vocab // 32) + self.rng.choice([0, 0, -1, 2]), 1)
        shares = np.array([0.5, 0.5, 0.98, 3 / self.vocab, 1, 0])[:, None]
        bits = self.rng.random((len(shares), 32 * words)) < shares
        return np.packbits(bits, axis=1, bitorder="little").view(np.int32)

    def step(self, logits, *, shift=0, pad=0):
        rng, slots, bitmask = self.rng, self.batch(self.slots), self.bitmask()
        odds = np.array([10, 10, 10, 3, 3, 0.3, 64])
        arrays = dict(
            slots=slots,
            logits_rows=rng.integers(-1, len(logits), size=len(slots), dtype=np.int32),
            bitmask=bitmask,
            bitmask_rows=rng.choice([*range(len(bitmask)), -1], len(slots), p=odds / odds.sum()),
        )
        kinds = self.oracle.kinds[slots]
        expected = self.oracle.step(logits, **arrays)
        self.drawn += (expected.tokens >= 0).sum()

        def describe(b):
            given = {name: arrays[name][b] for name in ("slots", "logits_rows", "bitmask_rows")}
            return f"{device.name}, {name}, {given}, {self.catalog[kinds[b]]!r:.900}"

        for device, sampler in self.samplers.items():
            rows = Guarded.holding(device, logits, shift, pad).view
            got = device.get(sampler.step(rows, **{k: device.put(v) for k, v in arrays.items()}))
            for name, ours, theirs in zip(expected._fields, got, expected, strict=True):
                self.compare(device, name, ours, theirs, describe)

    def compare(self, device, name, ours, theirs, describe):
        if name == "top_log_probs" and self.mode == "processed" and device is CPU:
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-4)
            theirs[:] = ours  # For the other device to match.
        assert_same(ours, theirs, describe)

    def verify(self, logits, n):
        """The oracle steps through each path, and pads it with steps that read nothing."""
        rng, slots, masks = self.rng, self.batch(self.slots), self.bitmask()
        batch, chains, flat = len(slots), *(rng.random(2) < 0.4)
        rows = rng.integers(len(logits), size=(batch, n + 1))
        mask_rows = rng.choice([0, 2, 2, 2, 3, *[4] * 20], rows.shape)
        drafts, parents = random_trees(rng, batch, n, self.common[:3], chains)
        best = logits.astype(np.float32).argmax(1)[np.take_along_axis(rows, parents, 1)]
        drafts = np.where((drafts >= 0) & (rng.random(drafts.shape) < 0.7), best, drafts)
        node, steps, nodes, everyone = np.zeros(batch, int), [], [], np.arange(batch)
        for _ in range(n + 1):
            read = np.where(node >= 0, rows[everyone, node], -1)
            asked = read >= 0
            steps.append(self.oracle.step(logits, slots, read, masks, mask_rows[everyone, node]))
            for b in everyone[asked & (read < 0)]:  # No path may reach a row too close to call.
                drafts[b, parents[b] == parents[b, node[b] - 1]] = -1
                slots[b] = slots[b] if node[b] else -1
            nodes.append(np.where(steps[-1].tokens >= 0, node, -1).astype(np.int32))
            node = children(drafts, parents, node, steps[-1].tokens)
        fields = [np.stack(each, 1) for each in (*zip(*steps, strict=True), nodes)]
        counts = (fields[0] >= 0).sum(1, dtype=np.int32)
        expected = ngramops.Steps(*fields[:-1], counts, fields[-1])
        self.accepted += np.maximum(counts - 1, 0).sum()

        held, first_rows = flat_rows(drafts) if flat else (np.ones(rows.shape, bool), None)
        arrays = dict(parents=None if chains else parents, first_rows=first_rows)
        arrays["bitmask"], given = masks[mask_rows[held]], logits[rows[held] if flat else rows]
        for device, sampler in self.samplers.items():
            got = device.run(sampler.verify, given, drafts, slots, **arrays)
            for name, ours, theirs in zip(expected._fields, got, expected, strict=True):
                theirs = theirs[:, -1] if name == "finished" else theirs
                if name in ("stops", "excess"):
                    theirs[slots < 0] = -1 if name == "stops" else 0
                self.compare(device, name, ours, theirs, f"{device.name}, {name}")

    def check_state(self):
        for device, sampler in self.samplers.items():
            for name in ("tokens", "lengths", "prompt_lengths", "finished"):
                assert_same(device.get(getattr(sampler, name)), getattr(self.oracle, name), name)

    def run(self, steps, make_logits, **layout):
        for step in range(steps):
            self.churn()
            if step % 4 == 2:
                self.append()
            self.step(make_logits(), **layout)
        self.check_state()

    def speculate(self, steps, make_logits, n):
        for _ in range(steps):
            self.churn()
            self.verify(make_logits(), n)
        self.check_state()
