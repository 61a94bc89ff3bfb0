"""Digests of many calls' results. As a script, it prints them for its SIMD level."""

import hashlib
import json

import ngramops
import numpy as np
from across_ops.calls import NAMES, Bare, Call


def put(array):
    """NumPy before 2.5 exports no small float, so `cast` makes them. It cannot make e8m0."""
    if array.dtype.name.startswith(("bfloat", "float8")):
        wide = Bare(array.astype(np.float32))
        return ngramops.cast(wide, "bfloat16" if "e8m0" in array.dtype.name else array.dtype.name)
    return Bare(array.copy())


def get(array):
    small = getattr(array, "dtype", "").startswith(("bfloat", "float8"))
    return np.from_dlpack(ngramops.cast(array, "float32") if small else array)


def digests(count, **sizes):
    found = {}
    with ngramops.check_values(False), np.errstate(all="ignore"):
        for seed in range(count):
            call = Call(NAMES[seed % len(NAMES)], seed, wild=True, **sizes)
            if call.title == "quantize" or not call.loose:
                data = b"".join(result.tobytes() for result in call.run(put, get))
                found[f"{call.name} {seed} {sizes}"] = hashlib.sha1(data).hexdigest()
    return found


if __name__ == "__main__":
    found = digests(2000) | digests(400, vocab=4099) | digests(80, batch=2, vocab=50257)
    print(json.dumps([ngramops.backends().simd, found]))
