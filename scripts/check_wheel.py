"""Checks what a release wheel must hold. Needs the nvidia-cuda-cuobjdump package."""

import re
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

MAX_MEGABYTES = 25
MACHINE_CODE = {"sm_80", "sm_90", "sm_100", "sm_120"}
MODULE = "ngramops/_native.abi3.so"
FILES = {MODULE, "ngramops/py.typed", "ngramops/_native.pyi"}


def architectures(module: str, listing: str) -> set[str]:
    files = metadata.files("nvidia-cuda-cuobjdump") or []
    cuobjdump = next(str(file.locate()) for file in files if file.name == "cuobjdump")
    text = subprocess.check_output([cuobjdump, listing, module], text=True)
    return set(re.findall(r"sm_\d+", text))


def main(wheel: Path) -> int:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        missing = FILES - set(archive.namelist())
        if missing:
            print(f"FAILED: {wheel.name} lacks {sorted(missing)}")
            return 1
        module = archive.extract(MODULE, folder)
        machine_code, ptx = (architectures(module, kind) for kind in ("--list-elf", "--list-ptx"))
    megabytes = wheel.stat().st_size / 1e6
    facts = {
        f"{wheel.name} is abi3 from Python 3.12": "-cp312-abi3-" in wheel.name,
        "it is for manylinux_2_28": "manylinux_2_28" in wheel.name,
        f"{megabytes:.1f} MB, under {MAX_MEGABYTES}": megabytes < MAX_MEGABYTES,
        f"machine code for {sorted(machine_code)}": machine_code == MACHINE_CODE,
        f"PTX for {sorted(ptx)}": bool(ptx),
    }
    for fact, holds in facts.items():
        print("ok:" if holds else "FAILED:", fact)
    return 0 if all(facts.values()) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
