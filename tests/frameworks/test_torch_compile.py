"""Every op under torch.compile, with no graph break."""

import re
import sys
import threading

import ngramops as ng
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Bare, Call, assert_same
from across_ops.draw import trie
from devices import CUDA, needs_gpu
from frameworks.modules import Ban
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code

TRACEABLE = [name for name in NAMES if "paddle" not in name]
"""`ngram_mask` reads its stop list on the host."""


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_as_eager(function, call, device):
    arrays = call.put(device.put)
    assert_same([device.get(each) for each in call.effects(arrays, function(arrays))], call.run())


@pytest.mark.heavy
@pytest.mark.parametrize("name", TRACEABLE)
def test_every_op_compiles_once_for_all_shapes(device, name):
    call, counter = Call(name), CompileCounterWithBackend("aot_eager")
    function = compiled(lambda arrays: call(arrays), counter)
    for count, batch in enumerate((3, 7, 11), 1):
        call = Call(name, batch=batch)
        assert_as_eager(function, call, device)
        assert counter.frame_count == min(count, 2)


def test_numbers_that_vary_do_not_recompile(device, rng):
    def draw(logits, temperature, seed, offset):
        return ng.sample_with_log_probs(logits, temperature=temperature, seed=seed, offset=offset)

    counter = CompileCounterWithBackend("aot_eager")
    function, logits = compiled(draw, counter), device.put(rng.normal(size=(9, 99)).astype("f4"))
    for step in range(2, 14):
        numbers = (0.3 + step / 7, 2**64 - step, step * 2**31)
        assert_same(device.get(function(logits, *numbers)), device.get(draw(logits, *numbers)))
        if step == 3:
            settled = counter.frame_count
    assert counter.frame_count == settled


def test_another_thread_may_import_while_it_compiles():
    done, x = threading.Event(), torch.eye(2)

    def import_modules():
        while not done.wait(1e-4):
            if sys.modules.pop("passing_module", None) is None:
                sys.modules["passing_module"] = re

    compiled(lambda x: ng.argmax(x), "eager")(x)  # torch's own imports come first.
    thread, interval = threading.Thread(target=import_modules), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    thread.start()
    try:
        for _ in range(4):
            torch.compiler.reset()
            tokens = compiled(lambda x: ng.sample(x, temperature=0), "eager")(x)
    finally:
        done.set(), thread.join(), sys.setswitchinterval(interval)
    assert tokens.tolist() == [0, 1]


def test_eager_calls_on_new_array_types_do_not_recompile():
    counter, x = CompileCounterWithBackend("eager"), torch.eye(2)
    function = compiled(lambda x: ng.cast(ng.add(x, x), torch.int8), counter)
    for _ in range(2):
        assert function(x).tolist() == [[2, 0], [0, 2]]
        ng.argmax(x.numpy().view(type("Subclass", (np.ndarray,), {})))
    assert counter.frame_count == 1


def test_other_frameworks_arrays_break_the_graph_and_run():
    x = np.eye(3, dtype=np.float32)
    for array in (x, Bare(x)):
        best = torch.compile(lambda x: ng.argmax(x), backend="eager")(array)
        assert np.from_dlpack(best).tolist() == [0, 1, 2]


def test_each_prepared_object_is_its_own(device):
    function = compiled(ng.ban_phrases)
    logits, history = device.put(np.zeros((1, 12), "f4")), device.put(np.array([[3]]))
    for token in range(12):
        banned = function(logits, ng.TokenTrie([[3, token]]), history)
        assert banned.isinf().nonzero().tolist() == [[0, token]]


def test_in_place_on_a_view_leaves_the_rest(device):
    def ban(logits, history):
        last = logits[:, -1, :6]
        ng.ban_repeats(last, history, n=1, out=last)

    logits = device.put(np.zeros((2, 3, 8), "f4"))
    compiled(ban)(logits, device.put(np.array([[1, 7], [5, 5]])))
    assert logits.isinf().nonzero().tolist() == [[0, 2, 1], [1, 2, 5]]


PHRASES = trie(1)


