"""Turns the JSON files of `python -m benchmarks` into Markdown tables, and a chart."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.results import Line, numbers

CHARTED = r"^(Sampler.step edits logprobs bitmask|Sampler.verify|sample top-p llm)"
HEADINGS = ("Case", "Sizes", "ngramops", "Floor", "Peers")
COLORS = {
    "ngramops": "#0072b2",
    "flashinfer": "#d55e00",
    "torch": "#009e73",
    "vllm": "#cc79a7",
    "floor": "#777777",
}


def lines_of(run: dict[str, Any]) -> list[Line]:
    return [Line.from_json(line) for line in run["lines"]]


def table_row(texts: Sequence[str]) -> str:
    return "| " + " | ".join(re.sub(r"([|*])", r"\\\1", text) for text in texts) + " |"


def markdown(run: dict[str, Any]) -> str:
    title = run["card"] if run["device"] == "cuda" else f"{run['card']} ({run['simd']})"
    if not run["pdl"]:
        title += ", without programmatic dependent launch"
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    text = [f"### {title}", "", f"`{run['command']}` with {versions}.", ""]
    text += [table_row(HEADINGS), table_row(["---"] * len(HEADINGS))]
    for line in lines_of(run):
        ours = numbers(cell.value for cell in line.cells)
        figures = [each.replace("/", " / ") for each in (ours, line.column("floor"))]
        texts = [
            line.name.removeprefix("cliff "),
            line.sizes,
            f"{figures[0]} {line.unit}",
            figures[1],
        ]
        text.append(table_row([*texts, "<br>".join(line.remarks())]))
    return "\n".join(text) + "\n"


def plot(axes: Any, line: Line) -> None:
    batches = [int(cell.size) for cell in line.cells]
    curves = {
        "ngramops": [cell.value for cell in line.cells],
        **{peer: [cell.peers.get(peer) for cell in line.cells] for peer in line.peers},
        "floor": [cell.floor for cell in line.cells],
    }
    for name, times in curves.items():
        if any(times):
            axes.loglog(
                batches,
                times,
                "--" if name == "floor" else "o-",
                color=COLORS.get(name),
                label=name,
            )
    axes.set(title=line.name, xlabel="batch", ylabel="microseconds")
    axes.set_xticks(batches, map(str, batches))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)


def chart(lines: Sequence[Line], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(3, len(lines))
    rows = -(-len(lines) // columns)
    figure = Figure(figsize=(4 * columns, 3.4 * rows), layout="constrained")
    figure.suptitle(title)
    for place, line in enumerate(lines, 1):
        plot(figure.add_subplot(rows, columns, place), line)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):  # Small, and repeatable.
        figure.savefig(path, format="svg", metadata={"Date": None})


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path)
    parser.add_argument(
        "--svg", metavar="FILE", type=Path, help="chart the first file's times there"
    )
    parser.add_argument("--chart", metavar="REGEX", default=CHARTED, help="the cases to chart")
    options = parser.parse_args(arguments)
    runs = [json.loads(path.read_text()) for path in options.files]
    print("\n".join(map(markdown, runs)), end="")
    if options.svg:
        charted = [
            line
            for line in lines_of(runs[0])
            if re.search(options.chart, line.name)
            and line.unit == "us"
            and all(cell.size.isdigit() for cell in line.cells)
        ]
        if not charted:
            parser.error(f"no case that is timed by batch matches {options.chart!r}")
        chart(charted, runs[0]["card"], options.svg)


if __name__ == "__main__":
    main(sys.argv[1:])
