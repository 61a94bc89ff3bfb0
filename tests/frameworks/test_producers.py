"""One test body for every array framework, on the CPU and on a GPU."""

import ctypes
import subprocess
import sys

import ngramops
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Bare, Call, assert_same
from devices import CPU, CUDA, needs_gpu


class NumPy:
    array, writable = np.ndarray, True
    put = get = staticmethod(np.copy)


class Torch:
    array, writable = torch.Tensor, True

    def __init__(self, device):
        self.put, self.get = device.put, device.get

    def stream(self):
        return torch.cuda.stream(torch.cuda.Stream())

    def late(self, array):
        """A copy that the current stream makes only after a while."""
        copy = torch.zeros_like(array)
        torch.cuda._sleep(100_000_000)
        return copy.copy_(array)


class Unknown(Torch):
    array = ngramops._native.Array

    def __init__(self, device):
        self.put = lambda array: Bare(device.put(array))
        self.get = lambda array: device.get(torch.from_dlpack(array))

    def late(self, array):
        return Bare(super().late(torch.from_dlpack(array)))


class CuPy:
    writable = True

    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.array, self.put, self.get = self.cupy.ndarray, self.cupy.array, self.cupy.asnumpy

    def stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def late(self, array):
        copy, stream = self.cupy.zeros_like(array), self.cupy.cuda.get_current_stream()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(100_000_000)
        copy.data.copy_from_device_async(array.data, array.nbytes, stream)
        return copy


class Jax:
    writable = False

    def __init__(self, platform):
        self.jax = jax = pytest.importorskip("jax")
        self.device = jax.devices(platform)[0]
        self.array, self.get = jax.Array, np.asarray
        self.put = lambda array: jax.device_put(array, self.device)

        @jax.jit
        def late(array, ones):  # No matrix product: XLA's tuning of one faults under racecheck.
            ones = jax.lax.fori_loop(0, 200, lambda _, each: each * each, ones)
            return array * ones.min()

        self.late = lambda array: late(array, jax.numpy.ones(2**24))

    def stream(self):
        return self.jax.default_device(self.device)


ON_CPU = {
    "numpy": NumPy,
    "torch": lambda: Torch(CPU),
    "unknown": lambda: Unknown(CPU),
    "jax": lambda: Jax("cpu"),
}
ON_GPU = {
    "torch-cuda": lambda: Torch(CUDA),
    "unknown-cuda": lambda: Unknown(CUDA),
    "cupy-cuda": CuPy,
    "jax-cuda": lambda: Jax("gpu"),
}
GPU_NAMES = [pytest.param(name, marks=[pytest.mark.cuda, needs_gpu]) for name in ON_GPU]


@pytest.mark.parametrize("producer", [*ON_CPU, *GPU_NAMES])
def test_every_op_returns_the_caller_s_own_arrays(producer):
    framework = (ON_CPU | ON_GPU)[producer]()
    for call in map(Call, NAMES):
        arrays = call.put(framework.put)
        if call.written and not framework.writable:
            with pytest.raises(ValueError, match=rf"{call.title}: .*cannot be written.*Use"):
                call(arrays)
            continue
        outputs = call(arrays)
        for output in outputs:
            assert isinstance(output, framework.array), call.name
            assert output.__dlpack_device__() == next(iter(arrays.values())).__dlpack_device__()
        got = [framework.get(each) for each in call.effects(arrays, outputs)]
        assert_same(got, call.run(), call.name)


