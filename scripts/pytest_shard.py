"""The pytest plugin of test-gpu. It runs one share of the tests, and records each outcome."""

import json
import os
import re
from pathlib import Path

import pytest

SHARD = json.loads(os.environ["NGRAMOPS_TEST_SHARD"])


@pytest.hookimpl(trylast=True)  # After -m and -k, so that the shares are even.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    wanted = [
        item
        for item in items
        if re.search(SHARD["only"], item.nodeid) and not re.search(SHARD["omit"], item.nodeid)
    ]
    items[:] = wanted[SHARD["index"] :: SHARD["count"]]


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        with Path(SHARD["outcomes"]).open("a") as file:
            print(report.outcome, report.nodeid, file=file)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
