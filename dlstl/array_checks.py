"""Refuse arrays that would give a wrong answer in silence, or send a compiled kernel out of bounds."""

import numpy as np
from numpy.typing import ArrayLike

from dlstl.errors import InputError


def checked_matrix(values: ArrayLike, name: str) -> np.ndarray:
    """`values` as a contiguous float32 (rows, width) array that is finite and not empty."""
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = np.ascontiguousarray(values, dtype=np.float32)
        if matrix.ndim != 2 or matrix.size == 0:
            raise InputError(f"{name}: expected a (rows, width) array that is not empty, got shape {matrix.shape}.")
        # A row's sum is finite only if its entries are, and needs no mask as large as the matrix.
        suspects = np.flatnonzero(~np.isfinite(np.einsum("ij->i", matrix)))
    for row in suspects:
        if not np.isfinite(matrix[row]).all():
            raise InputError(f"{name}, row {row}: holds a NaN or infinite value (rows count from 0).")
    return matrix


def checked_pair(first: ArrayLike, second: ArrayLike, names: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices whose rows can be compared."""
    a, b = checked_matrix(first, names[0]), checked_matrix(second, names[1])
    if a.shape[1] != b.shape[1]:
        raise InputError(
            f"The widths differ: {a.shape[1]} for {names[0]}, {b.shape[1]} for {names[1]}. Embed both with one model."
        )
    return a, b


def checked_codes(values: ArrayLike, name: str, rows: int | None = None, *, below: int | None = None) -> np.ndarray:
    """Labels, cameras or ids as an int64 (rows,) array in which -1 means none."""
    codes = np.asarray(values)
    if codes.ndim != 1 or (codes.size and codes.dtype.kind not in "iu"):
        raise InputError(f"{name}: expected one integer for each row, got {codes.dtype} of shape {codes.shape}.")
    if rows is not None and len(codes) != rows:
        raise InputError(f"{name}: {len(codes)} values for {rows} rows.")
    codes = np.ascontiguousarray(codes, dtype=np.int64)
    bad = codes < -1 if below is None else (codes < -1) | (codes >= below)
    if bad.any():
        row = int(bad.argmax())
        allowed = "0 or more" if below is None else f"0 to {below - 1}"
        raise InputError(f"{name}, row {row}: {codes[row]} is out of range. Use {allowed}, or -1 for none.")
    return codes
