"""Real harmonics: their names, their rotation, and their relation to the complex ones."""

from functools import cache

import numpy as np

from ..units import Complexes, Floats

# m = -l..l. Each is the polynomial of its name times a positive factor.
REAL_HARMONICS = {
    0: ["s"],
    1: ["y", "z", "x"],
    2: ["xy", "yz", "z^2", "xz", "x^2-y^2"],
    3: ["y(3x^2-y^2)", "xyz", "yz^2", "z^3", "xz^2", "z(x^2-y^2)", "x(x^2-3y^2)"],
}


def real_harmonics(angular_momentum: int, directions: Floats) -> Floats:
    """Return the harmonics at unit vectors (n, 3), shape (n, 2l+1), orthonormal up to one common factor."""
    x, y, z = directions.T
    if angular_momentum == 0:
        columns = [np.ones_like(x)]
    elif angular_momentum == 1:
        columns = [y, z, x]
    elif angular_momentum == 2:
        columns = [2 * x * y, 2 * y * z, (3 * z * z - 1) / 3**0.5, 2 * x * z, x * x - y * y]
    else:
        columns = [
            10**0.5 * y * (3 * x * x - y * y),
            240**0.5 * x * y * z,
            6**0.5 * y * (5 * z * z - 1),
            2 * z * (5 * z * z - 3),
            6**0.5 * x * (5 * z * z - 1),
            60**0.5 * z * (x * x - y * y),
            10**0.5 * x * (x * x - 3 * y * y),
        ]
    return np.column_stack(columns)


@cache
def _samples(angular_momentum: int) -> tuple[Floats, Floats]:
    z = np.linspace(-0.95, 0.95, 16)
    turn = 2.4 * np.arange(16)
    points = np.column_stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])
    return points, np.linalg.pinv(real_harmonics(angular_momentum, points))


def harmonics_of_axes(angular_momentum: int, axes: Floats) -> Floats:
    """Return the harmonics of the frame `axes` (rows x, y, z) as rows over those of the outer frame."""
    points, inverse = _samples(angular_momentum)
    return (inverse @ real_harmonics(angular_momentum, points @ axes.T)).T


def real_from_complex(angular_momentum: int) -> Complexes:
    """Return the real harmonics as rows over the complex ones, m = -l..l, with Condon-Shortley phases."""
    centre = angular_momentum
    matrix = np.zeros((2 * centre + 1, 2 * centre + 1), complex)
    matrix[centre, centre] = 1
    for m in range(1, centre + 1):
        matrix[centre + m, [centre - m, centre + m]] = np.array([1, (-1) ** m]) / 2**0.5
        matrix[centre - m, [centre - m, centre + m]] = np.array([1j, -1j * (-1) ** m]) / 2**0.5
    return matrix
