"""Near copies among an identity's images, such as the frames of a burst. One is too easy a match for another."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlstl.blocks import blocks
from dlstl.data.cache import load_inputs
from dlstl.data.table import Data

_THUMBNAIL = (16, 16)
_NEAR = 0.3  # of the distance between two different shots of one identity
_CELLS = 2**22


def shots(rows: Data) -> np.ndarray:
    """A number for each row, shared by near copies, in order of first appearance. No model has a say in it."""
    points = load_inputs(rows, _THUMBNAIL).reshape(len(rows), -1)
    identities = [each for each in rows.table.groupby("label").indices.values() if len(each) > 1]
    if not identities:
        return np.arange(len(rows))
    rng = np.random.default_rng(0)
    apart = [
        np.linalg.norm(np.diff(points[rng.permutation(each)[:100]].astype(np.float32), axis=0), axis=1)
        for each in identities
    ]
    near = _NEAR * np.quantile(np.concatenate(apart), 0.75)  # the shorter distances may be those within bursts
    first = np.arange(len(rows))
    for each in identities:
        own = points[each].astype(np.float64)
        squares = np.square(own).sum(axis=1)
        for part in blocks(len(each), _CELLS // len(each)):
            close = squares[part, None] + squares - 2 * own[part] @ own.T < near**2
            first[each[part]] = np.where(close.any(axis=1), each[close.argmax(axis=1)], each[part])
    links = coo_array((np.ones(len(rows)), (np.arange(len(rows)), first)), shape=(len(rows), len(rows)))
    return pd.factorize(connected_components(links, directed=False)[1])[0]
