"""Measured figures, and their text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

HIGHER_IS_BETTER = ("GB/s", "x")
LEGEND = "! misses its Must, * meets its Goal; each peer is followed by its time over ours"


@dataclass
class Cell:
    size: str
    value: float | None = None
    floor: float | None = None
    must: float | None = None
    goal: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    """By peer, or under "ngramops"."""


@dataclass
class Line:
    name: str
    unit: str
    cells: list[Cell]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Line":
        return cls(data["name"], data["unit"], [Cell(**cell) for cell in data["cells"]])

    def lead(self, ours: float, other: float) -> float:
        """How many times better `ours` is."""
        return ours / other if self.unit in HIGHER_IS_BETTER else other / ours

    def mark(self, cell: Cell) -> str:
        if cell.value is None:
            return ""
        if cell.must is not None and self.lead(cell.value, cell.must) < 1:
            return "!"
        return "*" if cell.goal is not None and self.lead(cell.value, cell.goal) >= 1 else ""

    @property
    def status(self) -> str:
        if any(cell.value is None for cell in self.cells):
            return "FAIL"
        if any(self.mark(cell) == "!" for cell in self.cells):
            return "MISS"
        return "ok" if any(cell.must is not None for cell in self.cells) else "-"

    @property
    def sizes(self) -> str:
        return "/".join(cell.size for cell in self.cells)

    @property
    def values(self) -> str:
        return " / ".join(number(cell.value) + self.mark(cell) for cell in self.cells)

    @property
    def peers(self) -> list[str]:
        return list(dict.fromkeys(peer for cell in self.cells for peer in cell.peers))

    def column(self, name: str) -> str:
        """The floors, Musts or Goals; nothing if there are none."""
        figures = [getattr(cell, name) for cell in self.cells]
        return numbers(figures) if any(figure is not None for figure in figures) else ""

    def remarks(self) -> list[str]:
        """Each peer's figures, then each distinct error."""
        texts = []
        for peer in self.peers:
            figures = [cell.peers.get(peer) for cell in self.cells]
            leads = [
                self.lead(cell.value, figure) if cell.value and figure else None
                for cell, figure in zip(self.cells, figures, strict=True)
            ]
            texts.append(f"{peer} {numbers(figures)} ({numbers(leads)}x)")
        errors = (f"{who}: {what}" for cell in self.cells for who, what in cell.errors.items())
        return [*texts, *dict.fromkeys(errors)]

    def __str__(self) -> str:
        columns = [(name, self.column(name)) for name in ("must", "goal", "floor")]
        rest = [f"{name} {text}" for name, text in columns if text] + self.remarks()
        head = f"{self.status:4} {self.name} [{self.sizes}]: {self.values} {self.unit}"
        return " | ".join([head, *rest])


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def numbers(values: Iterable[float | None]) -> str:
    return "/".join(map(number, values))
