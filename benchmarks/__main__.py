"""Checks each op, then times it beside its floor, its limits and its peers.

The limits of the CUDA cases are for an H100. The exit status is 1 if an op fails or is wrong.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import ngramops
import torch

from benchmarks import cpu, drafts, host, masks, ngrams, sampling, serving, step, tensor_ops
from benchmarks.bench import Bench
from benchmarks.case import Case
from benchmarks.results import LEGEND, Line
from benchmarks.runner import Runner


def gpu_cases(bench: Bench) -> Iterator[Case]:
    for family in (serving, drafts, sampling, step, ngrams, masks, tensor_ops, host):
        yield from family.cases(bench)
    yield from sampling.cliff_cases(bench)


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return found[1] if found else platform.machine()


def versions() -> dict[str, str]:
    found = {"ngramops": ngramops.__version__, "python": platform.python_version()}
    for package in ("numpy", "torch", "transformers", "flashinfer-python", "vllm"):
        for installed in metadata.distributions(name=package):
            found.setdefault(package, installed.version)
    if torch.version.cuda:
        found["cuda"] = torch.version.cuda
    return found


def describe(bench: Bench, arguments: Sequence[str]) -> dict[str, Any]:
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("NGRAMOPS_")]
    return {
        "device": bench.device.type,
        "card": torch.cuda.get_device_name() if bench.on_gpu else processor_name(),
        "simd": ngramops.backends().simd,
        "pdl": os.environ.get("NGRAMOPS_PDL") != "0",
        "versions": versions(),
        "command": shlex.join([*settings, "python", "-m", "benchmarks", *arguments]),
    }


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    has_gpu = ngramops.backends().gpus > 0 and torch.cuda.is_available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if has_gpu else "cpu")
    parser.add_argument("--only", metavar="REGEX", default="", help="the names of the cases to run")
    parser.add_argument("--no-peers", action="store_true", help="do not time other libraries")
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the figures there")
    parser.add_argument("--tiny", action="store_true", help="try the cases out, small, on the CPU")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not (has_gpu or options.tiny):
        parser.error("--device cuda needs a GPU, and CUDA builds of ngramops and torch")
    try:
        options.only = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is no regular expression: {error}")
    return options


def main(arguments: Sequence[str]) -> int:
    options, start = parse(arguments), time.perf_counter()
    bench = Bench("cpu" if options.tiny else options.device, tiny=options.tiny)
    if options.device == "cpu":
        ngramops.set_num_threads(1)
        torch.set_num_threads(1)
    cases = gpu_cases(bench) if options.device == "cuda" else cpu.cases(bench)
    chosen = [case for case in cases if options.only.search(case.name)]
    if not chosen:
        print(f"no case matches {options.only.pattern!r}", file=sys.stderr)
        return 2

    about = describe(bench, arguments)
    print(f"{about['card']}: {about['command']}\n{LEGEND}", flush=True)
    runner = Runner(bench, peers=not options.no_peers)
    lines: list[Line] = []
    for case in chosen:
        lines.append(runner.line(case))
        print(lines[-1], flush=True)
        if options.json:  # After each line, so that an interrupted run keeps its figures.
            figures = [dataclasses.asdict(line) for line in lines]
            options.json.write_text(json.dumps({**about, "lines": figures}) + "\n")
    statuses = [line.status for line in lines]
    print(
        f"{len(lines)} cases in {time.perf_counter() - start:.0f} s: "
        f"{statuses.count('MISS')} miss a Must, {statuses.count('FAIL')} fail"
    )
    return int("FAIL" in statuses)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
