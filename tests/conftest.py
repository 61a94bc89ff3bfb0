from pathlib import Path

import numpy as np
import pytest
from devices import CPU, CUDA, needs_gpu


@pytest.fixture(
    params=[
        pytest.param(CPU, id="cpu"),
        pytest.param(CUDA, id="cuda", marks=[pytest.mark.cuda, needs_gpu]),
    ]
)
def device(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture(scope="session")
def golden():
    """`golden("mask")` is that case of data/kernels.npz, as a dict."""
    arrays = dict(np.load(Path(__file__).parent / "data" / "kernels.npz"))
    return lambda case: {
        key.partition(".")[2]: array.copy()
        for key, array in arrays.items()
        if key.startswith(f"{case}.")
    }