def decode_step(logits, state, temperature):
    past = dict(history=state.tokens, ends=state.lengths, out=logits)
    ng.ban_phrases(logits, PHRASES, **past)
    ng.apply_penalties(logits, repetition=1.5, **past)
    drawn = ng.sample_with_log_probs(logits, temperature=temperature, seed=3, offset=state.lengths)
    ng.record_tokens(state, drawn.tokens, drawn.log_probs)
    return drawn


def assert_decodes_as_eager(step, device, rng, temperatures):
    like = device.put(np.zeros(1))
    states = [ng.DecodeState.create(4, 9, like=like.float()) for _ in range(2)]
    ours = device.put(np.zeros((4, 1237), "f4"))
    for temperature in temperatures:
        logits = device.put(rng.normal(size=(4, 1237)).astype("f4"))
        got = step(ours.copy_(logits), states[0], temperature)
        expected = decode_step(logits, states[1], temperature)
        assert_same(device.get((*got, ours)), device.get((*expected, logits)))
    assert_same(*(device.get(tuple(vars(state).values())) for state in states))
    assert states[0].lengths.tolist() == [len(temperatures)] * 4


def test_a_decode_step_with_dynamic_shapes_and_numbers(device, rng):
    assert_decodes_as_eager(compiled(decode_step, dynamic=True), device, rng, (0.5, 0.7, 1.1))


@pytest.mark.heavy
def test_inductor_copies_neither_the_logits_nor_the_state(device, rng):
    step = compiled(decode_step, "inductor")
    _, (code,) = run_and_get_code(assert_decodes_as_eager, step, device, rng, (0.7,) * 3)
    assert len(re.findall(r"^ +torch\.ops\.ngramops\.run", code, re.MULTILINE)) == 4
    assert re.findall(r"= empty_strided_\w+\(\((.*?)\)", code) == ["4, "] * 3
    assert not re.findall(r"^[^#\n]*(?:\.copy_\(|clone|_fused_)", code, re.MULTILINE)


@pytest.mark.cuda
@needs_gpu
def test_compiled_code_follows_the_current_stream():
    call, later = Call("sample"), Call("sample", values=1)
    function, arrays, sources = compiled(call), call.put(CUDA.put), later.put(CUDA.put)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        function(arrays)
        torch.cuda._sleep(50_000_000)
        for key, array in arrays.items():
            array.copy_(sources[key])
        assert_same(CUDA.get(function(arrays)), later.run())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ng.argmax(x, stream=0), "argmax: .*omit stream"),
        (lambda x: ng.add(x, [1.0]), "add: .*got list"),
        (lambda x: ng.argmax(x * WEIGHT), "argmax: .*requires grad"),
    ],
)
def test_what_cannot_be_compiled_is_refused(function, message):
    with pytest.raises(Exception, match=message):
        compiled(function)(torch.ones(2, 3))


WEIGHT = torch.ones(3, requires_grad=True)


def test_the_kernel_s_errors_keep_their_types():
    logits, history = torch.ones(2, 3), torch.ones(2, 3, dtype=torch.int32)
    with pytest.raises(TypeError, match="argmax: x must be"):
        compiled(ng.argmax)(history)
    with pytest.raises(ValueError, match="topk: k"):
        compiled(ng.topk)(logits, 4)
    ban, rows = compiled(ng.ban_repeats), torch.tensor([0, 2])
    with pytest.raises(IndexError, match=r"rows\[1\]"):
        ban(logits, history, n=1, rows=rows)
    with ng.check_values(False):
        assert ban(logits, history, n=1, rows=rows).tolist() == [[1, -np.inf, 1], [1, 1, 1]]


def test_many_instances_of_a_module_share_their_compiled_code():
    for token in range(12):
        banned = compiled(Ban(token))(torch.zeros(1, 12))
        assert banned.isinf().nonzero().tolist() == [[0, token]]


def test_unseeded_compiled_code_draws_from_torch_s_generator(device):
    function, logits, runs = compiled(ng.sample), device.put(np.zeros((4, 999), "f4")), []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append([function(logits).tolist() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]
