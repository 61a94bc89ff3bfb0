"""What the library needs from each array framework: its current stream, new arrays, host data."""

import contextlib
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ngramops import _native

Array: TypeAlias = Any
"""Any object with `__dlpack__`."""
DType: TypeAlias = Any
"""A name such as "bfloat16", or a framework's own dtype object."""
Stream: TypeAlias = Any
"""A framework's stream object, or a `cudaStream_t` as an integer."""
Shape: TypeAlias = tuple[int, ...]
Outputs: TypeAlias = Sequence[tuple[Shape, str]]
"""The shape and the dtype of each."""

DTYPE_NAMES = frozenset(_native.dtype_names())
SEED_LIMIT = 2**62


class _Modules:
    """Those that are imported, as attributes. torch.compile would copy `sys.modules` itself, which
    fails if another thread imports meanwhile."""


imported: Any = _Modules()
imported.__dict__ = sys.modules


class Framework:
    """Serves producers that we do not know, with our own array type."""

    def shape(self, array: Array) -> Shape:
        described = _native.describe(array)
        return described[0] if described else ()

    def dtype(self, array: Array) -> str:
        described = _native.describe(array)
        return described[1] if described else "float32"

    def empty(self, like: Array, shape: Shape, dtype: str, stream: int | None) -> Array:
        """A new array on the device of `like`, for use on `stream`."""
        _, _, gpu, current = _native.describe(like) or ((), "", -1, 0)
        return _native.Array(shape, dtype, gpu, current if stream is None else stream)

    def empty_all(self, like: Array, outputs: Outputs, stream: int | None) -> tuple[Array, ...]:
        return tuple([self.empty(like, shape, dtype, stream) for shape, dtype in outputs])

    def seeds(self, like: Array, shape: Shape, stream: int | None) -> Array | None:
        """As `empty`, of int64 from the framework's default generator; None if it has none."""
        return None

    def host_seed(self) -> int:
        """From the framework's default generator; from NumPy's, if that would wait for a GPU."""
        return int(np.random.randint(SEED_LIMIT, dtype=np.int64))


class KnownFramework(Framework):
    """One whose arrays say their own shape and dtype."""

    def shape(self, array: Array) -> Shape:
        shape: Shape = array.shape
        return shape

    def dtype(self, array: Array) -> str:
        try:
            return _dtype_names[array.dtype]
        except KeyError:
            return _dtype_names.setdefault(array.dtype, dtype_name(array.dtype))


class NumPy(KnownFramework):
    def empty(self, like: Array, shape: Shape, dtype: str, stream: int | None) -> Array:
        return np.empty(shape, _numpy_dtype(dtype))

    def seeds(self, like: Array, shape: Shape, stream: int | None) -> Array | None:
        return np.random.randint(SEED_LIMIT, size=shape, dtype=np.int64)


class Torch(KnownFramework):
    # Every call asks these two, and torch's attributes are slow to look up.

    @functools.cached_property
    def count_modes(self) -> Any:
        return imported.torch._C._len_torch_function_stack

    @functools.cached_property
    def jit_is_tracing(self) -> Any:
        return imported.torch._C._is_tracing

    def empty(self, like: Array, shape: Shape, dtype: str, stream: int | None) -> Array:
        torch = imported.torch  # It parses a size faster by keyword.
        if stream is None or not like.is_cuda:
            return like.new_empty(size=shape, dtype=getattr(torch, dtype))
        with self._on(like, stream):
            return like.new_empty(size=shape, dtype=getattr(torch, dtype))

    def empty_all(self, like: Array, outputs: Outputs, stream: int | None) -> tuple[Array, ...]:
        torch = imported.torch
        if stream is not None or type(like) is not torch.Tensor:
            return super().empty_all(like, outputs, stream)
        # With no size or dtype to parse, an array takes half the time.
        return tuple(map(torch.empty_like, _torch_templates(like.device, tuple(outputs))))

    def seeds(self, like: Array, shape: Shape, stream: int | None) -> Array | None:
        with self._on(like, stream):
            return imported.torch.randint(SEED_LIMIT, shape, device=like.device)

    def host_seed(self) -> int:
        return int(imported.torch.randint(SEED_LIMIT, (), device="cpu"))

    def _on(self, like: Array, stream: int | None) -> Any:
        """torch's allocator reuses memory in the order of the stream that it was asked on."""
        if stream is None or not like.is_cuda:
            return contextlib.nullcontext()
        cuda, device = imported.torch.cuda, like.device
        own = cuda.default_stream(device) if stream <= 1 else cuda.ExternalStream(stream, device)
        return cuda.stream(own)


@functools.lru_cache(maxsize=512)
def _torch_templates(device: Any, outputs: Outputs) -> list[Array]:
    """Tensors that hold no memory."""
    torch = imported.torch
    made = [torch.empty(shape, dtype=getattr(torch, t), device=device) for shape, t in outputs]
    for tensor in made:
        tensor.untyped_storage().resize_(0)
    return made


