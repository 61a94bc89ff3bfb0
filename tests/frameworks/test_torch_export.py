"""Graphs that outlive the code that was traced: torch.export, make_fx and torch.jit.trace."""

import gc
import subprocess
import sys

import ngramops
import numpy as np
import pytest
import torch
from frameworks.modules import Ban, Ids
from torch.fx.experimental.proxy_tensor import make_fx

TRACERS = {
    "export": lambda module, x: torch.export.export(module, (x,), strict=False).module(),
    "strict export": lambda module, x: torch.export.export(module, (x,), strict=True).module(),
    "make_fx": lambda module, x: make_fx(module)(x),
    "make_fx before dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_carries_its_trie_and_its_hash(device, tracer):
    logits, tokens = device.put(np.zeros((1, 3), np.float32)), device.put(np.array([[9]]))
    ban, ids = TRACERS[tracer](Ban(1), logits), TRACERS[tracer](Ids(5), tokens)
    torch.compiler.reset()
    gc.collect()
    assert ban(logits + 2).tolist() == [[2, -np.inf, 2]]
    assert ids(tokens + 3).tolist() == [[[2]]]


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_the_op(mode):
    graph = make_fx(lambda x: ngramops.argmax(x), tracing_mode=mode)(torch.zeros(2, 3))
    assert graph(torch.eye(3)[1:]).tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_jit_trace_is_refused():
    with pytest.raises(RuntimeError, match=r"argmax: torch\.jit\.trace cannot record"):
        torch.jit.trace(lambda x: ngramops.argmax(x), torch.zeros(2, 3))


@pytest.mark.heavy
def test_a_saved_program_keeps_its_bans_in_another_process(tmp_path):
    torch.export.save(torch.export.export(Ban(1), (torch.zeros(1, 3),)), tmp_path / "ban.pt2")
    code = (
        "import sys, torch, ngramops.torch;"
        "others = [ngramops.TokenTrie([[2]]) for _ in range(10_000)];"
        "print(torch.export.load(sys.argv[1]).module()(torch.zeros(1, 3)).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "ban.pt2"], text=True)
    assert printed.strip() == "[[0.0, -inf, 0.0]]"
