"""One test body serves every device: it builds NumPy inputs, and moves them with a `Device`."""

import contextlib

import ml_dtypes
import ngramops
import numpy as np
import pytest
import torch

HAS_GPU = ngramops.backends().gpus > 0 and torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


class Device:
    """Copies between NumPy and torch, bit for bit, bfloat16 and float8 included."""

    def __init__(self, name):
        self.name = name

    def put(self, value):
        """A contiguous copy of a NumPy array. Anything else passes through."""
        if not isinstance(value, np.ndarray):
            return value
        raw = torch.from_numpy(np.array(value, order="C").view(f"i{value.itemsize}"))
        return raw.to(self.name).view(getattr(torch, value.dtype.name))

    def get(self, value):
        """A tensor, or a tuple of them, as NumPy copies."""
        if isinstance(value, tuple):
            return tuple(map(self.get, value))
        raw = value.view(getattr(torch, f"int{8 * value.element_size()}"))
        return raw.cpu().numpy().copy().view(str(value.dtype).removeprefix("torch."))

    def run(self, op, *args, **kwargs):
        """Calls an op on copies of its NumPy arguments, and returns its result as NumPy."""
        return self.get(op(*map(self.put, args), **{k: self.put(v) for k, v in kwargs.items()}))


CPU, CUDA = Device("cpu"), Device("cuda")


@contextlib.contextmanager
def capture():
    """As `torch.cuda.graph`, which would also collect garbage, for most of a second."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            yield graph
        finally:
            graph.capture_end()
