import logging
import os
import sys

import pytest
import torch
from made import QUICK, digit_folder

import dlstl
from dlstl.cli import main


def pytest_configure(config):
    """The workers, which start after this, share the cores."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // (config.option.numprocesses or 1))))
    # httpcore2 2.19 hands this to epoll when it reconnects, where more than 24 days overflows.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 2_000_000))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DLSTL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DLSTL_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process. Returns its exit code, stdout and stderr."""
    logger = logging.getLogger("dlstl")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(command, *more):
        monkeypatch.setattr(sys, "argv", ["dlstl", *command.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """Two folders of three classes: printed and handwritten."""
    folder = tmp_path_factory.mktemp("digits")
    names = {0: "zero", 1: "one", 7: "seven"}
    return digit_folder(folder / "print", "printed", names), digit_folder(folder / "hand", "handwritten", names)


@pytest.fixture(scope="session")
def run(digits, tmp_path_factory, own_cache):
    """A finished run on `digits`."""
    return dlstl.adapt(*digits, out=tmp_path_factory.mktemp("runs") / "run", settings=QUICK, device="cpu")
