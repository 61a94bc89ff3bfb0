"""`NgramEmbedding`, against `torch.nn.functional.embedding`."""

import copy
import datetime
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import ngramops
import numpy as np
import pytest
import torch
from devices import needs_gpu
from ngramops.torch import NgramEmbedding

HASH = ngramops.NgramHash.longcat(50, 10, 4, 1, eos_token=2)
"""39 rows, which two ranks cannot share evenly."""


def sample_inputs(device):
    """Small integers, so that sums are exact in any order."""
    generator = torch.Generator().manual_seed(1)
    weight = torch.randint(-9, 9, (HASH.num_rows, 5), generator=generator).float()
    tokens = torch.randint(0, 50, (3, 8), generator=generator)
    pull = torch.randint(-9, 9, (3, 8, 15), generator=generator).float()
    return [each.to(device) for each in (weight, tokens, torch.tensor([8, 0, 5]), pull)]


def assert_as_unfused(module, device, wrap=lambda module: module):
    function = wrap(module)
    weight, tokens, counts, pull = sample_inputs(device)
    ids = ngramops.ngram_ids(HASH, tokens, counts)
    rows = torch.nn.functional.embedding(ids.clamp(min=0), weight.requires_grad_())
    expected = (rows * (ids >= 0)[..., None]).flatten(-2)
    expected.backward(pull)
    with torch.no_grad():
        assert torch.equal(function(tokens, counts), expected)
    got = function(tokens, counts)
    assert torch.equal(got, expected)
    got.backward(pull)
    assert module.weight.grad.is_sparse == module.sparse
    own = weight.grad[module.first_row :][: len(module.weight)]
    assert torch.equal(module.weight.grad.to_dense().to(device), own)


def trainable(device, **options):
    return NgramEmbedding.from_pretrained(HASH, sample_inputs(device)[0], freeze=False, **options)


@pytest.mark.parametrize("sparse", [False, True])
def test_results_and_gradients(device, sparse):
    assert_as_unfused(trainable(device.name, sparse=sparse), device.name)


def test_it_compiles_for_inference_and_training(device):
    wrap = torch.compile(fullgraph=True, backend="aot_eager")
    assert_as_unfused(trainable(device.name), device.name, wrap)


@pytest.mark.parametrize("grad", [False, True])
def test_decoding_from_a_table_continues_a_prefill(device, grad):
    module, tokens = trainable(device.name), sample_inputs(device.name)[1]
    table = torch.full_like(tokens, -1)
    with torch.set_grad_enabled(grad):
        steps = [module(tokens[:, i : i + 2], table=table, positions=i, store=True) for i in (0, 2)]
    assert torch.equal(torch.cat(steps, 1), module(tokens[:, :4]))


def test_it_is_an_ordinary_module():
    torch.manual_seed(0)
    module, tokens = NgramEmbedding(HASH, 64, dtype=torch.bfloat16), torch.tensor([[4, 5]])
    assert module.weight.shape == (39, 64)
    assert 0.9 < module.weight.float().std() < 1.1
    loaded = NgramEmbedding(HASH, 64).bfloat16()
    loaded.load_state_dict(module.state_dict())
    assert torch.equal(loaded(tokens), module(tokens))
    assert torch.equal(copy.deepcopy(module)(tokens), module(tokens))


def test_a_pretrained_table_is_shared_frozen_and_checked():
    weight = torch.ones(40, 2)
    module = NgramEmbedding.from_pretrained(HASH, weight)
    assert module.weight.data_ptr() == weight.data_ptr()
    assert not module(torch.tensor([[1]])).requires_grad
    with pytest.raises(ValueError, match=r"NgramEmbedding: weight .*39 rows.*\[38, 2\]"):
        NgramEmbedding.from_pretrained(HASH, weight[2:])
    with pytest.raises(TypeError, match="NgramEmbedding: hash"):
        NgramEmbedding(39, 2)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("writable", [True, False])
def test_a_pretrained_table_may_be_numpy_s(dtype, writable):
    weight, tokens = np.arange(78).reshape(39, 2).astype(dtype), np.array([[4, 5]])
    weight.flags.writeable = writable
    rows = NgramEmbedding.from_pretrained(HASH, weight)(torch.tensor(tokens))
    assert rows.tolist() == weight[ngramops.ngram_ids(HASH, tokens)].reshape(1, 2, -1).tolist()


def test_a_checkpoint_from_another_hash_is_refused():
    other = ngramops.NgramHash.longcat(50, 10, 4, 1, eos_token=3)
    saved, model = (torch.nn.Sequential(NgramEmbedding(each, 2)) for each in (other, HASH))
    before = model[0].weight.clone()
    for strict in True, False:
        with pytest.raises(RuntimeError, match=r"0\.weight was saved with another hash"):
            model.load_state_dict(saved.state_dict(), strict=strict)
    assert torch.equal(model[0].weight, before)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_checkpoint_loads(version):
    module = NgramEmbedding(HASH, 2)
    module.load_state_dict(torch.load(Path(__file__).parents[1] / f"data/embedding_v{version}.pt"))
    assert module.weight.flatten().tolist() == list(range(78))


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("sparse", [False, True])
def test_a_pinned_table_stays_on_the_host(sparse):
    module = trainable("cpu", pinned=True, sparse=sparse).cuda()
    assert_as_unfused(module, "cuda")
    fresh = NgramEmbedding(HASH, 4, pinned=True).to("cuda", torch.float16)
    assert module.weight.is_pinned() and fresh.weight.is_pinned()
    tokens = torch.tensor([[1, 7]])
    assert torch.equal(fresh(tokens.cuda()).cpu(), fresh(tokens))
    assert fresh.weight.dtype == torch.float16


def run_rank(rank, meeting):
    options = dict(rank=rank, world_size=2, timeout=datetime.timedelta(seconds=100))
    torch.distributed.init_process_group("gloo", init_method=meeting, **options)
    for sparse in (False, True):
        module = trainable("cpu", group=torch.distributed.group.WORLD, sparse=sparse)
        assert (module.first_row, len(module.weight)) == ((0, 19), (19, 20))[rank]
        assert_as_unfused(module, "cpu")
    torch.distributed.destroy_process_group()


@pytest.mark.heavy
def test_two_ranks_give_the_unsharded_result(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", "frameworks.test_ngram_embedding", (tmp_path / "f").as_uri()]
    ranks = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]


if __name__ == "__main__":
    run_rank(int(sys.argv[2]), sys.argv[1])
