"""Every op, on wild values with the checks off.

Each case runs on the CPU, on plain arrays, and then on the device under test, on strided and
misaligned views of one buffer. Many cases share that buffer, so that a GPU is waited for once for
all of them. Every byte of it is compared, so what lies around and between the rows is a guard.
"""

import math
import os
import random

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Call
from devices import CPU

CASES = int(os.environ.get("NGRAMOPS_WILD_CASES", 2048))
SHARDS = 16
CASES_A_BUFFER = 128
GUARD = 64
CONTIGUOUS = {"workspace", "ne_weights", "ne_mods", "exclusive_ne_embedder_size_sums"}
IN_PLACE = ("logits", "a", "x")
NEVER_IN_PLACE = ("split_mod", "topk", "argmax", "score_tokens")


class Place:
    """Where an array lies in the buffer: anywhere past byte `start`."""

    def __init__(self, array, start, form, contiguous):
        self.shape, self.dtype, size = array.shape, array.dtype, array.itemsize
        self.offset = (start + 2 * GUARD) // GUARD * GUARD // size + form.choice((0, 0, 1, 3))
        self.strides = []
        span = form.choice((1, 1, 3)) if array.ndim == 1 and not contiguous else 1
        for length in reversed(array.shape):
            self.strides.insert(0, span)
            span = span * max(length, 1) + (0 if contiguous else form.choice((0, 0, 1, 8)))
        self.end = (self.offset + span) * size

    def host(self, buffer):
        """As integers, which NumPy copies bit for bit."""
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, f"u{size}", buffer, self.offset * size, strides)

    def fill(self, buffer, array):
        self.host(buffer)[...] = array.view(f"u{array.itemsize}")

    def tensor(self, buffer):
        typed = buffer.view(getattr(torch, self.dtype.name))
        return typed.as_strided(self.shape, self.strides, self.offset)


class Case:
    def __init__(self, seed, start):
        self.seed, self.start, self.end = seed, start, start
        self.call = call = Call(NAMES[seed % len(NAMES)], seed, wild=True)
        self.form = random.Random(-seed)
        arrays = call.put(CPU.put)
        outputs = CPU.get(call(arrays))
        self.inputs = {key: self.place(a, key in CONTIGUOUS) for key, a in call.arrays.items()}
        self.outputs = [self.place_output(each) for each in outputs] if call.out(outputs) else []
        self.results = dict(zip(self.outputs, outputs, strict=False))
        self.results |= {self.inputs[key]: CPU.get(arrays[key]) for key in call.written}

    def place(self, array, contiguous=False):
        place = Place(array, self.end, self.form, contiguous)
        self.end = place.end + GUARD
        return place

    def place_output(self, array):
        if self.call.title not in NEVER_IN_PLACE and self.form.random() < 0.4:
            for place in filter(None, map(self.inputs.get, IN_PLACE)):
                if (place.shape, place.dtype) == (array.shape, array.dtype):
                    return place
        return self.place(array)

    def run(self, buffer):
        arrays = {key: place.tensor(buffer) for key, place in self.inputs.items()}
        self.call(arrays, **self.call.out([place.tensor(buffer) for place in self.outputs]))

    def expect(self, expected, got):
        """Where the contract allows several results, it takes those that came."""
        for place, result in self.results.items():
            place.fill(expected, result)
            if self.call.title == "quantize" and self.call.loose:
                near = abs(place.host(got).view(np.int8).astype(int) - result) <= 1
                place.fill(expected, np.where(near, place.host(got), place.host(expected)))
            elif self.call.loose or place is self.inputs.get("workspace"):
                place.fill(expected, place.host(got))

    def differences(self, expected, got):
        places = self.inputs | {f"out[{i}]": place for i, place in enumerate(self.outputs)}
        for name, place in places.items():
            a, b = place.host(got), place.host(expected)
            for index in map(tuple, np.argwhere(a != b)[:1].tolist()):
                yield (
                    f"{name} {place.dtype}{list(place.shape)} has {a[index]:#x} at {index}, "
                    f"not {b[index]:#x}"
                )


def failures(device, seeds):
    cases = []
    for seed in seeds:
        cases.append(Case(seed, cases[-1].end if cases else 0))
    expected = np.full(math.ceil(cases[-1].end / 8) * 8, 0xA5, np.uint8)
    for case in cases:
        for key, place in case.inputs.items():
            place.fill(expected, case.call.arrays[key])
    buffer = device.put(expected)
    for case in cases:
        case.run(buffer)
    got = buffer.cpu().numpy()
    for case in cases:
        case.expect(expected, got)
        if not np.array_equal(got[case.start : case.end], expected[case.start : case.end]):
            what = "; ".join(case.differences(expected, got)) or "a guard byte changed"
            yield f"Call({case.call.name!r}, {case.seed}, wild=True): {what}"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_wild_values_give_the_cpu_bits_and_touch_nothing_else(device, shard):
    seeds, found = range(shard * CASES // SHARDS, (shard + 1) * CASES // SHARDS), []
    with ngramops.check_values(False):
        for first in range(0, len(seeds), CASES_A_BUFFER):
            found += failures(device, seeds[first : first + CASES_A_BUFFER])
    assert not found, "\n".join([f"{len(found)} of {len(seeds)} cases differ", *found[:20]])
