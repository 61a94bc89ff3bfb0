"""Turns cases into lines of figures. What fails is noted in its cell, and the run goes on."""

from collections.abc import Mapping, Sequence

from benchmarks.bench import Bench
from benchmarks.case import Case, Limit, Trial
from benchmarks.results import Cell, Line

LAUNCH_US = 1.0
BYTES_PER_US = 3.0e6
"""An H100's empty kernel and memory speed, which make the floor."""
CPU_ROUNDS = 3
"""A CPU is shared, so the op and its peers take turns, and each keeps its best round."""


class Runner:
    def __init__(self, bench: Bench, *, peers: bool) -> None:
        self._bench = bench
        self._with_peers = peers
        self._missing: dict[str, str] = {}

    def line(self, case: Case) -> Line:
        cells = [Cell(str(size)) for size in case.sizes]
        for index, cell in enumerate(cells):
            try:
                self._fill(cell, case, index)
            except Exception as error:
                cell.errors["ngramops"] = _summary(error)
        return Line(case.name, case.unit, cells)

    def _fill(self, cell: Cell, case: Case, index: int) -> None:
        self._bench.reseed((case.name, cell.size))
        trial, must = case.build(case.sizes[index]), case.must
        if isinstance(trial, Trial):
            must = must if trial.must is None else trial.must
            trial.check(trial.run, trial.inputs[0])
            clock = self._bench.host_time if case.host_time else self._bench.time
            times = []
            for _ in range(1 if self._bench.on_gpu or self._bench.tiny else CPU_ROUNDS):
                times.append(clock(trial.run, trial.inputs))
                if self._with_peers:
                    self._time_peers(cell, case, trial)
            cell.value = _in_unit(case, trial, min(times))
            if self._bench.on_gpu and case.unit == "us" and not case.host_time:
                cell.floor = LAUNCH_US + trial.bytes / BYTES_PER_US
        else:
            cell.value = trial
        cell.must = _resolve(must, index, cell.peers)
        cell.goal = _resolve(case.goal, index, cell.peers)

    def _time_peers(self, cell: Cell, case: Case, trial: Trial) -> None:
        for name, peer in trial.peers.items():
            if name in self._missing:
                cell.errors[name] = self._missing[name]
                continue
            try:
                inputs = [peer.convert(*each) for each in trial.inputs]
                if case.host_time:
                    time = self._bench.host_time(peer.run, inputs)
                else:
                    time = self._bench.time(peer.run, inputs, capturable=peer.capturable)
                figure = _in_unit(case, trial, time)
                cell.peers[name] = min(figure, cell.peers.get(name, figure))
            except ImportError as error:
                cell.errors[name] = self._missing[name] = f"unavailable ({_summary(error)})"
            except Exception as error:
                cell.errors[name] = _summary(error)


def _in_unit(case: Case, trial: Trial, microseconds: float) -> float:
    return trial.bytes / microseconds / 1e3 if case.unit == "GB/s" else microseconds


def _resolve(
    limits: Sequence[Limit] | Limit, index: int, peers: Mapping[str, float]
) -> float | None:
    limit = limits[index] if isinstance(limits, Sequence) else limits
    return limit(peers) if callable(limit) else limit


def _summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:160]}"
