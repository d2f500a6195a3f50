"""The best volume, and for hcp the best c/a, of a decoration on ideal sites."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from libsigio.units import Floats, Ints

from .mapping import Rejection
from .parents import IDEAL_C_OVER_A, Decoration

# Of atomic numbers, a cell and positions.
EnergyFunction = Callable[[Ints, Floats, Floats], float]

# In ln a and ln c/a. Over this step a metal's anharmonicity moves the vertex by 0.0003 Å.
_STEP = 0.006
# In steps. A parabola holds for about 6% in a, and no DFT set is strained by 30%.
_LONGEST_JUMP = 10
_FARTHEST = 45
_MAX_SCANS = 14


class NoMinimum(Rejection):
    """The energy falls without end, or is flat, along the scan."""


@dataclass(frozen=True)
class IdealCell:
    """A decoration on ideal sites at its best volume."""

    a_A: float
    c_over_a: float | None
    energy_eV_per_atom: float
    # Its second derivative in ln V.
    stiffness_eV: float


def scan_volume(
    decoration: Decoration, energy_eV: EnergyFunction, a_A: float, c_over_a: float | None
) -> IdealCell:
    """Return the ideal cell of lowest energy near the given constants, or raise NoMinimum.

    The scan is centred again until its parabola's vertex lies inside it.
    The grid does not depend on the start, so every frame of a decoration ends on the same point.
    """

    def constants(point: Floats | tuple[int, ...]) -> tuple[float, float | None]:
        a_A, *ratio = np.exp(_STEP * np.asarray(point)).tolist()
        return a_A, IDEAL_C_OVER_A * ratio[0] if ratio else None

    @cache
    def at(point: tuple[int, ...]) -> float:
        if not np.isfinite(found := energy_eV(decoration.numbers, *decoration.ideal_A(*constants(point)))):
            raise Rejection(f"the surrogate's energy is not finite at a = {constants(point)[0]:.3f} Å")
        return found

    start = np.log([a_A, (c_over_a or IDEAL_C_OVER_A) / IDEAL_C_OVER_A][: 1 + decoration.lattice.has_c_axis])
    centre = np.rint(start / _STEP).astype(int)
    visited = {}
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=len(centre))))
    for _ in range(_MAX_SCANS):
        visited[tuple(centre)] = jump = _toward_vertex(np.array([at(tuple(p)) for p in centre + offsets]))
        target = centre + np.rint(jump).astype(int)
        if tuple(target) in visited and np.abs(jump).max() < 1:
            # Midway between two grid points, each may point to the other.
            last = min(tuple(centre), tuple(target))
            vertex = last + visited[last]
            along = np.eye(len(centre), dtype=int)[0]
            curvature = np.diff([at(tuple(last + n * along)) for n in (-1, 0, 1)], 2)[0] / (3 * _STEP) ** 2
            n_atoms = len(decoration.numbers)
            lowest_eV = at.__wrapped__(tuple(vertex))
            return IdealCell(*constants(vertex), lowest_eV / n_atoms, float(curvature) / n_atoms)
        if np.abs(target - start / _STEP).max() > _FARTHEST:
            break
        centre = centre + np.sign(target - centre) if tuple(target) in visited else target
    raise NoMinimum("the surrogate has no minimum in volume near the frame's")


def _toward_vertex(energies: Floats) -> Floats:
    """Newton's step from the middle of 3 or 3 x 3 energies, or a long one downhill if there is none."""
    if len(energies) == 3:
        gradient = np.array([energies[2] - energies[0]]) / 2
        curvature = np.diff(energies, 2)[None]
    else:
        e = energies.reshape(3, 3)
        gradient = np.array([e[2, 1] - e[0, 1], e[1, 2] - e[1, 0]]) / 2
        cross = (e[2, 2] - e[2, 0] - e[0, 2] + e[0, 0]) / 4
        curvature = np.array([[*np.diff(e[:, 1], 2), cross], [cross, *np.diff(e[1], 2)]])
    if np.linalg.eigvalsh(curvature)[0] <= 0:
        return np.where(gradient > 0, -_LONGEST_JUMP / 2, _LONGEST_JUMP / 2)
    step = -np.linalg.solve(curvature, gradient)
    return np.asarray(step / max(1, np.abs(step).max() / _LONGEST_JUMP))
