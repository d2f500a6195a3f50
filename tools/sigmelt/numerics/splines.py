"""Cubic splines on a uniform grid: through tabulated values (Hermite), or from coefficients (B-splines).

Within an interval, t runs from 0 to 1, and every slope is by t: divide it by the grid's step. `cubic` and
`bspline_weights` take numbers, arrays and tensors alike. Kernels call their compiled forms.
"""

from typing import Any

import numpy as np

from libsigio.units import Floats

from .jit import kernel


def cubic(c0: Any, c1: Any, c2: Any, c3: Any, t: Any) -> tuple[Any, Any]:
    """Return the value and the slope of c0 + c1 t + c2 t² + c3 t³, by Horner's rule."""
    inner = t * c3 + c2
    outer = t * inner + c1
    return t * outer + c0, outer + t * (inner + t * c3)


def bspline_weights(t: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the values, and then the slopes, of the four cubic B-splines that are not zero on an interval.

    On interval k, a spline is the sum of the values times its coefficients k to k + 3.
    """
    s = 1 - t
    values = (s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6)
    slopes = (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2)
    return values, slopes


compiled_cubic = kernel(cubic)
compiled_bspline_weights = kernel(bspline_weights)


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
    """Return the value and the slope of `cubic_pieces`, `position` steps along the grid.

    Past the grid's end the function is extrapolated linearly.
    """
    k = np.uint32(min(position, len(pieces) - 1.0) if position > 0 else 0.0)  # also for NaN
    past = position - float(k)
    t = min(past, 1.0)
    value, slope = compiled_cubic(pieces[k, 0], pieces[k, 1], pieces[k, 2], pieces[k, 3], t)
    return value + slope * (past - t), slope


@kernel
def cubic_within(pieces: Floats, position: float) -> tuple[float, float]:
    """Return what `cubic_at` does, sooner, for a position that is known to lie on the grid."""
    k = min(np.uint32(position), np.uint32(len(pieces) - 1))
    return compiled_cubic(pieces[k, 0], pieces[k, 1], pieces[k, 2], pieces[k, 3], position - float(k))


@kernel
def cubics_at(pieces: Floats, positions: Floats) -> tuple[Floats, Floats]:
    """Return the values and the slopes that `cubic_at` gives, each in the shape of the matrix `positions`."""
    values = np.empty(positions.shape)
    slopes = np.empty(positions.shape)
    for row in range(positions.shape[0]):
        for column in range(positions.shape[1]):
            values[row, column], slopes[row, column] = cubic_at(pieces, positions[row, column])
    return values, slopes