@pytest.mark.parametrize("producer", GPU_NAMES)
def test_an_op_runs_after_its_input_s_maker_and_before_its_result_s_reader(producer, rng):
    framework = ON_GPU[producer]()
    with framework.stream():
        for _ in range(3):  # The first round loads kernels, which may synchronise.
            logits = rng.normal(size=(64, 4099)).astype(np.float32)
            source = framework.put(logits)
            x = framework.late(source)
            doubled = ngramops.add(x, x)
            best = ngramops.argmax(doubled)
            assert_same([framework.get(best)], [logits.argmax(1).astype(np.int32)])


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("first", ["torch-cuda", "cupy-cuda"])
def test_two_frameworks_streams_are_ordered_in_one_call(first):
    leader, other = (ON_GPU[name]() for name in (first, *{"torch-cuda", "cupy-cuda"} - {first}))
    with leader.stream(), other.stream():
        for value in (1, 2, 3):
            ones = np.ones(1000, np.float32)
            a, source = leader.put(ones), other.put(ones * value)
            b = other.late(source)
            assert (leader.get(ngramops.add(a, b)) == value + 1).all()


@pytest.mark.cuda
@needs_gpu
def test_a_cupy_stream_object_is_taken():
    framework = CuPy()
    source, side = framework.put(np.eye(5, dtype=np.float32)), framework.stream()
    torch.cuda.synchronize()
    with side:
        x = framework.late(source)
    best = ngramops.argmax(x, stream=side)
    side.synchronize()
    assert best.tolist() == [0, 1, 2, 3, 4]


def test_the_first_array_picks_the_framework():
    a, b = np.ones(3, np.float32), torch.ones(3)
    assert isinstance(ngramops.add(a, b), np.ndarray)
    assert isinstance(ngramops.add(b, a), torch.Tensor)
    assert isinstance(ngramops.embedding(a[None], torch.tensor([0])), torch.Tensor)


@pytest.mark.cuda
@needs_gpu
def test_managed_memory_is_taken():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        assert ngramops.argmax(cupy.eye(3, dtype="f4")).tolist() == [0, 1, 2]


class Wrapper(torch.Tensor):
    """Like a DTensor, it has a shape and no memory."""

    @staticmethod
    def __new__(cls, offset, device):
        return cls._make_wrapper_subclass(cls, (3, 4), (4, 1), offset, device=device)

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


@pytest.mark.parametrize("row", [0, 1])
def test_a_tensor_with_no_memory_is_refused(device, row):
    whole, out = torch.ones(4, 4, device=device.name), device.put(np.zeros(3, np.int32))
    freed = whole[row : row + 3]
    whole.untyped_storage().resize_(0)
    for tensor in freed, Wrapper(4 * row, device.name):
        with pytest.raises(ValueError, match=r"argmax: x .*(data|memory)"):
            ngramops.argmax(tensor, out=out)


def test_a_later_major_version_of_dlpack_is_refused():
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    ones = np.ones(3, np.float32)

    def export(**options):
        capsule = ones.__dlpack__(**options)
        ctypes.c_uint32.from_address(pointer_of(capsule, b"dltensor_versioned")).value = 2
        return capsule

    later = Bare(ones)
    later.__dlpack__ = export
    with pytest.raises(ValueError, match="add: b must use DLPack 1, got major version 2"):
        ngramops.add(ones, later)


def test_torch_before_2_10_is_refused():
    code = (
        "import sys, types, numpy, ngramops;"
        "sys.modules['torch'] = torch = types.ModuleType('torch');"
        "torch.__version__, torch.Tensor = '2.9.1+cpu', type('Tensor', (numpy.ndarray,), {});"
        "torch.compiler = types.SimpleNamespace(is_dynamo_compiling=bool);"
        "torch._C = types.SimpleNamespace("
        "    _increment_version=id, _len_torch_function_stack=int, _is_tracing=bool);"
        "ngramops.argmax(numpy.ones(3, 'f4').view(torch.Tensor))"
    )
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "argmax: x needs torch 2.10 or later, got a tensor of torch 2.9.1" in errors


def test_using_the_library_imports_no_framework():
    code = (
        "import sys, numpy, ngramops, ngramops.compat.sglang, ngramops.compat.paddle;"
        "ngramops.sample(numpy.ones((1, 3), 'f4'));"
        "print(sorted({'torch', 'jax', 'cupy', 'transformers', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
