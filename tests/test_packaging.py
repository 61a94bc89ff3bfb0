"""An sdist, the wheel from it, and its install into a new environment. It is for the CPU only."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[1]
QUICK_BUILD = {
    "SKBUILD_CMAKE_DEFINE": "NGRAMOPS_CUDA=OFF;CMAKE_CXX_FLAGS_RELEASE=-O0;CMAKE_UNITY_BUILD=ON"
}

SAMPLE_FROM_A_CUDA_ARRAY = """
import ctypes, ngramops, numpy as np

class ClaimsCuda:
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **_):
        capsule = np.zeros((1, 4), np.float32).__dlpack__()
        pointer = ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        ctypes.c_int32.from_address(pointer(capsule, b"dltensor") + 8).value = 2  # device_type
        return capsule

try:
    ngramops.sample(ClaimsCuda())
except RuntimeError as error:
    print(error)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment | QUICK_BUILD, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_built_from_the_sdist(tmp_path):
    pytest.importorskip("build.env")
    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT, cwd=tmp_path)
    (sdist,), (wheel,) = tmp_path.glob("dist/*.tar.gz"), tmp_path.glob("dist/*.whl")
    if (ROOT / ".git").exists():  # An install from a git URL builds from the same files.
        with tarfile.open(sdist) as archive:
            packed = {name.partition("/")[2] for name in archive.getnames()}
        listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
        assert packed - set(listed.splitlines()) == {"PKG-INFO"}
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"ngramops/py.typed", "ngramops/_native.pyi"} <= set(names)
    assert all(name.startswith("ngramops") for name in names)
    assert sum(name.endswith(".so") for name in names) == 1

    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel, cwd=ROOT)
    assert " banned" in run(python, "-m", "ngramops", cwd=tmp_path)
    refusal = run(python, "-c", SAMPLE_FROM_A_CUDA_ARRAY, cwd=tmp_path)
    assert "built without CUDA" in refusal
    assert "NGRAMOPS_CUDA=ON" in refusal
