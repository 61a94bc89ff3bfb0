import re
import subprocess
import sys

import ngramops
import numpy as np
import pytest
from devices import needs_gpu
from ngramops import __main__ as demo

WITH_ONLY_NUMPY = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "cupy", "jax", "transformers", "ml_dtypes"]))
runpy.run_module("ngramops", run_name="__main__")
"""


def token_rows(text):
    return [list(map(int, row.split())) for row in re.findall(r"->(.*)", text)]


def test_it_runs_with_only_numpy_and_the_ban_takes_effect(tmp_path):
    command = [sys.executable, "-c", WITH_ONLY_NUMPY]
    text = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    free, other_free, masked, other_masked = token_rows(text)
    assert f"CPU: {ngramops.backends().simd}" in text
    assert f"the phrase {free[2:4]} banned" in text
    assert len(free) == len(set(free)) == demo.STEPS
    assert masked[:3] == free[:3]
    assert masked[3] != free[3]
    assert other_masked == other_free
    assert len(re.findall(r"ngram_embedding \d+ us, Sampler.step \d+ us", text)) == 2


@pytest.mark.parametrize(
    ("gpu", "status", "last_line"),
    [
        (demo.CPU, 0, "The GPU drew the same tokens as the CPU."),
        (demo.CPU._replace(put=np.abs), 1, "ERROR: the tokens differ."),
        (None, 0, "Install torch or CuPy with CUDA to run this on the GPU too."),
    ],
)
def test_it_compares_a_second_device_with_the_cpu(monkeypatch, capsys, gpu, status, last_line):
    monkeypatch.setattr(ngramops, "backends", lambda: ngramops.Backends("baseline", True, 1))
    monkeypatch.setattr(demo, "find_gpu", lambda: gpu)
    assert demo.main() == status
    assert capsys.readouterr().out.splitlines()[-1] == last_line


@pytest.mark.cuda
@needs_gpu
def test_the_gpu_draws_the_same_tokens(capsys):
    assert demo.main() == 0
    rows = token_rows(capsys.readouterr().out)
    assert rows[4:] == rows[2:4]
