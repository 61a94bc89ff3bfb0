"""Builds ngramops/llama.h's example and tests against the installed library, and runs them."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.model, pytest.mark.heavy]
ROOT = Path(__file__).parents[2]


def run(*command, **variables):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_and_the_sampler_run_on_a_real_model(llama_prefix, gguf_model, tmp_path):
    run(
        "cmake",
        "--install",
        ROOT / "build" / "test",
        "--prefix",
        tmp_path,
    )
    folders = "-S", ROOT / "cpp" / "tests" / "llama", "-B", tmp_path / "build"
    run("cmake", *folders, "-GNinja", f"-DCMAKE_PREFIX_PATH={tmp_path};{llama_prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert "4 tests" in run(tmp_path / "build" / "llama_tests", MODEL=str(gguf_model))
    text = run(tmp_path / "build" / "example" / "complete", gguf_model, "The capital of France is")
    assert text.strip()
    assert "Paris" not in text
    assert "." not in text
