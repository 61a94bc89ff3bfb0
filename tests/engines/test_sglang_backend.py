"""The sampling backend beside SGLang's own, on its batch classes."""

import importlib.util
from types import SimpleNamespace

import ngramops.sglang
import numpy as np
import pytest
import torch
from engines.absent import stand_in_for

if importlib.util.find_spec("sglang") is None:
    pytest.skip("needs SGLang: run scripts/test engines", allow_module_level=True)
else:
    stand_in_for("torchvision", "compressed_tensors")

from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.sampler import create_sampler
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo, SamplingFacts
from sglang.srt.sampling.sampling_params import TOP_K_ALL

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOGITS = torch.tensor([0.3, 0.25, 0.2, 0.12, 0.08, 0.05], device=DEVICE).log()


def run(
    backend, batch, temperature=1.0, top_k=TOP_K_ALL, top_p=1.0, min_p=0.0, logprobs=False, **more
):
    def each(value):
        return torch.full(
            (batch,), value, device=DEVICE, dtype=torch.int32 if type(value) is int else None
        )

    facts = SamplingFacts.from_top_ks(top_k, top_k, need_top_p=top_p < 1, need_min_p=min_p > 0)
    rows = each(temperature)[:, None], each(top_p), each(top_k), each(min_p)
    info = SamplingBatchInfo(len(LOGITS), DEVICE, *rows, facts=facts, **more)
    output = LogitsProcessorOutput(next_token_logits=LOGITS.repeat(batch, 1))
    ngramops.sglang.register()
    with (
        get_context().override_server_args(sampling_backend=backend),
        get_parallel().override(
            tp_group=SimpleNamespace(device_group=None, world_size=1, rank_in_group=0)
        ),
    ):
        sampler = create_sampler()
        assert ("Ngramops" in type(sampler).__name__) == (backend == "ngramops")
        positions = torch.full((batch,), 9, device=DEVICE)
        tokens = sampler(output, info, logprobs, [2] * batch, [None] * batch, positions)
    return tokens.cpu().numpy(), output


@pytest.mark.parametrize("logprobs", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        dict(temperature=0.5),
        dict(top_k=1),
        dict(top_p=0.6),
        dict(top_k=3, top_p=0.6),
        dict(top_k=5, top_p=0.9, min_p=0.5, temperature=1.5),
    ],
)
def test_the_frequencies_are_the_stock_ones(settings, logprobs):
    torch.manual_seed(0)
    batch = 4000 if logprobs else 40_000
    (theirs, _), (ours, output) = (
        run(backend, batch, logprobs=logprobs, **settings) for backend in ("pytorch", "ngramops")
    )
    shares = [np.bincount(tokens, minlength=6) / batch for tokens in (ours, theirs)]
    assert np.array_equal(shares[0] > 0, shares[1] > 0)
    np.testing.assert_allclose(*shares, atol=3 / batch**0.5)
    if logprobs:
        wanted = (LOGITS / settings.get("temperature", 1)).log_softmax(0)[ours]
        torch.testing.assert_close(output.next_token_logprobs, wanted)


def test_a_seeded_request_does_not_depend_on_its_row():
    seeds = torch.arange(50, device=DEVICE)
    first, _ = run("ngramops", 50, top_p=0.9, sampling_seeds=seeds)
    second, _ = run("ngramops", 50, top_p=0.9, sampling_seeds=seeds.flip(0))
    assert len(set(first)) > 1
    assert first.tolist() == second[::-1].tolist()


def test_a_request_for_its_sampling_mask_goes_to_the_stock_code():
    rows = torch.tensor([1], device=DEVICE)
    _, output = run("ngramops", 2, top_k=3, sampling_mask_batch_indices=rows)
    assert output.sampling_mask_output.lengths.tolist() == [3]
