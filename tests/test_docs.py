"""Runs each page's ```python blocks in order, in one namespace. ```py marks one that cannot run."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_the_examples_run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": page.stem}
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks give the page's lines.
        exec(compile(padding + block[1], str(page), "exec"), namespace)


@every_page
def test_the_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "module", ["", ".torch", ".transformers", ".compat.sglang", ".compat.paddle"]
)
def test_the_reference_has_every_public_name(module):
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"))
    assert set(importlib.import_module(f"ngramops{module}").__all__) <= set(listed)
