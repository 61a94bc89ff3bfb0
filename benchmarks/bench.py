"""The device under test: random inputs on it, and its clocks."""

import statistics
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from benchmarks.case import Function, Inputs, Tensor, Trial

CALLS = 20
REPLAYS = 9
WARM_REPLAYS = 2
SLOW_CALL_US = 3000
"""Beside a call this long, a launch costs nothing, so three eager calls time it."""
SCRUBBED_A_SECOND = 3e11
"""Bytes. For a while after memory is freed the card is slower: the driver probably clears it."""

T = TypeVar("T")


class Bench:
    def __init__(self, device: str, *, tiny: bool = False) -> None:
        """`tiny` shrinks every input: the cases run anywhere, and their times mean nothing."""
        self.device = torch.device(device)
        self.on_gpu = device != "cpu"
        self.tiny = tiny
        self.calls = 2 if tiny else CALLS
        self._replays = WARM_REPLAYS + 1 if tiny else REPLAYS
        self._generator = torch.Generator(device)
        self._random = {"generator": self._generator, "device": device}
        self._shared: dict[object, Any] = {}
        self._graph: Any = None
        self._freed = self._bytes_freed()
        if self.on_gpu:
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.

    def reseed(self, name: object) -> None:
        """So that a trial's inputs do not depend on which others ran before it."""
        self._generator.manual_seed(zlib.crc32(repr(name).encode()))

    def size(self, real: int, tiny: int) -> int:
        return min(real, tiny) if self.tiny else real

    def normal(self, *shape: int, dtype: Any = torch.float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, **self._random)

    def uniform(self, *shape: int, low: float = 0, high: float = 1) -> Tensor:
        return torch.rand(shape, **self._random).mul_(high - low).add_(low)

    def integers(self, *shape: int, high: int, low: int = 0) -> Tensor:
        return torch.randint(low, high, shape, dtype=torch.int32, **self._random)

    def each_call(self, make: Callable[[], T]) -> list[T]:
        return [make() for _ in range(self.calls)]

    def shared(self, key: object, make: Callable[[], T]) -> T:
        """Large inputs for several trials. Only the last three used are kept."""
        if key not in self._shared:
            state = self._generator.get_state()
            self.reseed(key)
            self._shared[key] = make()
            self._generator.set_state(state)
        value: T = self._shared.pop(key)
        self._shared[key] = value
        while len(self._shared) > 3:
            del self._shared[next(iter(self._shared))]
        return value

    def checked_time(self, trial: Trial) -> float:
        trial.check(trial.run, trial.inputs[0])
        return self.time(trial.run, trial.inputs)

    def time(self, run: Function, inputs: Sequence[Inputs], *, capturable: bool = True) -> float:
        """Microseconds a call: on a GPU, from replays of one graph that holds all the calls."""
        run(*inputs[0])
        if self._eager(run, inputs[-1:]) > SLOW_CALL_US:
            return statistics.median(self._eager(run, [each]) for each in inputs[:3])
        if self.on_gpu and capturable:
            return self._replayed(run, inputs)
        return _settled([self._eager(run, inputs) for _ in range(self._replays)])

    def host_time(self, run: Function, inputs: Sequence[Inputs]) -> float:
        """Microseconds until a call returns. There are too few calls to fill the launch queue."""
        calls = list(inputs) * 5
        return _settled([self._eager(run, calls, wait=False) for _ in range(self._replays)])

    def _eager(self, run: Function, inputs: Sequence[Inputs], *, wait: bool = True) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for each in inputs:
            run(*each)
        if self.on_gpu and wait:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / len(inputs)

    def _bytes_freed(self) -> int:
        stats = torch.cuda.memory_stats() if self.on_gpu else {}
        return int(stats.get("reserved_bytes.all.freed", 0))

    def _replayed(self, run: Function, inputs: Sequence[Inputs]) -> float:
        free, total = torch.cuda.mem_get_info()
        if free < total / 4:  # torch cannot give cached memory back while it captures.
            self._graph = None
            torch.cuda.empty_cache()
        # Graphs take over their forerunner's memory. `torch.cuda.graph` would free it each time.
        previous, self._graph = self._graph, None
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=previous.pool() if previous else None)
        try:
            outputs = [run(*each) for each in inputs]  # Kept, so that no two calls share one.
        finally:
            graph.capture_end()
        freed = self._bytes_freed()
        time.sleep((freed - self._freed) / SCRUBBED_A_SECOND)
        self._freed = freed
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(self._replays + 1)]
        marks[0].record()
        for mark in marks[1:]:
            graph.replay()
            mark.record()
        torch.cuda.synchronize()
        self._graph = graph
        spans = [marks[i].elapsed_time(marks[i + 1]) for i in range(self._replays)]
        return _settled(spans) * 1e3 / len(outputs)


def _settled(samples: list[float]) -> float:
    return statistics.median(samples[WARM_REPLAYS:])
