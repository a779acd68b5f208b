"""The CPU time and memory of `dlstl data` on folders of 32 × 32 BMP files, the first time and again.

python benchmarks/checking.py 20000 200000
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image


def make(folder: Path, count: int) -> None:
    Image.new("L", (32, 32)).save(blank := io.BytesIO(), "BMP")
    for label in range(100):
        (folder / f"class {label}").mkdir(parents=True)
    for number in range(count):
        (folder / f"class {number % 100}" / f"{number}.bmp").write_bytes(blank.getvalue()[:-1024] + os.urandom(1024))


def check(folder: Path, cache: Path) -> str:
    command = [sys.executable, "-m", "dlstl", "data", str(folder)]
    process = subprocess.Popen(command, env={**os.environ, "DLSTL_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            images, cache = Path(scratch, "images"), Path(scratch, "cache")
            make(images, count)
            print(f"{count:,} files: {check(images, cache)}; again: {check(images, cache)}", flush=True)
