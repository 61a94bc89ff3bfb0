"""The rules that every op follows."""

import inspect
import re

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Call, assert_same
from across_ops.table import TABLE
from devices import CPU, CUDA, needs_gpu
from ngramops import _op

every_op = pytest.mark.parametrize("name", NAMES)
WITH_OUT = [name for name in NAMES if (call := Call(name)).out(call(call.put(np.copy)))]


def arguments(call):
    """The array arguments, but for the one that only stands for its framework."""
    return [key for key in call.arrays if key != "like"]


def assert_refused(call, device, error, word, spoil, **more):
    """`spoil` gives the bad arguments from the good ones. Nothing may be written."""
    arrays = call.put(device.put)
    with pytest.raises(error, match=rf"^{re.escape(call.title)}: .*{word}"):
        call(arrays | spoil(arrays), **more)
    assert_same([device.get(each) for each in arrays.values()], call.arrays.values())


def assert_each_refused(call, device, error, keys, spoil):
    for key in keys:
        word = key.replace("input_sequences", "history")
        assert_refused(call, device, error, word, lambda good, k=key: {k: spoil(good[k])})


def test_the_table_holds_every_op():
    public = {getattr(ngramops, name) for name in ngramops.__all__}
    ops = {op for op in public if inspect.isfunction(op) and "stream" in op.__annotations__}
    assert ops <= {op for op, _ in TABLE.values()}
    methods = {"Sampler.step", "Sampler.verify", "Sampler.append"}  # They have their own tests.
    assert {op.title for op in _op.OPS.values()} == {Call(name).title for name in NAMES} | methods


@every_op
@pytest.mark.barriers
def test_results_are_new_arrays_and_inputs_stay(device, name):
    call = Call(name)
    arrays = call.put(device.put)
    outputs = call(arrays)
    assert all(output.device.type == device.name for output in outputs)
    assert_same([device.get(each) for each in call.effects(arrays, outputs)], call.run())
    changed = {k for k, a in call.arrays.items() if device.get(arrays[k]).tobytes() != a.tobytes()}
    assert changed <= set(call.written)
    assert changed or outputs


@every_op
def test_what_is_no_array_is_refused(name):
    call = Call(name)
    assert_each_refused(call, CPU, TypeError, call.arrays, torch.Tensor.tolist)


@every_op
def test_a_wrong_dtype_is_refused(device, name):
    call = Call(name)
    for dtype in (torch.complex64, torch.int16):
        assert_each_refused(call, device, TypeError, arguments(call), lambda x, t=dtype: x.to(t))


@every_op
def test_a_wrong_shape_is_refused(name):
    call = Call(name)
    keys = set(arguments(call)) - {"x", "a", "qkv", "ids", "scale", "bias"}
    assert_each_refused(call, CPU, ValueError, keys, lambda x: x[None, None])


@every_op
def test_a_strided_last_dimension_is_refused(name):
    call = Call(name)
    keys = [key for key in arguments(call) if call.arrays[key].ndim > 1 and key != "ids"]
    assert_each_refused(call, CPU, ValueError, keys, lambda x: torch.stack([x, x], -1)[..., 0])


@pytest.mark.cuda
@needs_gpu
@every_op
def test_arrays_on_two_devices_are_refused(name):
    call = Call(name)
    for key in arguments(call) if len(call.arrays) > 1 else ():
        assert_refused(call, CUDA, ValueError, "", lambda good, k=key: {k: good[k].cpu()})


@every_op
def test_a_wrong_stream_is_refused(name):
    assert_refused(Call(name), CPU, TypeError, "stream", lambda _: {}, stream="default")


def frozen(array):
    copy = np.array(array)
    copy.flags.writeable = False
    return copy


@every_op
def test_read_only_arrays_are_read_and_never_written(name):
    call = Call(name)
    arrays = {k: a.copy() if k in call.written else frozen(a) for k, a in call.arrays.items()}
    outputs = call(arrays)
    assert_same(call.effects(arrays, outputs), call.run())
    assert_each_refused(call, CPU, ValueError, call.written, lambda x: frozen(x.numpy()))
    if out := call.out([frozen(output) for output in outputs]):
        assert_refused(call, CPU, ValueError, "out.*read-only", lambda _: out)


@pytest.mark.parametrize("name", WITH_OUT)
def test_out_is_filled_and_returned(device, name):
    call = Call(name)
    expected, arrays = call.run(), call.put(device.put)
    outputs = [torch.full_like(each, 77) for each in call(call.put(device.put))]
    returned = call(arrays, **call.out(outputs))
    assert all(a is b for a, b in zip(returned, outputs, strict=True))
    assert_same([device.get(each) for each in call.effects(arrays, outputs)], expected)
    assert all(output._version > 0 for output in outputs)


@pytest.mark.parametrize("name", WITH_OUT)
def test_a_wrong_out_is_refused(device, name):
    call = Call(name)
    *others, last = [each.fill_(77) for each in call(call.put(device.put))]
    for error, wrong in (
        (ValueError, last[1:]),
        (ValueError, last[:1].expand_as(last)),
        (TypeError, last.double()),
        (TypeError, last.tolist()),
    ):
        assert_refused(call, device, error, "out", lambda _, w=wrong: call.out([*others, w]))
    assert all((output == 77).all() for output in (*others, last))


@pytest.mark.parametrize("name", WITH_OUT)
def test_an_output_that_overlaps_an_input_is_refused(device, name):
    call = Call(name)
    first, *others = call(call.put(device.put))
    for key, array in call.arrays.items():
        memory = torch.zeros(
            array.nbytes + first.nbytes + 16, dtype=torch.uint8, device=device.name
        )
        source = device.put(array)
        shared = memory[4:][: array.nbytes].view(source.dtype).view(array.shape).copy_(source)
        out = call.out([memory[: first.nbytes].view(first.dtype).view(first.shape), *others])
        assert_refused(call, device, ValueError, "overlap", lambda _, bad={key: shared} | out: bad)


@every_op
def test_a_tensor_that_requires_grad_is_read_only_without_grad_mode(name):
    call = Call(name)
    keys = [key for key in arguments(call) if call.arrays[key].dtype == np.float32]
    assert_each_refused(call, CPU, ValueError, keys, lambda x: x.clone().requires_grad_())
    arrays = call.put(CPU.put)
    for key in set(keys) - set(call.written):
        arrays[key].requires_grad_()
    with torch.no_grad():
        assert_same([CPU.get(each) for each in call.effects(arrays, call(arrays))], call.run())


def test_a_negated_view_is_refused():
    negated = torch.tensor([1 + 2j, 3 + 1j]).conj().imag
    with pytest.raises(ValueError, match=r"cast: x .*resolve_neg"):
        ngramops.cast(negated, "int32")
    assert ngramops.cast(negated.resolve_neg(), "int32").tolist() == [-2, -1]


@every_op
def test_an_empty_batch_gives_empty_results(device, name):
    call, full = Call(name, batch=0), Call(name)
    arrays = call.put(device.put)
    for empty, usual in zip(call(arrays), full(full.put(device.put)), strict=True):
        assert (empty.shape, empty.dtype) == ((0, *usual.shape[1:]), usual.dtype)
    assert_same([device.get(each) for each in arrays.values()], call.arrays.values())
