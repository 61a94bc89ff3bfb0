"""Lists the shared memory and spills of a HIP build's kernels, and fails if one cannot launch.

It needs llvm-objcopy and llvm-readelf on the PATH.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

SHARED_BYTES, REGISTERS = 64 * 1024, 4 * 64 * 512
"""Of one compute unit of gfx90a."""
DYNAMIC_BYTES = {"SelectionLaunch": 48 * 1024, "NgramLaunch": 62 * 1024, "EditLaunch": 53 * 1024}
"""The most that a kernel is launched with, by the type of its argument."""
FIELDS = (
    "group_segment_fixed_size",
    "vgpr_count",
    "vgpr_spill_count",
    "private_segment_fixed_size",
)


def kernels_of(compiled: Path) -> list[dict[str, str]]:
    """The fields of each kernel's metadata."""
    with tempfile.NamedTemporaryFile() as file:
        code = Path(file.name)
        extract = ["llvm-objcopy", "-O", "binary", "--only-section=.hip_fatbin"]
        subprocess.run([*extract, compiled, code], check=True)
        bundle = code.read_bytes()
        code.write_bytes(bundle[bundle.index(b"\x7fELF") :])
        notes = subprocess.check_output(["llvm-readelf", "--notes", code], text=True)
    entries = re.split(r"^  - ", notes, flags=re.MULTILINE)
    fields = [dict(re.findall(r"^    \.(\w+): +(\S+)", each, re.MULTILINE)) for each in entries]
    return [each for each in fields if "symbol" in each]


def main(build: Path) -> int:
    print("File | Kernels | Largest: static shared bytes | registers | spilled | stack bytes")
    too_large = []
    files = sorted(build.glob("CMakeFiles/ngramops.dir/**/*.cu.o"))
    for file in files:
        kernels = kernels_of(file)
        largest = [max(int(kernel[field]) for kernel in kernels) for field in FIELDS]
        print(str(file).partition("/src/")[2], len(kernels), *largest, sep=" | ")
        for kernel in kernels:
            dynamic = sum(size for name, size in DYNAMIC_BYTES.items() if name in kernel["name"])
            registers = int(kernel["vgpr_count"]) * int(kernel["max_flat_workgroup_size"])
            if int(kernel[FIELDS[0]]) + dynamic > SHARED_BYTES or registers > REGISTERS:
                too_large.append(kernel["name"])
    for name in too_large:
        print("FAILED: too much shared memory, or too many registers, in", name)
    return 0 if files and not too_large else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
