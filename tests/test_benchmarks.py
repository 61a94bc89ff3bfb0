"""The benchmarks at tiny sizes on the CPU: every case runs, and wrong results are caught."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import ngramops
import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import data, report, step
from benchmarks.__main__ import main
from benchmarks.bench import Bench
from benchmarks.case import Case, Peer, Trial, times
from benchmarks.checks import same_as
from benchmarks.results import Cell, Line
from benchmarks.runner import Runner


@pytest.fixture
def bench():
    return Bench("cpu", tiny=True)


@pytest.fixture
def run(tmp_path):
    """Runs the command, and returns its exit status and its JSON."""

    def command(*arguments):
        status = main(["--tiny", "--json", str(tmp_path / "run.json"), *arguments])
        return status, json.loads((tmp_path / "run.json").read_text())

    threads = ngramops.get_num_threads(), torch.get_num_threads()
    yield command
    ngramops.set_num_threads(threads[0])
    torch.set_num_threads(threads[1])


@pytest.mark.parametrize(("suite", "cases"), [("cuda", 70), ("cpu", 25)])
def test_every_case_passes_its_check_and_is_timed(run, suite, cases):
    status, results = run("--device", suite)
    cells = [cell for line in results["lines"] for cell in line["cells"]]
    errors = [item for cell in cells for item in cell["errors"].items()]
    assert [
        (who, why) for who, why in errors if who != "flashinfer" and "unavailable" not in why
    ] == []
    assert status == 0
    assert len({line["name"] for line in results["lines"]}) == len(results["lines"]) >= cases
    for line in results["lines"]:
        # That figure is the difference of two times, and a busy machine can make it negative.
        least = -float("inf") if line["name"].endswith("behind a projection") else 0
        assert all(cell["value"] > least for cell in line["cells"]), line["name"]


def test_only_and_no_peers_narrow_the_run_and_the_json_records_it(run, monkeypatch):
    monkeypatch.setenv("NGRAMOPS_PDL", "0")
    _, results = run("--device", "cuda", "--only", "^argmax", "--no-peers")
    (line,) = results["lines"]
    assert [(cell["size"], cell["must"], cell["peers"]) for cell in line["cells"]] == [
        ("1", 4.5, {}), ("64", 12, {}), ("256", 32, {}), ("1024", 112, {})
    ]  # fmt: skip
    assert results["pdl"] is False
    assert re.search(r"NGRAMOPS_PDL=0 .*python -m benchmarks .*--no-peers$", results["command"])
    assert results["versions"]["ngramops"] == ngramops.__version__


def test_a_wrong_op_fails_its_line_but_not_the_next(run, monkeypatch):
    right = ngramops.ngram_ids
    monkeypatch.setattr(ngramops, "ngram_ids", lambda *args, **named: right(*args, **named) + 1)
    status, results = run("--device", "cuda", "--only", "^ngram_(ids|embedding)$", "--no-peers")
    wrong, good = report.lines_of(results)
    assert (status, wrong.status) == (1, "FAIL")
    assert wrong.cells[0].errors == {"ngramops": "WrongResult: 12 of 12 values differ"}
    assert good.status != "FAIL"


def test_limits_follow_peers_and_a_broken_peer_is_only_noted(bench):
    peers = {"good": Peer(torch.neg), "broken": Peer(lambda _: 1 / 0)}
    trial = Trial(torch.neg, [(torch.ones(3),)], same_as(lambda x: -x), peers=peers)
    case = Case("neg", [3], lambda _: trial, times(2, "good"), times(2, "broken"))
    (cell,) = Runner(bench, peers=True).line(case).cells
    assert (cell.must, cell.goal) == (2 * cell.peers["good"], None)
    assert cell.errors == {"broken": "ZeroDivisionError: division by zero"}


def test_marks_respect_the_unit():
    cells = [Cell(str(value), value, must=20, goal=goal) for value, goal in ((10, 15), (30, 25))]
    assert str(Line("op", "us", cells)) == "MISS op [10/30]: 10* / 30! us | must 20/20 | goal 15/25"
    assert Line("op", "GB/s", cells).values == "10! / 30*"
    assert Line("op", "us", cells[:1]).status == "ok"


def test_the_torch_step_masks_what_ours_does(bench):
    ours = step.Step(bench)
    logits = bench.normal(3, data.vocab_size(bench))
    history = data.end_with_a_prefix(bench, data.history(bench, "zipf", 3, 64), ours.banned)
    masked = ours.mask(logits.clone(), history)
    assert masked.isinf().sum(-1).tolist() == [1, 1, 1]
    torch.testing.assert_close(ours.torch_mask(logits, history), masked)


@pytest.mark.parametrize(("kind", "low", "high"), [("llm", 2, 60), ("flat", 33_000, 39_000)])
def test_rows_have_their_stated_nucleus(bench, kind, low, high):
    logits = data.make_rows(bench, kind, 15, data.VOCAB)
    assert low <= ngramops.filter_logits(logits, top_p=0.9).isfinite().sum(-1).median() <= high


def test_report_writes_a_table_and_a_chart(run, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    run("--device", "cuda", "--only", "^sample top-p llm|^add")
    capsys.readouterr()
    report.main([str(tmp_path / "run.json"), "--svg", str(tmp_path / "chart.svg")])
    rows = [row.split(" | ") for row in capsys.readouterr().out.splitlines() if row[:1] == "|"]
    assert [row[0] for row in rows] == ["| Case", "| ---", "| sample top-p llm", "| add"]
    assert rows[2][1] == "1/64/256/1024" and rows[2][2].count(" / ") == 3
    assert rows[2][4].startswith("torch ")
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"sample top-p llm", "ngramops", "torch", "1024"} <= texts
