"""`--audit`: which rows of a target are drawn, and the accuracy that their labels show."""

import numpy as np

from dlstl.data.cache import content_keys, digest_of
from dlstl.data.manifest import read_manifest
from dlstl.data.read import DataSpec
from dlstl.data.table import Data
from dlstl.errors import InputError, some
from dlstl.pipeline.given import read_given
from dlstl.pseudo_labels.audit import Audit
from dlstl.pseudo_labels.predicted import Decisions

_OVERLAP = 0.9  # with the sample drawn again. Another machine's rounding can move a few rows to another stratum.


def draw_audit(rows: Data, decisions: Decisions, count: int, seed: int) -> Audit:
    """A row's lot follows from its content, so the same sample can be drawn again after its folder has moved."""
    lots = np.array([int(digest_of(seed, key)[:12], 16) for key in content_keys(rows)]) / 16**12
    return Audit.draw(decisions.confidence.round(3), lots, count)


def audited(file: DataSpec, rows: Data, decisions: Decisions, classes: tuple[str, ...], seed: int) -> dict[str, float]:
    given, paths = read_given(file, rows, classes), rows.column("path")
    listed = read_manifest(str(file), known=set(paths))
    if empty := sorted(set(listed.column("path")) - set(listed.labelled().column("path"))):
        raise InputError(
            f"{file} has no label for {some(empty, 3)}. Leaving out hard images would flatter the result, "
            "so label every row. For an image of no known class, any new name will do."
        )
    audit = draw_audit(rows, decisions, len(listed), seed)
    answered = np.flatnonzero([path in given for path in paths])
    if np.isin(audit.rows, answered).mean() < _OVERLAP or len(set(audit.strata[answered])) <= audit.strata.max():
        raise InputError(
            f"{file} is not the sample that --audit {len(listed)} draws from {rows.name} for this run, "
            "so it would give no valid interval. Use the same RUN, target, --split and --seed, and keep every row."
        )
    right = np.array(classes, dtype=object)[decisions.guess[answered]] == [given[path] for path in paths[answered]]
    return dict(zip(("accuracy", "low", "high"), audit.accuracy(answered, right), strict=True))
