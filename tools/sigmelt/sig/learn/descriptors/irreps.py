"""The parts of a shell's symmetric matrices that rotate as l = 0, 2, ..., 2 l_shell."""

from functools import cache

import numpy as np

from libsigio.dmft.orbitals import harmonics_of_axes, real_harmonics
from libsigio.units import Floats


def unit_harmonics(angular_momentum: int, directions: Floats) -> Floats:
    """Return the real harmonics of unit vectors (..., 3) as unit vectors (..., 2l+1)."""
    values = real_harmonics(angular_momentum, directions.reshape(-1, 3))
    return values.reshape(*directions.shape[:-1], 2 * angular_momentum + 1) / _norm(angular_momentum)


@cache
def _norm(angular_momentum: int) -> float:
    return float(np.linalg.norm(real_harmonics(angular_momentum, np.eye(3)[:1])))


@cache
def generators(angular_momentum: int) -> Floats:
    """Return the generators of rotations about x, y and z on the real harmonics, shape (3, size, size)."""
    # Central differences with this step are good to about 1e-10.
    step = 1e-5
    turns = [step * np.cross(axis, np.eye(3)) for axis in np.eye(3)]
    forth = np.array([harmonics_of_axes(angular_momentum, np.eye(3) + turn) for turn in turns])
    back = np.array([harmonics_of_axes(angular_momentum, np.eye(3) - turn) for turn in turns])
    return np.asarray((forth - back) / (2 * step))


@cache
def projectors(angular_momentum: int) -> Floats:
    """Return the projectors on l = 2, 4, ... of flattened matrices, shape (l_shell, size², size²)."""
    unit = np.eye(2 * angular_momentum + 1)
    casimir = np.zeros((unit.size, unit.size))
    for generator in generators(angular_momentum):
        on_matrices = np.kron(generator, unit) + np.kron(unit, generator)
        casimir += on_matrices.T @ on_matrices
    values, vectors = np.linalg.eigh(casimir)
    spans = [vectors[:, abs(values - k * (k + 1)) < 0.5] for k in range(2, len(unit), 2)]
    return np.array([span @ span.T for span in spans]).reshape(-1, unit.size, unit.size)
