from pathlib import Path

import ngramops
import numpy as np
import pytest
from devices import CPU, CUDA, needs_gpu


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker is left to run it alone."""
    items.sort(key=lambda item: item.path.name != "test_packaging.py")


@pytest.fixture(
    params=[
        pytest.param(CPU, id="cpu"),
        pytest.param(CUDA, id="cuda", marks=[pytest.mark.cuda, needs_gpu]),
    ]
)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def no_fault_is_left_pending(request):
    """So that a kernel's report fails the test that caused it."""
    yield
    if request.node.get_closest_marker("cuda"):
        ngramops.raise_pending_errors()


@pytest.fixture
def unchecked():
    """For values that the checks refuse, which must still give defined results without them."""
    with ngramops.check_values(False):
        yield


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
