"""One result, as the cells of a table and the notes under it."""

from dlstl.errors import some
from dlstl.runs.results import Result

METRICS = {
    "accuracy": "Accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "r1": "R1",
    "r5": "R5",
    "r10": "R10",
    "map": "mAP",
    "minp": "mINP",
}
SIGNS = {
    "changed": "Labels changed",
    "rejected": "Rejected",
    "cut": "Graph edges between labels",
    "largest_class": "Largest class",
    "classes": "Classes in use",
    "outliers": "Outliers",
    "clusters": "Clusters",
    "cameras_per_cluster": "Cameras in a cluster",
}
COUNTS = ("classes", "clusters", "cameras_per_cluster")  # the other signs are shares


def result_table(result: Result) -> tuple[list[str], list[list[str]], str, list[str]]:
    """The header, the rows, the title and the notes."""
    sets = " → ".join(dict.fromkeys(name for name in (result.source, result.target) if name))
    notes = _notes(result)
    if result.metrics is None:
        rows = [[name, _sign(key, result.signs[key])] for key, name in SIGNS.items() if key in result.signs]
        return ["Result", "Value"], [["Scores", "unavailable"], *rows], f"{sets} ({result.task})", notes
    keys = [key for key in METRICS if key in result.metrics]
    scores = {"source only": result.source_only} if result.source_only and result.method != "source-only" else {}
    scores |= {"starting run": before} if (before := result.details.get("starting_run")) else {}
    scores[result.method or "embeddings"] = result.metrics
    rows = [[name, *(f"{metrics[key]:.1f}" for key in keys)] for name, metrics in scores.items()]
    return ["Model", *(METRICS[key] for key in keys)], rows, f"{sets} ({result.task}, split: {result.split})", notes


def _sign(key: str, value: float) -> str:
    return f"{round(value, 1):,}" if key in COUNTS else f"{value:.1%}"


def _notes(result: Result) -> list[str]:
    details, notes = result.details, []
    if result.metrics is None:
        notes.append("There are no target labels to score against.")
    elif "queries" in result.metrics:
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
    if cause := result.signs.get("collapsed"):
        kept = f"after round {result.signs['kept_round']}" if "kept_round" in result.signs else "from before it"
        notes.append(f"Adaptation collapsed, so this is the model {kept}: {cause}.")
    if cause := result.signs.get("settled"):
        notes.append(f"Stopped early: {cause}.")
    if details.get("only_in_source"):
        notes.append(f"Classes with no target image: {some(details['only_in_source'])}.")
    if details.get("only_in_target"):
        notes.append(f"Target labels that the model lacks, counted as wrong: {some(details['only_in_target'])}.")
    return [*notes, f"Run: {result.run}"] if result.run else notes
