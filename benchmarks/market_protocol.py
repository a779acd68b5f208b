"""Check the Market reader and the scoring rule against the official `gt_query` files.

usage: python benchmarks/market_protocol.py
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from dlstl.data.read import read


def main() -> int:
    market = read("market")
    query, gallery = market.split("query"), market.split("gallery")
    folder = Path(gallery.column("path")[0]).parent
    official_names = np.array(sorted(file.name for file in folder.glob("*.jpg")))
    names = np.array([Path(path).name for path in gallery.column("path")])
    labels, cameras = gallery.column("label"), gallery.column("camera")
    dropped = set(official_names) - set(names)
    disagreeing = 0
    for path, label, camera, _ in query.table.to_numpy():
        same, here = labels == label, cameras == camera
        for kind, ours in (("good", set(names[same & ~here])), ("junk", set(names[same & here]))):
            indices = loadmat(folder.parent / "gt_query" / f"{Path(path).name.partition('.')[0]}_{kind}.mat")
            places = indices[f"{kind}_index"].ravel().astype(int)
            disagreeing += ours != set(official_names[places[places > 0] - 1]) - (dropped if kind == "junk" else set())
    print(f"{len(query):,} queries, {len(gallery):,} in the gallery, {len(dropped):,} dropped: {disagreeing} disagree")
    return bool(disagreeing)


if __name__ == "__main__":
    sys.exit(main())
