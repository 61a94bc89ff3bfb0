"""Rows that start more than 2^31 elements into their array."""

import ngramops
import numpy as np
import pytest
import torch
from devices import CUDA, needs_gpu

pytestmark = pytest.mark.heavy


def check_spike_at_column_r_of_row_r(x):
    """Column `r + 1` holds a runner-up, so that each row has something to sort."""
    rows = torch.arange(len(x), device=x.device)
    x.zero_()
    x[rows, rows], x[rows, rows + 1] = 0.75, 0.25
    expected = np.arange(len(x))[:, None] + [0, 1]
    for op, arguments, rank in [
        (ngramops.argmax, {}, 0),
        (ngramops.sample, {"temperature": 0.01, "top_p": 0.9}, 0),
        (ngramops.sample_top_p, {"top_p": 0.9, "uniform": 1.0}, 1),
        (ngramops.sample_top_p, {"top_p": 0.9, "uniform": 1.0, "method": "sort"}, 1),
    ]:
        assert op(x, **arguments).tolist() == expected[:, rank].tolist(), (op.__name__, arguments)
    assert ngramops.topk(x, 2).indices.tolist() == expected.tolist()

    ngramops.filter_logits(x, top_k=1, out=x)
    assert (x[rows, rows] == 0.75).all()
    assert (x[rows, rows + 1] == -np.inf).all()


def test_a_row_stride_of_2_to_the_30(device):
    buffer = torch.empty(2**31 + 1000, dtype=torch.float16, device=device.name)
    check_spike_at_column_r_of_row_r(buffer.as_strided((3, 1000), (2**30, 1)))


@pytest.mark.cuda
@needs_gpu
def test_more_than_2_to_the_31_scores():
    shape = 15408, 151936
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < ngramops.plan_top_p(*shape).total_bytes + 8 * 2**30:
        pytest.skip("needs 43 GiB of GPU memory")
    check_spike_at_column_r_of_row_r(torch.empty(shape, dtype=torch.bfloat16, device=CUDA.name))
    torch.cuda.empty_cache()
