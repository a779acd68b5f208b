"""The peak memory of `dlstl adapt` on Market's training images, and on the same listed many times over. Linux only.

usage: python benchmarks/memory.py [TIMES ...] [--task retrieve] [--backbone NAME]

Pages of the image cache are left out, since the system drops those when it needs the room. The runs are short, and the
net is the built-in one unless another is named, because neither changes how memory grows.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from dlstl.data.read import read

SHORT = ["model.size=[128,64]", "pretrain.rounds=1", "pretrain.steps=10", "adapt.rounds=1", "adapt.steps=20"]


def peak_gigabytes(command: list[str], cache: Path) -> float:
    peak = 0
    with subprocess.Popen(command, env={**os.environ, "DLSTL_CACHE": str(cache)}, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            held = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(held[1]) if held else 0)
            time.sleep(0.02)
    if child.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return peak * 1024 / 1e9


def main(multiples: list[int], task: str, backbone: str) -> None:
    train = read("market").split("train").table
    print("| Target images | Pixels on disk, GB | Peak memory, GB |\n|--:|--:|--:|")
    for times in multiples:
        with tempfile.TemporaryDirectory() as scratch:
            source, target, run, cache = (Path(scratch, name) for name in ("source.csv", "target.csv", "run", "cache"))
            train[:1000].to_csv(source, index=False)
            pd.concat([train.assign(label="")] * times + [train[:1000].assign(split="test")]).to_csv(
                target, index=False
            )
            command = [sys.executable, "-m", "dlstl", "adapt", f"--source={source}", f"--target={target}"]
            command += [f"--out={run}", f"--task={task}", f"--backbone={backbone}", *(f"--set={one}" for one in SHORT)]
            peak = peak_gigabytes(command, cache)
            rows = times * len(train)
            print(f"| {rows:,} | {rows * 128 * 64 * 3 / 1e9:.2f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("times", nargs="*", type=int, default=[1, 10])
    parser.add_argument("--task", default="classify")
    parser.add_argument("--backbone", default="small")
    arguments = parser.parse_args()
    main(arguments.times, arguments.task, arguments.backbone)
