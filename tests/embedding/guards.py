"""Arrays in awkward layouts between guard bytes, and bit-for-bit comparison."""

import math

import numpy as np

POISON = 0x5A


def poisoned(shape, dtype):
    dtype = np.dtype(dtype)
    return np.full(math.prod(shape) * dtype.itemsize, POISON, np.uint8).view(dtype).reshape(shape)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))
        raise AssertionError("equal values with different bits")


class Guarded:
    """`view` is a device's copy of `array`, `shift` elements off alignment.

    `gap` guard elements follow each row, or each element of a 1-D array.
    """

    MARGIN = 256

    def __init__(self, device, array, shift=1, gap=3):
        self._device, self._shape = device, array.shape
        self._begin = self.MARGIN + shift
        self._padded = (*array.shape[:-1], array.shape[-1] + gap)
        if array.ndim == 1:
            self._padded = (len(array), 1 + gap)
        host = poisoned([self._begin + math.prod(self._padded) + self.MARGIN], array.dtype)
        self._inside(host)[...] = array
        self._buffer = device.put(host)
        self.view = self._inside(self._buffer)

    def _inside(self, buffer):
        rows = buffer[self._begin : -self.MARGIN].reshape(self._padded)
        return rows[:, 0] if len(self._shape) == 1 else rows[..., : self._shape[-1]]

    def read(self):
        """The contents, after checking that no guard changed."""
        host = self._device.get(self._buffer)
        contents = self._inside(host).copy()
        self._inside(host)[...] = poisoned([1], host.dtype)
        assert (host.view(np.uint8) == POISON).all(), "a write outside the array"
        return contents


def scattered(device, arguments):
    """A call's keyword arguments on the device, with each array strided and misaligned."""
    return {
        name: Guarded(device, value).view if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
