"""Whether two structures are one crystal, whatever their orientation, origin, cell vectors and atom order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from libsigio.structure import Structure
from libsigio.units import Floats, Ints

from .alignment import nearest_orthogonal

# The most by which a rattled copy differs. Both are well below what would pair an atom with its neighbour.
_RATTLE_A = 0.7
_RATTLE_STRAIN = 0.15


@dataclass(frozen=True)
class SiteMap:
    """For each atom of a target: its atom in a source, and the rotation from source to target vectors."""

    atoms: Ints
    rotations: Floats  # (n_atoms, 3, 3)


def match_structures(source: Structure, target: Structure, tolerance_A: float = 0.01) -> SiteMap | None:
    """Map one description of a crystal on another, or return None. The plainest map is tried first."""
    if source.composition != target.composition:
        return None
    strain = tolerance_A / (target.volume_A3_per_atom * len(target.symbols)) ** (1 / 3)
    if abs(source.volume_A3_per_atom / target.volume_A3_per_atom - 1) > 3 * strain:
        return None
    maps = (
        _map_atoms(source, cell, target, tolerance_A, strain) for cell in _settings(source, target, strain)
    )
    return next(filter(None, maps), None)


def match_loosely(source: Structure, target: Structure) -> SiteMap | None:
    """Map a strained and rattled copy that has the same choice of cell vectors, or return None."""
    if source.composition != target.composition:
        return None
    return _map_atoms(source, source.cell, target, _RATTLE_A, _RATTLE_STRAIN)


def _settings(source: Structure, target: Structure, strain: float) -> Iterator[Floats]:
    """Yield the choices of the source's cell vectors that may have the shape of the target's."""
    yield source.cell
    from ase.geometry import minkowski_reduce

    (ours, _), (theirs, change) = (minkowski_reduce(structure.cell) for structure in (source, target))
    vectors = np.array(list(product(range(-1, 2), repeat=3))) @ np.array(ours)
    ratios = np.linalg.norm(vectors, axis=1) / np.linalg.norm(theirs, axis=1)[:, None]
    cells = [
        np.linalg.solve(change, rows) for rows in product(*(vectors[abs(r - 1) <= strain] for r in ratios))
    ]
    yield from sorted(cells, key=lambda cell: float(np.linalg.norm(cell - target.cell)))


def _map_atoms(
    source: Structure, cell: Floats, target: Structure, tolerance_A: float, strain: float
) -> SiteMap | None:
    target_cell = target.cell
    deformation = np.linalg.solve(target_cell, cell)
    if abs(np.linalg.svd(deformation, compute_uv=False) - 1).max() > strain:
        return None
    ours = source.positions @ np.linalg.inv(cell)
    theirs = target.fractional
    unlike = np.array(target.symbols)[:, None] != np.array(source.symbols)

    def partners(shift: Floats, atoms: slice) -> Ints | None:
        gaps = theirs[atoms, None] - ours - shift
        gaps_A = np.linalg.norm((gaps - np.rint(gaps)) @ target_cell, axis=2) + 1e9 * unlike[atoms]
        return gaps_A.argmin(axis=1) if gaps_A.min(axis=1).max() <= tolerance_A else None

    anchor = int(unlike.sum(axis=1).argmax())
    for shift in [np.zeros(3), *(theirs[anchor] - ours[~unlike[anchor]])]:
        # A few atoms rule out most origins cheaply.
        if partners(shift, slice(None, None, 1 + len(theirs) // 8)) is None:
            continue
        if (atoms := partners(shift, slice(None))) is not None and len(set(atoms.tolist())) == len(atoms):
            return SiteMap(atoms, np.broadcast_to(nearest_orthogonal(deformation), (len(atoms), 3, 3)))
    return None
