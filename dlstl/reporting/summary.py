"""One result in a few lines and a table, the same in the terminal and at the top of a report."""

from dlstl.errors import some
from dlstl.reporting.counts import Counts, counts_of
from dlstl.reporting.next_steps import next_steps, report_command
from dlstl.runs.folder import Run
from dlstl.runs.results import Result

METRICS = {
    "accuracy": "Accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "known_accuracy": "Known classes",
    "unknown_accuracy": "New classes",
    "h_score": "H-score",
    "r1": "R1",
    "r5": "R5",
    "r10": "R10",
    "map": "mAP",
    "minp": "mINP",
}
_MOST_ROWS = 12  # of counts, in the terminal

Table = tuple[list[str], list[list[str]], str, list[str]]  # the header, the rows, the title and the notes


def sets_of(source: str | None, target: str | None) -> str:
    return " → ".join(dict.fromkeys(name for name in (source, target) if name))


def result_table(result: Result) -> Table:
    """Of scores alone, as `evaluate` gives them."""
    notes = [*accuracy_lines(result), *remarks(result), *(f"Warning: {text}" for text in warnings_of(result))]
    title = f"{sets_of(result.source, result.target)} ({result.task}"
    if result.metrics is None:
        return ["Result", "Value"], [["Scores", "unavailable"]], f"{title})", notes
    return *score_cells(result), f"{title}, split: {result.split})", notes


def run_table(result: Result) -> Table:
    """Of a run that has just finished: its scores or else its counts, the answer, and what to run next."""
    header, rows, title, notes = result_table(result)
    counts, identities = counts_of(Run(str(result.run))), result.task == "retrieve"
    lines = [count_line(counts, identities=identities)] if counts else []
    if counts and counts.labels and not identities:
        if result.metrics is None:
            header, rows = ["Label", "Images"], _count_rows(counts)
        else:
            lines.append(f"By class: {some((f'{name} ({count:,})' for name, count in counts.labels.items()), 6)}.")
    step = next_steps(result, new_groups=bool(counts and counts.groups))[0][1]
    ending = [f"Run: {result.run}", f"Report: {report_command(result)}", f"Next: {step}"]
    return header, rows, title, [*lines, *notes, *ending]


def score_cells(result: Result) -> tuple[list[str], list[list[str]]]:
    """A row each for the untrained encoder, the source's model and this one, where they were scored."""
    keys = [key for key in METRICS if key in (result.metrics or {})]
    models = {**earlier_scores(result), result.method or "embeddings": result.metrics or {}}
    rows = [[name, *(f"{each[key]:.1f}" if key in each else "" for key in keys)] for name, each in models.items()]
    return ["Model", *(METRICS[key] for key in keys)], rows


def earlier_scores(result: Result) -> dict[str, dict[str, float]]:
    source_only = result.source_only if result.method != "source-only" else None
    scores = {"untrained": result.baseline, "source only": source_only}
    scores["starting run"] = result.details.get("starting_run")
    return {name: each for name, each in scores.items() if each}


def count_line(counts: Counts, *, identities: bool) -> str:
    if identities:
        parts = [f"{counts.labelled:,} in {_some(len(counts.labels), 'identity', 'identities')}"]
        parts.append(f"{counts.doubtful:,} unmatched")
    else:
        parts = [f"{counts.labelled:,} labelled with {_some(len(counts.labels), 'class', 'classes')}"]
        parts.append(f"{counts.new:,} new in {_some(len(counts.groups), 'group')}" if counts.new else "none new")
        parts.append(f"{counts.doubtful:,} doubtful" if counts.doubtful else "none doubtful")
    parts += [f"{counts.unreadable:,} unreadable"] if counts.unreadable else []
    return f"{_some(counts.total, 'image')}: {', '.join(parts)}."


def accuracy_lines(result: Result) -> list[str]:
    metrics, estimate, lines = result.metrics or {}, result.estimate, []
    if "low" in metrics:
        interval = f"{metrics['low']:.1f} to {metrics['high']:.1f}"
        lines.append(f"By the audit, the accuracy is {metrics['accuracy']:.1f}% ({interval}, at 95% confidence).")
    if estimate:
        interval = f"{estimate['low']:.0f} to {estimate['high']:.0f}"
        about = f"about {estimate['accuracy']:.0f}% ({interval})"
        if "accuracy" in metrics:
            lines.append(f"The accuracy is {metrics['accuracy']:.1f}%. The estimate that uses no label was {about}.")
        else:
            lines.append(f"Estimated without labels, the accuracy is {about}.")
    if not metrics:
        lines.append("Scores and baselines are unavailable: the target has no labels to score against.")
    return lines


def warnings_of(result: Result) -> list[str]:
    """What a reader must not miss."""
    found = [_sentence(result.signs[key]) for key in ("warning", "kept") if result.signs.get(key)]
    if cause := result.signs.get("collapsed"):
        kept = f"after round {result.signs['kept_round']}" if "kept_round" in result.signs else "from before it"
        found.append(f"Adaptation collapsed, so this is the model {kept}: {cause}.")
    return found


def remarks(result: Result) -> list[str]:
    details, notes = result.details, []
    if result.metrics and "queries" in result.metrics:
        left_out = "".join(f"; {count:,} left out: {why}" for why, count in details.get("left_out", {}).items())
        notes.append(f"{result.metrics['queries']:,} queries scored{left_out}.")
    if result.metrics and (named := details.get("some_labels")):
        notes.append(f"A match is an image of the same label, of {details['labels']:,} such as {', '.join(named)}.")
    for kind, fault in (
        ("in_source", "are also in the source, which flatters the score"),
        ("under_two_labels", "have two labels"),
    ):
        if count := details.get("copies", {}).get(kind):
            notes.append(f"Copies: {count:,} images {fault}. `dlstl data` names them.")
    if cause := result.signs.get("settled"):
        notes.append(f"Stopped early: {cause}.")
    if details.get("only_in_source"):
        notes.append(f"Classes with no target image: {some(details['only_in_source'])}.")
    if details.get("only_in_target"):
        notes.append(f"Target labels that the model lacks, counted as wrong: {some(details['only_in_target'])}.")
    return notes


def _count_rows(counts: Counts) -> list[list[str]]:
    rows = list(counts.labels.items())
    if len(rows) > _MOST_ROWS:
        rest = rows[_MOST_ROWS - 1 :]
        rows[_MOST_ROWS - 1 :] = [(f"({len(rest):,} more)", sum(count for _, count in rest))]
    rows += [("(new)", counts.new), ("(doubtful)", counts.doubtful), ("(unreadable)", counts.unreadable)]
    return [[name, f"{count:,}"] for name, count in rows if count]


def _some(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:].rstrip(".") + "."
