"""Everything that is worth checking on a GPU, unattended and in order of worth. With no GPU, it all runs small.

usage: python benchmarks/gpu.py OUT [PART ...] [--weights RESNET50.safetensors] [--minutes N]

Each check is a process with a time limit. Its output goes to OUT/report.md as soon as it ends, and a run that was cut
short goes on when the script is given the same OUT again. A machine with no network needs --weights, and the sets under
DLSTL_DATA; `photos` also needs the default encoder in the Hugging Face cache.
It exits with 1 unless every check passed.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import torch

from dlstl.engine.device import choose_device, describe

HERE = Path(__file__).parent
CUDA = choose_device("auto").type == "cuda"
# The command line, with all but 7 GiB of the card taken first: what is free on a card of 8 GB.
ON_8_GB = (
    "import torch; from dlstl.cli import main; "
    "taken = torch.cuda.is_available() and "
    "torch.empty(max(0, torch.cuda.mem_get_info()[0] - 7 * 2**30), dtype=torch.uint8, device='cuda'); main()"
)


def checks(out: Path, weights: Path | None) -> dict[str, list[list[str]]]:
    """The arguments to Python of each part's checks."""
    resnet = [f"--set=model.weights={weights.resolve()}"] if weights else []

    def adapt(name: str, source: str, target: str, *more: str) -> list[str]:
        options = [f"--source={source}", f"--target={target}", f"--out={out / name}", *more, *["--smoke"] * (not CUDA)]
        return ["-m", "dlstl", "adapt", *options]

    resnet += ["--set=model.backbone=resnet50.tv_in1k"] * bool(weights)  # which a CPU would not choose
    brief = [f"--set={stage}.{key}" for stage in ("pretrain", "adapt") for key in ("rounds=1", "steps=10")]
    training = [str(HERE / "training.py"), f"--steps={50 if CUDA else 2}", *resnet]
    tests = HERE.parent / ("tests" if CUDA else "tests/models")
    sizes = [(12_936, 2048), (1_000_000, 128)] if CUDA else [(2000, 64)]
    return {
        "tests": [["-m", "pytest", str(tests), "-k", which] for which in ("cuda", "not cuda")[not CUDA :]],
        "digits": [adapt("handwritten", "printed", "handwritten"), adapt("mnist", "svhn", "mnist")],
        "training": [training, *([*training, f"--compile={mode}"] for mode in ("default", "reduce-overhead") * CUDA)],
        "graph": [[str(HERE / "graph_devices.py"), str(rows), str(width)] for rows, width in sizes],
        "market": [
            adapt(f"market-{name}", "cuhk03", "market", f"--method={name}", *resnet) for name in ("selftrain", "cfsm")
        ],
        "memory": [
            ["-c", ON_8_GB, *adapt(f"8gb-{name}", "cuhk03", "market", f"--method={name}", *brief, *resnet)[2:]]
            for name in ("selftrain", "cfsm")
        ],
        "budget": [adapt("budget", "cuhk03", "market", "--minutes=4", *resnet)],
        "methods": [
            *(adapt(name, "printed", "handwritten", f"--method={name}") for name in ("transductive", "dann", "mmd")),
            adapt("swap", "printed", "handwritten", "--method=transductive", "--set=method.solver=swap"),
        ],
        "photos": [adapt("office", "amazon", "webcam")],
        "papers": [
            adapt("sener-svhn", "svhn", "mnist", "--recipe=sener-svhn"),
            adapt("cfsm-reid", "cuhk03", "market", "--recipe=cfsm-reid", *resnet),
        ],
    }


@contextmanager
def busy_shares() -> Iterator[list[int]]:
    """Afterwards, the list holds the percentage of each second for which the first card was at work."""
    shares: list[int] = []
    if not CUDA:
        yield shares
        return
    query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop=1"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield shares
        finally:
            watcher.terminate()
        shares += [int(word) for word in watcher.communicate()[0].split() if word.isdecimal()]


def check(arguments: list[str], minutes: float) -> tuple[bool, str]:
    """Whether it passed, and its section of the report."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, busy_shares() as shares:
        try:
            code = subprocess.run(
                [sys.executable, *arguments], stdout=output, stderr=output, timeout=60 * minutes
            ).returncode
            outcome = f"Failed with {code}" if code else "Passed"
        except subprocess.TimeoutExpired:
            outcome = "Was cut short"
        output.seek(0)
        last = "".join(output.readlines()[-45:])
    busy = f", with the card {mean(shares):.0f}% busy" if shares else ""
    summary = f"{outcome} in {time.perf_counter() - started:.0f} s{busy}."
    return outcome == "Passed", f"`python {' '.join(arguments)}`\n\n{summary}\n\n```text\n{last}```\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(checks(Path(), None)))
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--minutes", type=float, default=8, help="the limit on each check")
    arguments = parser.parse_args()
    known = checks(arguments.out, arguments.weights)
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"there is no part {min(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("DLSTL_CACHE", str(arguments.out.resolve() / "cache"))

    def say(text: str) -> None:
        print(text, flush=True)
        with (arguments.out / "report.md").open("a", encoding="utf-8") as report:
            print(text, file=report)

    faiss = "with" if importlib.util.find_spec("faiss") else "without"
    say(f"# {describe(choose_device('auto'))}, torch {torch.__version__}, {faiss} FAISS\n")
    failures = 0
    for part in arguments.parts or known:
        say(f"## {part}\n")
        for command in known[part]:
            passed, section = check(command, arguments.minutes)
            failures += not passed
            say(section)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
