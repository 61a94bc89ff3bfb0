"""The tensor ops in NumPy, with ml_dtypes for the rounding of small floats."""

import ml_dtypes
import numpy as np
from reference.sampling import ranked

SATURATING = ("float16", "float8_e4m3fn", "float8_e5m2")


def _to_integer(x, dtype):
    limits = np.iinfo(dtype)
    if x.dtype.kind == "i":
        return x.astype(np.int64).clip(limits.min, limits.max).astype(dtype)
    wide = x.astype(np.float64)
    whole = np.rint(wide) if dtype == np.int8 else np.trunc(wide)
    above, below = whole >= float(limits.max), whole <= float(limits.min)
    result = np.where(above | below | np.isnan(whole), 0, whole).astype(dtype)
    result[above], result[below] = limits.max, limits.min
    return result


def _rounded_integers(x, digits):
    """Nearest even with that many binary digits, so that no later step rounds a second time."""

    def rounded(value):
        unit = 2 ** max(abs(value).bit_length() - digits, 0)
        steps, rest = divmod(value, unit)
        return float((steps + (2 * rest + steps % 2 > unit)) * unit)

    return np.array([rounded(value) for value in x.ravel().tolist()], np.float32).reshape(x.shape)


@np.errstate(all="ignore")
def cast(x, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "i":
        return _to_integer(x, dtype)
    info = ml_dtypes.finfo(dtype)
    wide = _rounded_integers(x, info.nmant + 1) if x.dtype.kind == "i" else x.astype(np.float32)
    if dtype.name in SATURATING:
        stays = np.isinf(wide) & (dtype.name != "float8_e4m3fn")
        wide = np.where(stays, wide, wide.clip(-float(info.max), float(info.max)))
    return wide.astype(dtype)


@np.errstate(all="ignore")
def add(a, b):
    if a.dtype.kind == "i":
        return a + b
    return (a.astype(np.float32) + b.astype(np.float32)).astype(a.dtype)


def _fused(x, scale, bias):
    """In float32. The float64 sum is rounded to odd, which makes the second rounding harmless."""
    product, bias = x.astype(np.float64) * scale.astype(np.float64), bias.astype(np.float64)
    total = product + bias
    added = total - product
    lost = (product - (total - added)) + (bias - added)
    nudge = np.isfinite(total) & (lost != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, lost * np.inf), total).astype(np.float32)


@np.errstate(all="ignore")
def mul_add(x, scale, bias):
    scale, bias = (np.tile(a.ravel(), x.size // a.size).reshape(x.shape) for a in (scale, bias))
    return x * scale + bias if x.dtype.kind == "i" else cast(_fused(x, scale, bias), x.dtype)


@np.errstate(all="ignore")
def quantize(x, scale, gelu=False):
    wide = x.astype(np.float64)
    if gelu:
        wide = wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)))
    return cast(wide.astype(np.float32) * (np.float32(1) / np.float32(scale)), np.int8)


def argmax(x):
    wide = x.astype(np.float32)
    return np.where(wide.max(-1) > -np.inf, wide.argmax(-1), -1).astype(np.int32)


class TopK:
    """Ranks the rows once, for any number of `k`."""

    def __init__(self, x, order="value"):
        self.x, self.order = x, order
        self.ranks = ranked(x) if order == "value" else x.shape[-1] - 1 - ranked(x[..., ::-1])

    def first(self, k):
        indices = self.ranks[..., :k]
        if self.order == "position":
            indices = np.sort(indices)[..., ::-1]
        return np.take_along_axis(self.x, indices, -1), indices.astype(np.int32)
