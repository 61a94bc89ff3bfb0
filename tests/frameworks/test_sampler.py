"""Sampler with each framework."""

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import Bare
from devices import needs_gpu
from ngramops import Sampler, SamplingParams
from torch._inductor.utils import run_and_get_code

LOGITS = np.float32([[0, 1, 3, 2]])
PARAMS = SamplingParams(temperature=0, presence_penalty=9, logprobs=1)


def three_tokens(like, logits):
    sampler = Sampler(1, 4, 8, like=like)
    sampler.add(0, [1], PARAMS)
    return [sampler.step(logits).tokens for _ in range(3)]


def test_torch_compile_sees_later_requests_and_the_steps_writes(device):
    logits = device.put(LOGITS)
    sampler = Sampler(1, 4, 8, like=logits)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def decode(logits):
        before = sampler.lengths + 0
        step = sampler.step(logits * 2)
        sampler.append(step.top_tokens[:, 0] - 2)
        return step.tokens, sampler.lengths - before

    assert [each.item() for each in decode(logits)] == [-1, 0]
    sampler.add(0, [1], PARAMS)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert [[each.item() for each in decode(logits)] for _ in range(2)] == [[2, 2], [3, 2]]
    assert sampler.tokens[0].tolist() == [1, 2, 0, 3, 0, -1, -1, -1]


def test_torch_compile_with_inductor_leaves_the_memory_in_place(device):
    logits = device.put(LOGITS)
    sampler = Sampler(1, 4, 8, like=logits)
    sampler.add(0, [1], PARAMS)
    decode = torch.compile(lambda x: sampler.step(x), fullgraph=True)
    first, (code,) = run_and_get_code(decode, logits)
    assert [first.tokens.item(), decode(logits).tokens.item()] == [2, 3]
    assert "ngramops.run" in code
    assert "fused" not in code  # A copy would be a kernel of inductor's own.


def test_torch_compile_proposes_and_verifies(device):
    logits = device.put(np.tile(LOGITS, (1, 3, 1)))
    sampler = Sampler(1, 4, 8, like=logits)
    sampler.add(0, [2, 3, 1, 2], PARAMS, output=[0])

    @torch.compile(fullgraph=True, backend="aot_eager")
    def decode(logits):
        tree = ngramops.propose_tree(sampler.tokens, count=2)
        return sampler.verify(logits, tree.drafts, parents=tree.parents).tokens

    assert decode(logits).tolist() == [[2, 3, -1]]
    assert sampler.lengths.tolist() == [7]


def test_it_works_in_and_out_of_inference_mode():
    with torch.inference_mode():
        sampler = Sampler(1, 4, 8, like=torch.zeros(1))
    sampler.add(0, [], PARAMS)
    assert sampler.step(torch.tensor(LOGITS)).tokens.item() == 2


def test_numpy_and_an_unknown_framework():
    for like in (LOGITS, Bare(LOGITS)):
        assert [np.from_dlpack(each).item() for each in three_tokens(like, LOGITS)] == [2, 3, 1]


def test_jax_is_told_what_to_use_instead():
    jax = pytest.importorskip("jax")
    logits = jax.device_put(LOGITS, jax.devices("cpu")[0])
    with pytest.raises(ValueError, match=r"Sampler: .*JAX.*apply_bitmask.*sample and score_tokens"):
        ngramops.Sampler(1, 4, 8, like=logits)
    assert np.concatenate(three_tokens(LOGITS, logits)).tolist() == [2, 3, 1]


@pytest.mark.cuda
@needs_gpu
def test_cupy_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        logits = cupy.array(LOGITS)
        assert [each.item() for each in three_tokens(logits, logits)] == [2, 3, 1]
