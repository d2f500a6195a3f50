"""The radial networks depend on the distance alone, so tables of polynomials can stand in for them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial.polynomial import polyvander

from .network import Array, Unsupported

# Cubics need tables three times as large, and quintics more arithmetic. Both run slower.
_DEGREE = 4
_COUNTS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048)
# Of the slopes, relative to their size. It puts the forces' error near that of single precision.
_TOLERANCE = 2e-6


def fit_radial(functions: Sequence[Callable[[Array], Array]]) -> list[Array]:
    """Return the coarsest tables that are fine enough for all `functions` of r / cutoff.

    Each has shape (n_intervals, n_powers, n_weights).
    """
    for count in _COUNTS:
        tables = [_fit(function, count) for function in functions]
        if all(_slope_error(table) < _TOLERANCE for table in tables):
            return tables
    raise Unsupported("its radial functions are too rough to tabulate")


def _fit(function: Callable[[Array], Array], count: int) -> Array:
    # Chebyshev's extrema, which include both ends: the pieces join.
    nodes = (1 - np.cos(np.linspace(0, np.pi, _DEGREE + 1))) / 2
    values = function((np.arange(count)[:, None] + nodes).ravel() / count).reshape(count, _DEGREE + 1, -1)
    table: Array = np.linalg.inv(polyvander(nodes, _DEGREE)) @ values
    return table


def _slope_error(table: Array) -> float:
    """A piece's slope is worst at its ends, where it is off by half the jump to the next piece's."""
    slopes = table[1:, 1]
    errors = np.linalg.norm(np.arange(_DEGREE + 1) @ table[:-1] - slopes, axis=1) / 2
    # Against the largest slope from here outwards, because towards the cutoff all slopes vanish.
    sizes = np.maximum.accumulate(np.linalg.norm(slopes, axis=1)[::-1])[::-1]
    return float(np.max(errors / (sizes + sizes[len(sizes) // 2] + 1e-30)))
