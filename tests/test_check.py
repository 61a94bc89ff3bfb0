import ngramops
import numpy as np
import pytest
import torch
from devices import needs_gpu
from ngramops import __main__ as program
from ngramops import _check
from ngramops._check_calls import CALLS

TORCH = program.Device("torch", torch.tensor, lambda x: torch.from_dlpack(x).numpy(), lambda: None)
NOT_OPS = "backends check_values get_num_threads plan_top_p raise_pending_errors set_num_threads"


@pytest.fixture
def run_with(monkeypatch, capsys):
    def run(gpu):
        monkeypatch.setattr(ngramops, "backends", lambda: ngramops.Backends("baseline", True, 1))
        monkeypatch.setattr(program, "find_gpu", lambda: gpu)
        monkeypatch.setattr(_check, "SHAPES", [(5, 1025)])
        return program.main(["check"]), capsys.readouterr().out

    return run


def test_it_calls_every_op():
    functions = {name for name in ngramops.__all__ if name.islower()}
    assert functions - set(CALLS) == set(NOT_OPS.split())


def test_a_device_that_agrees_passes(run_with):
    status, report = run_with(TORCH)
    assert status == 0
    assert report.endswith(f"{len(CALLS)} of {len(CALLS)} ops gave the results of the CPU.\n")


def test_every_op_notices_other_inputs(run_with):
    status, report = run_with(TORCH._replace(put=lambda x: torch.tensor(np.roll(x, 1))))
    assert status == 1
    assert [name for name in CALLS if f"FAILED {name}: result" not in report] == []


def test_an_error_is_reported_and_the_rest_still_runs(run_with, monkeypatch):
    def fails_on_torch(inputs):
        if isinstance(inputs.tokens, torch.Tensor):
            raise RuntimeError("no kernel image")

    monkeypatch.setitem(CALLS, "sample", fails_on_torch)
    status, report = run_with(TORCH)
    assert status == 1
    assert "FAILED sample: RuntimeError: no kernel image" in report
    assert f"{len(CALLS) - 1} of {len(CALLS)} ops" in report


def test_no_gpu_is_no_pass(run_with):
    status, report = run_with(None)
    assert status == 2
    assert "Nothing was checked" in report


@pytest.mark.cuda
@pytest.mark.heavy
@needs_gpu
def test_this_gpu_passes():
    assert program.main(["check"]) == 0
