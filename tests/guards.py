"""Arrays in awkward layouts between guard bytes, and exact comparison."""

import math

import numpy as np
import torch

POISON = 0x7F  # As a float, huge or NaN: reading it changes a result.
MARGIN = 256


def poisoned(shape, dtype):
    dtype = np.dtype(dtype)
    return np.full(math.prod(shape) * dtype.itemsize, POISON, np.uint8).view(dtype).reshape(shape)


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
        raw = getattr(torch, f"int{8 * array.itemsize}")  # So that every bit pattern survives.
        guarded.view.view(raw).copy_(device.put(array).view(raw))
        return guarded

    @classmethod
    def strided(cls, device, array, shift=1, pad=3):
        """As `holding`, but in a 1-D array the padding follows each element."""
        if array.ndim > 1:
            return cls.holding(device, array, shift, pad)
        guarded = cls.holding(device, array[:, None], shift, pad)
        guarded.view = guarded.view[:, 0]
        return guarded

    def check(self):
        # One wait for the GPU, which is slow when processes share it.
        outside = torch.cat([guard.flatten() for guard in self.guards])
        assert (outside == POISON).all(), "wrote outside the array"
        return self.view

    def read(self):
        return self.device.get(self.check())

    def is_untouched(self):
        return bool((self.bytes == POISON).all())


def scattered(device, arguments):
    """A call's keyword arguments on the device, with each array strided and misaligned."""
    return {
        name: Guarded.strided(device, value).view if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }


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


def assert_same_bits(actual, expected):
    assert_same(actual, expected)
    assert actual.tobytes() == expected.tobytes(), "a NaN has other bits"
