"""The pytest plugin of test-gpu. It runs the tests that no other shard has, and logs each."""

import json
import os
import re
from hashlib import sha256
from pathlib import Path

import pytest

SHARD = json.loads(os.environ["NGRAMOPS_TEST_SHARD"])


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = [
        item
        for item in items
        if re.search(SHARD["only"], item.nodeid) and not re.search(SHARD["omit"], item.nodeid)
    ]


def claim(item: pytest.Item) -> bool:
    """True in the first shard that asks. Under a tool, one test can outlast hundreds of others."""
    try:
        Path(SHARD["claims"], sha256(item.nodeid.encode()).hexdigest()).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def pytest_runtestloop(session: pytest.Session) -> bool | None:
    if session.testsfailed or session.config.option.collectonly:
        return None  # pytest's own loop reports these.
    claimed = filter(claim, session.items)
    item = next(claimed, None)
    while item and not (session.shouldfail or session.shouldstop):
        following = next(claimed, None)  # A test's teardown must know the next one.
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        item = following
    return True


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        with Path(SHARD["outcomes"]).open("a") as file:
            print(report.outcome, f"{report.duration:.2f}s", report.nodeid, file=file)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
