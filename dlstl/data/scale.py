"""From pixels of more than 8 bits to 0-255. A set has one scale, so a brighter image stays brighter."""

from collections.abc import Sequence

import numpy as np

Scale = tuple[float, float]  # the values shown as black and as white

_USUAL: tuple[Scale, ...] = ((0.0, 1.0), (0.0, 255.0), (0.0, 65535.0))


def range_in_use(values: np.ndarray) -> Scale:
    """One image's darkest and brightest values, without NaN and the odd dead or hot pixel."""
    finite = values[np.isfinite(values) & (np.abs(values) < 1e30)]  # rasters mark a gap with the largest float
    if not finite.size:
        return 0.0, 0.0
    odd = min(1 + finite.size // 1000, (finite.size - 1) // 2)
    low, high = np.partition(finite, (odd, finite.size - 1 - odd))[[odd, finite.size - 1 - odd]]
    return (float(low), float(high)) if low < high else (float(finite.min()), float(finite.max()))


def range_of_set(ranges: Sequence[Scale]) -> Scale:
    """The range that a set's images use, without blank frames and the most extreme hundredth."""
    lows, highs = np.array([(low, high) for low, high in ranges if low < high] or ranges).T
    return float(np.quantile(lows, 0.01, method="lower")), float(np.quantile(highs, 0.99, method="higher"))


def scale_for(used: Scale) -> Scale:
    """The range in use; or 0-1, 0-255 or 0-65535 if it fills most of that, so that such images look as in a viewer."""
    low, high = used
    for black, white in _USUAL:
        if black <= low and high <= white and (low == high or high - low >= 0.75 * white):
            return black, white
    return (low, high) if low < high else (low - abs(low), high + abs(high))


def chosen_scale(used: Scale, scales: Sequence[Scale], *, saved: bool) -> Scale:
    """The first of `scales` that suits this range, or else its own. They are another set's, or `saved` with a run."""
    own = scale_for(used)
    return own if own in scales else next((scale for scale in scales if _fits(used, scale, loosely=saved)), own)


def _fits(used: Scale, scale: Scale, *, loosely: bool) -> bool:
    """Whether values in this range may come from the sensor that `scale` was made for.

    A whole set must lie nearly within the scale. Loosely, a few images may be much darker or brighter.
    """
    margin, dimmest = (1.0, 0.02) if loosely else (0.1, 0.5)
    margin *= scale[1] - scale[0]
    within = scale[0] - margin <= used[0] and used[1] <= scale[1] + margin
    return within and (used == (0, 0) or max(map(abs, used)) >= dimmest * max(map(abs, scale)))


def to_8_bits(values: np.ndarray, scale: Scale | None) -> np.ndarray:
    """NaN is black. With no scale, the image is a set of its own."""
    black, white = scale or scale_for(range_in_use(values))
    levels = (values.astype(np.float64) - black) * (255 / (white - black))
    return np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)
