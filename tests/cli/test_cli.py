import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from made import QUICK_FLAGS, blobs, save

DIGITS = "adapt --source printed --target handwritten"


def modules_after(command):
    script = "import sys\nfrom dlstl.cli import main\ntry: main()\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_light_commands_load_nothing_heavy():
    assert not modules_after("--help") & {"numpy", "pandas", "pydantic", "torch"}
    blobs("e", np.repeat(["a", "b"], 20))
    for command in ("transduce --source e.npz --target e.npz", "evaluate --target e.npz --rerank"):
        assert not modules_after(command) & {"torch", "faiss", "sklearn", "matplotlib"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{DIGITS} --method selftrian", "Did you mean selftrain?"),
        (f"{DIGITS} --task clasify", "Did you mean classify?"),
        (f"{DIGITS} --backbone resnet81", "Did you mean resnet18?"),
        (f"{DIGITS} --set adapt.round=3", "Did you mean adapt.rounds?"),
        (f"{DIGITS} --set lr=3", "Did you mean pretrain.lr or adapt.lr?"),
        (f"{DIGITS} --set method.neighbors=3", "Did you mean method.neighbours?"),
        (f"{DIGITS} --set adapt.lr=-1", "adapt.lr cannot be -1"),
        (f"{DIGITS} --set adapt.lr", "write key=value"),
        (f"{DIGITS} --set method.neighbours=5000", "less than or equal to 1024"),
        (f"{DIGITS} --recipe cfsm-svhn-mnits", "Did you mean cfsm-svhn-mnist?"),
        (f"{DIGITS} --device cuda:99", "Use --device cpu"),
        (f"{DIGITS} --device gpu", "choose auto, cpu"),
        (f"{DIGITS} --split test", "no rows in the split test"),
        (f"{DIGITS} --task few-shot", "--labels or --shots"),
        (f"{DIGITS} --shots 500", "has only 178"),
        (f"{DIGITS} --labels missing.csv", "missing.csv"),
        (f"{DIGITS} --from nowhere", "nowhere is not a run"),
        (f"{DIGITS} --task retrieve --method transductive", "cannot do the task retrieve"),
        ("adapt --source printed:0-4 --target handwritten:5-9", "--task few-shot"),
        ("adapt --source market --target duke", "bounding_box_train"),
        ("evaluate --query printed", "both --query and --gallery"),
        ("evaluate --target printed", "Give a RUN, or --backbone"),
        ("evaluate --target printed --backbone small", "no weights until it is trained"),
        ("embed r printed --out e.csv", "must end in .npz"),
        ("report . --format htlm", "Did you mean html?"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(command, message, cli):
    code, out, err = cli(command)
    assert (code, out, err.count("Error:")) == (2, "", 1)
    assert message in err
    assert not Path("runs").exists()


def test_a_flat_target_gets_predictions_and_no_scores(digits, cli):
    for number, file in enumerate(Path(digits[1]).glob("*/*")):
        Path("flat").mkdir(exist_ok=True)
        Path(f"flat/{number}.png").write_bytes(file.read_bytes())
    code, out, err = cli(f"adapt --source {digits[0]} --target flat --task classify --out r {QUICK_FLAGS}")
    assert (code, "unavailable" in out, "72 images: " in out, "\x1b" in out + err) == (0, True, True, False)
    assert len(Path("r/predictions.csv").read_text().splitlines()) == 1 + 72
    assert out.splitlines()[-1].startswith("Next: dlstl review r --target flat")
    assert "Images of each class" in cli("report r --format html")[1]


def test_a_recipe_file_as_windows_saves_it(cli):
    Path("r.toml").write_bytes("\ufeffseed = 3\r\n\r\n[Adapt]\r\nLR = 0.5\r\n[when.cfsm.adapt]\r\nlr = 9\r\n".encode())
    assert cli(f"{DIGITS} --recipe r.toml --smoke --out r --set adapt.decay=0")[0] == 0
    config = json.loads(Path("r/run.json").read_text())["config"]
    assert (config["seed"], config["adapt"]["lr"], config["adapt"]["decay"]) == (3, 0.5, 0)


def test_data_counts_what_it_finds(cli):
    for name in ("f/[red]/a.png", "f/[red]/b.png", "f/c.png"):
        save(name)
    Path("f/notes.txt").touch()
    out = cli("data f")[1]
    assert all(text in out for text in ("[red] (2)", "Unlabelled: 1", "Skipped 1, not an image"))
    known = json.loads(cli("data --json")[1])
    assert (known["printed"]["present"], known["market"]["present"]) == (True, False)


def test_a_closed_pipe_ends_quietly():
    blobs("e", np.repeat(["a", "b"], 200))
    command = [sys.executable, "-m", "dlstl", "search", "--query", "e.npz", "--gallery", "e.npz", "--top", "300"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"query,rank,match,score,confidence\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
