"""Arrays between guard bytes, and exact comparison."""

import math

import numpy as np
import torch

POISON = 0x7F  # As a float, huge or NaN: reading it changes a result.
MARGIN = 256


class Guarded:
    """A poisoned `view`, `shift` elements off alignment, with `pad` more after each row."""

    def __init__(self, device, shape, dtype, shift=0, pad=0):
        self.device = device
        dtype = np.dtype(dtype)
        padded = (*shape[:-1], shape[-1] + pad)
        first = MARGIN + shift * dtype.itemsize
        last = first + math.prod(padded) * dtype.itemsize
        self.bytes = torch.full((last + MARGIN,), POISON, dtype=torch.uint8, device=device.name)
        self.view = self.bytes[first:last].view(getattr(torch, dtype.name)).view(padded)
        self.view = self.view[..., : shape[-1]]
        rows = self.bytes[first:last].view(math.prod(padded[:-1]), padded[-1] * dtype.itemsize)
        self.guards = self.bytes[:first], self.bytes[last:], rows[:, shape[-1] * dtype.itemsize :]

    @classmethod
    def holding(cls, device, array, shift=0, pad=0):
        guarded = cls(device, array.shape, array.dtype, shift, pad)
        guarded.view.copy_(device.put(array))
        return guarded

    def check(self):
        assert all((guard == POISON).all() for guard in self.guards), "wrote outside the array"
        return self.view

    def read(self):
        return self.device.get(self.check())

    def is_untouched(self):
        return bool((self.bytes == POISON).all())


def bits(array):
    return array.view(f"u{array.itemsize}")


def assert_same(actual, expected, context=""):
    """The same type, shape and bits, except that any NaN stands for any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    places = np.argwhere(bits(actual) != bits(expected))
    if len(places):
        with np.errstate(invalid="ignore"):
            both_nan = np.isnan(actual[tuple(places.T)]) & np.isnan(expected[tuple(places.T)])
        places = places[~both_nan]
    if len(places):
        place = tuple(places[0].tolist())
        context = context(place[0]) if callable(context) else context
        raise AssertionError(
            f"{len(places)} differ; at {place}, {actual[place]} is not {expected[place]}; {context}"
        )
