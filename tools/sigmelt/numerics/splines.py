"""Piecewise cubics through values on a uniform grid."""

import numpy as np

from libsigio.units import Floats

from .jit import kernel


def cubic_pieces(values: Floats) -> Floats:
    """Return the coefficients of 1, t, t², t³ on each interval: (..., n_points) → (..., n_points - 1, 4).

    The slopes are five-point differences, as in LAMMPS, so that a table means the same here as there.
    """
    slopes = np.gradient(values, axis=-1)
    slopes[..., 2:-2] = (
        values[..., :-4] - values[..., 4:] + 8 * (values[..., 3:-1] - values[..., 1:-3])
    ) / 12
    rise = np.diff(values)
    left = slopes[..., :-1]
    right = slopes[..., 1:]
    return np.stack([values[..., :-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise], axis=-1)


@kernel
def cubic_at(pieces: Floats, position: float) -> tuple[float, float]:
    """Return the value and the slope per step, `position` steps along. Past the end it goes on straight."""
    k = np.uint32(min(position, len(pieces) - 1.0) if position > 0 else 0.0)  # also for NaN
    past = position - float(k)
    t = min(past, 1.0)
    slope = pieces[k, 1] + t * (2 * pieces[k, 2] + 3 * t * pieces[k, 3])
    value = pieces[k, 0] + t * (pieces[k, 1] + t * (pieces[k, 2] + t * pieces[k, 3]))
    return value + slope * (past - t), slope


@kernel
def cubics_at(pieces: Floats, positions: Floats) -> tuple[Floats, Floats]:
    """As `cubic_at`, for a matrix of positions."""
    values = np.empty(positions.shape)
    slopes = np.empty(positions.shape)
    for row in range(positions.shape[0]):
        for column in range(positions.shape[1]):
            values[row, column], slopes[row, column] = cubic_at(pieces, positions[row, column])
    return values, slopes
