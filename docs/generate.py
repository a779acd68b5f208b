"""Write commands.md and settings.md from the code: python docs/generate.py"""

from pathlib import Path

import typer
from pydantic import BaseModel

from dlstl.cli import app
from dlstl.methods.registry import METHODS, tasks_of
from dlstl.pseudo_labels.graph_labels import GraphLabels
from dlstl.recipes.load import recipe_names
from dlstl.recipes.settings import Alignments, Augment, Clustering, Net, Reranking, Schedule

NOTE = "<!-- Written by docs/generate.py. -->"

COMMANDS = f"""{NOTE}
# Commands

Results go to stdout, and notices and progress bars to stderr. The exit code is 0 on success, 2 for bad input and 1 for
a run that failed. `dlstl --install-completion` sets up your shell. [Your own data](data.md) explains DATA, and
[Settings](settings.md) explains `--recipe` and `--set`.
"""

SETTINGS = f"""{NOTE}
# Settings

Each layer overrides the one before it:

1. The values listed here.
2. The presets for your [kind of data](../dlstl/recipes/presets.py), and then the method's own, which stand beside it.
3. `--recipe`: a TOML file, a run to repeat, or one of {", ".join(f"`{name}`" for name in recipe_names())}.
4. Options such as `--backbone`, and `--set section.key=value`.

A run's `run.json` holds the outcome under `config`, and the presets that applied, with the reason for each, under
`presets`. `--recipe RUN` takes all of that run's settings; give `--source`, `--target` and any `--labels` again.

A recipe has the sections below, and may set `method_name`, `task`, `shots`,
`split`, `seed` and `pretrain_seed`, which is `seed` unless you set it. `predictions = false` saves the time
that labelling the whole target takes, where only the scores matter. `presets = false` skips the second
layer, as the papers' recipes do.

A table under `when.NAME` applies only to that
task, method, variant or device, to images that are `tall`, to a source with `few-images` of each identity, to a
`large-source` (20,000 images or more), or to a `modest-target` (under 3,000) or `small-target` (under 1,000), or
to a backbone that you `fine-tune`. Any other name is refused.

```toml
[adapt]
rounds = 30

[when.cuda.adapt]
batch = 256
```
"""


def commands() -> str:
    lines = [COMMANDS]
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        lines += [f"## {name}\n", f"{command.help}\n", f"```sh\n{command.epilog.removeprefix('Example: ')}\n```\n"]
        lines += ["| Takes | Meaning |", "|---|---|"]
        for parameter in sorted(command.params, key=lambda each: each.opts[0].startswith("-")):
            words = [word for word in (parameter.opts[0], parameter.metavar) if word]
            spelling = " ".join(words if words[0].startswith("-") else words[1:]).replace("|", r"\|")
            lines.append(f"| `{spelling}` | {parameter.help}{' Required.' * parameter.required} |")
        lines.append("")
    return "\n".join(lines)


def section(title: str, settings: type[BaseModel]) -> str:
    rows = [f"| `{name}` | {field.default} | {field.description} |" for name, field in settings.model_fields.items()]
    return "\n".join([f"## {title}\n", "| Key | Value | Meaning |", "|---|---|---|", *rows, ""])


def settings() -> str:
    sections = {"`model`": Net, "`align`": Alignments, "`augment`": Augment, "`pretrain` and `adapt`": Schedule}
    for method in METHODS:
        if method.Options.model_fields:
            sections[f"`method`: {method.name} ({', '.join(tasks_of(method))})"] = method.Options
    sections |= {
        "For `transduce`, with no section": GraphLabels,
        "For `transduce --task retrieve`, with no section": Clustering,
        "For `evaluate --rerank`, with no section": Reranking,
    }
    return "\n".join([SETTINGS, *(section(title, kind) for title, kind in sections.items())])


PAGES = {"commands.md": commands, "settings.md": settings}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), encoding="utf-8")
