"""The parent lattices, and a decoration of their sites."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from libsigio.formats.lattice_labels import Parent
from libsigio.units import Floats, Ints

IDEAL_C_OVER_A = float(np.sqrt(8 / 3))


@dataclass(frozen=True)
class Lattice:
    name: Parent
    # Rows, for a = 1 and, in hcp, c = 1.
    vectors: tuple[tuple[float, float, float], ...]
    # The sites of the primitive cell, in sixths of its vectors.
    sixths: tuple[tuple[int, int, int], ...]
    # Three strong reflections of one length that span the reciprocal lattice.
    reflections: tuple[tuple[int, int, int], ...]
    # The nearest-neighbour distance at unit volume per atom.
    spacing: float

    @property
    def has_c_axis(self) -> bool:
        """Whether c/a is free, as in hcp."""
        return len(self.sixths) > 1

    @cached_property
    def basis(self) -> Floats:
        """The sites' fractional coordinates in the primitive cell, shape (n_sites, 3)."""
        return np.asarray(np.divide(self.sixths, 6))

    def primitive_A(self, a_A: float, c_over_a: float | None = None) -> Floats:
        """Return the primitive vectors as rows, shape (3, 3). Without `c_over_a`, hcp has the ideal one."""
        stretch = (c_over_a or IDEAL_C_OVER_A) if self.has_c_axis else 1
        return np.asarray(a_A * np.array(self.vectors) * [1, 1, stretch])

    def a_A(self, volume_A3_per_atom: float, c_over_a: float | None = None) -> float:
        """Return the lattice constant that gives this volume."""
        unit = abs(np.linalg.det(self.primitive_A(1, c_over_a))) / len(self.sixths)
        return float(np.cbrt(volume_A3_per_atom / unit))


_AXES = (1, 0, 0), (0, 1, 0), (0, 0, 1)
# The vectors and the origin are those of ase.build.bulk.
LATTICES = {
    "bcc": Lattice(
        "bcc", ((-0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0.5, 0.5, -0.5)), ((0, 0, 0),), _AXES, 1.0911
    ),
    "fcc": Lattice("fcc", ((0, 0.5, 0.5), (0.5, 0, 0.5), (0.5, 0.5, 0)), ((0, 0, 0),), _AXES, 1.1225),
    "hcp": Lattice(
        "hcp",
        ((1, 0, 0), (-0.5, 0.75**0.5, 0), (0, 0, 1)),
        ((0, 0, 0), (2, 4, 3)),
        ((1, 0, 1), (0, 1, 1), (-1, 1, 1)),
        1.1225,
    ),
}


@dataclass(frozen=True)
class Decoration:
    """Elements on all the sites of a supercell."""

    lattice: Lattice
    supercell: Ints  # (3, 3): the cell's vectors (rows) in primitive ones
    sites: Ints  # (n_atoms, 4): the primitive cell of each atom, then its site in that cell
    numbers: Ints  # (n_atoms,)

    def ideal_A(self, a_A: float, c_over_a: float | None = None) -> tuple[Floats, Floats]:
        """Return the cell and the positions, in the lattice's standard orientation."""
        primitive_A = self.lattice.primitive_A(a_A, c_over_a)
        return self.supercell @ primitive_A, self.sixths / 6 @ primitive_A

    @cached_property
    def sixths(self) -> Ints:
        """Each atom's place in sixths of the primitive vectors, shape (n_atoms, 3)."""
        return np.asarray(6 * self.sites[:, :3] + np.array(self.lattice.sixths)[self.sites[:, 3]])

    @cached_property
    def _index(self) -> tuple[Ints, int, Ints, Ints]:
        volume = round(np.linalg.det(self.supercell))
        adjugate = np.rint(np.linalg.inv(self.supercell) * volume).astype(np.int64)
        codes = _codes(self.sixths, adjugate, 6 * abs(volume))
        order = np.argsort(codes)
        return adjugate, 6 * abs(volume), codes[order], order

    @property
    def is_one_to_one(self) -> bool:
        """Whether every site of the supercell holds exactly one atom."""
        _, period, codes, _ = self._index
        return period // 6 * len(self.lattice.sixths) == len(codes) and bool(np.diff(codes).all())

    def atoms_at(self, sixths: Ints) -> Ints:
        """Return the atom on each place (..., 3) of the periodic crystal, or -1 where that is no site."""
        adjugate, period, codes, order = self._index
        wanted = _codes(sixths, adjugate, period)
        found = np.searchsorted(codes, wanted) % len(codes)
        return np.where(codes[found] == wanted, order[found], -1)


def _codes(sixths: Ints, adjugate: Ints, period: int) -> Ints:
    """One integer per place, the same for its periodic images."""
    return np.asarray(sixths @ adjugate % period @ np.array([period**2, period, 1]))
