"""Folders of images. Labels come from the tree's shape, from file names, or from the label files inside."""

from dataclasses import replace
from pathlib import Path

from dlstl.data import reid_names
from dlstl.data.boxes import boxes_in
from dlstl.data.choices import Choices, check_choices
from dlstl.data.layout import MARKET_LAYOUT, VERI_LAYOUT, Layout
from dlstl.data.manifest import read_manifest
from dlstl.data.names import split_named
from dlstl.data.table import Data, Row, Skipped, table_of
from dlstl.data.tree import list_tree
from dlstl.errors import InputError, some

# Hugging Face's and Roboflow's. Any other table is read only when it is given as DATA.
_LABEL_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def read_folder(folder: Path, choices: Choices | None = None, name: str | None = None) -> Data:
    """`name` is that of the archive that the folder was unpacked from, whose lone top folder is no label."""
    packed = name is not None
    name, choices = name or str(folder), choices or {}
    check_choices(name, choices, "label")
    skipped: Skipped = {}
    tree = list_tree(folder.resolve(), skipped)
    layout = Layout(name, tree.path, skipped)
    if packed and not choices and not tree.images and len(tree.folders) == 1 and not split_named(tree.folders[0].name):
        tree = tree.folders[0]
    rows = list(layout.at_levels(tree, choices["label"]) if choices else layout.rows(tree))
    reasons = list(layout.reasons)
    labelled = any(label for _, label, _, _ in rows)
    if not labelled and not choices:
        others = skipped.get("not an image", [])
        if (boxes := boxes_in(name, tree.path, rows, others)) is not None:
            return replace(boxes, reading="; ".join([*reasons, boxes.reading]))
        if files := [file for file in others if Path(file).name.lower() in _LABEL_FILES]:
            skipped["not an image"] = sorted(set(others) - set(files))
            rows, reason = _with_label_files(rows, files)
            reasons.append(reason)
    searched = any(split == "query" for *_, split in rows) or tree.name in {*MARKET_LAYOUT, *VERI_LAYOUT, "gallery"}
    unnamed = choices.get("label") == "none" or any(camera for _, _, camera, _ in rows)
    if (labelled or searched) and not unnamed and reid_names.names_agree(rows):
        rows = reid_names.from_names(rows, skipped)
        reasons.append(f"names like {reid_names.EXAMPLE} give the {'' if labelled else 'identities and '}cameras")
    if not choices and not any(label for _, label, _, _ in rows):
        reasons.append("no folder names a label, so the images are unlabelled")
    skipped = {reason: paths for reason, paths in skipped.items() if paths}
    return Data(name, table_of(rows), skipped=skipped, reading="; ".join(reasons))


def _with_label_files(rows: list[Row], files: list[str]) -> tuple[list[Row], str]:
    """Images that the files do not list stay unlabelled."""
    paths = {path for path, *_ in rows}
    try:
        tables = [read_manifest(file, known=paths) for file in files]
    except InputError as error:
        raise InputError(f"{error} To read the folder without that file, add :label=none to its name.") from None
    listed = {path: cells for data in tables for path, *cells in data.table.itertuples(index=False)}
    described = [(path, *listed.get(path, ("", "", "")), split) for path, _, _, split in rows]
    rows = [(path, label, camera, split or by_folder) for path, label, camera, split, by_folder in described]
    return rows, f"{some(sorted({Path(file).name for file in files}))} describes the images: {tables[0].reading}"