class CuPy(KnownFramework):
    def current_stream(self, like: Array) -> int:
        """The binding asks the other frameworks itself."""
        return int(imported.cupy.cuda.get_current_stream(like.device.id).ptr)

    def empty(self, like: Array, shape: Shape, dtype: str, stream: int | None) -> Array:
        with like.device, self._on(stream):
            return imported.cupy.empty(shape, _numpy_dtype(dtype))

    def seeds(self, like: Array, shape: Shape, stream: int | None) -> Array | None:
        cupy = imported.cupy
        with like.device, self._on(stream):
            if cupy.cuda.get_current_stream().is_capturing():
                return None  # A graph would freeze the generator.
            return cupy.random.random_sample(shape).view(np.int64)  # `randint` waits for the GPU.

    def _on(self, stream: int | None) -> Any:
        cuda = imported.cupy.cuda
        return contextlib.nullcontext() if stream is None else cuda.ExternalStream(stream)


class Jax(KnownFramework):
    """Its calls go through `ngramops._jax`."""


UNKNOWN, NUMPY, TORCH, CUPY, JAX = Framework(), NumPy(), Torch(), CuPy(), Jax()

FRAMEWORKS: dict[type, Framework] = {np.ndarray: NUMPY}
_dtype_names: dict[DType, str] = {}


def framework_of(array: Array) -> Framework:
    return FRAMEWORKS.get(type(array)) or _identify(array)


def _identify(array: Array) -> Framework:
    for module, name, framework in (
        ("numpy", "ndarray", NUMPY),
        ("torch", "Tensor", TORCH),
        ("cupy", "ndarray", CUPY),
        ("jax", "Array", JAX),
    ):
        if isinstance(array, getattr(getattr(imported, module, None), name, ())):
            FRAMEWORKS[type(array)] = framework
            return framework
    return UNKNOWN


def shape_of(array: Array) -> Shape:
    """For what is no array, some shape: the op will refuse it by name."""
    shape: Shape = array.shape if type(array) in FRAMEWORKS else _identify(array).shape(array)
    return shape


def dtype_of(array: Array) -> str:
    return framework_of(array).dtype(array)


def dtype_name(dtype: DType) -> str:
    """The name that NumPy and torch give the type. What is no type comes back as text."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return _numpy_name(dtype) if isinstance(dtype, np.dtype | type) else repr(dtype)


@functools.cache
def _numpy_name(dtype: DType) -> str:
    return str(np.dtype(dtype).name)


def _numpy_dtype(name: str) -> DType:
    try:
        return np.dtype(name)
    except TypeError:
        raise TypeError(f"dtype: a {name} result needs `import ml_dtypes`, and NumPy 2.5") from None


def stream_handle(op: str, stream: Stream) -> int:
    if isinstance(stream, int | np.integer):
        return int(stream)
    for attribute in ("cuda_stream", "ptr"):  # torch; CuPy
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(
        f"{op}: stream must be a CUDA stream or its handle, got {type(stream).__name__}"
    )


def gpu_index(op: str, device: Any) -> int | None:
    """The GPU that an index, a name such as "cuda:1", or a device means; None for the CPU."""
    if isinstance(device, int | np.integer):
        return int(device)
    if hasattr(device, "id"):  # CuPy; JAX
        on_cpu = getattr(device, "platform", None) == "cpu"
        return None if on_cpu else int(getattr(device, "local_hardware_id", device.id))
    kind, _, index = str(device).partition(":")
    if kind == "cpu":
        return None
    if kind == "cuda" and (index.isdigit() or not index):
        return int(index) if index else _native.current_gpu(op)
    raise ValueError(f'{op}: device must be "cpu", "cuda:N" or a GPU\'s index, got {device!r}')


def host_array(op: str, name: str, array: Array) -> Any:
    """A NumPy view of any framework's array on the CPU."""
    if isinstance(array, np.ndarray):
        return array
    if array.__dlpack_device__()[0] not in (1, 3):  # DLPack's plain and pinned host memory.
        raise ValueError(f"{op}: {name} must be on the CPU, got an array on a GPU")
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{op}: {name} cannot be read as a NumPy array: {error}") from None


def as_lists(op: str, name: str, items: Any, depth: int = 1) -> Any:
    """Arrays and other iterables as lists, `depth` deep. Anything else is left to be refused."""
    if hasattr(items, "__dlpack__"):
        return host_array(op, name, items).tolist()
    if isinstance(items, Mapping):
        raise TypeError(f"{op}: {name} must be a sequence or an array, got {type(items).__name__}")
    if isinstance(items, np.generic):
        return items.item()
    if depth == 0 or isinstance(items, str | bytes) or not hasattr(items, "__iter__"):
        return items
    return [item if type(item) is int else as_lists(op, name, item, depth - 1) for item in items]
