"""A periodic cell of one element, the lattices that it starts from, and their supercells."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from ase.geometry import cell_to_cellpar, cellpar_to_cell

from libsigio.units import Floats

PHASES = "solid", "liquid"
# A smaller periodic cell stays ordered, however hot it is.
FEWEST_LIQUID_ATOMS = 32
# Edges in units of the bond, and sites. The third axis is normal to the interfaces of a coexistence cell.
# For hcp those are prism planes: a basal plane grows with stacking faults, and more slowly.
LATTICES = {
    "fcc": ([2**0.5] * 3, [[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]]),
    "bcc": ([(4 / 3) ** 0.5] * 3, [[0, 0, 0], [0.5, 0.5, 0.5]]),
    "hcp": ([(8 / 3) ** 0.5, 3**0.5, 1], [[0, 0, 0], [0, 0.5, 0.5], [0.5, 1 / 6, 0.5], [0.5, 2 / 3, 0]]),
}


@dataclass(frozen=True)
class Cell:
    """The first two vectors lie in the xy plane. Positions are never wrapped, so they show diffusion."""

    vectors_A: np.ndarray  # (3, 3), rows
    positions_A: np.ndarray  # (n_atoms, 3)

    def __len__(self) -> int:
        return len(self.positions_A)

    @property
    def extents_A(self) -> Floats:
        """Along x, y and z. Their product is the volume."""
        return self.vectors_A.diagonal()

    @property
    def volume_A3_per_atom(self) -> float:
        return abs(float(np.linalg.det(self.vectors_A))) / len(self)

    @property
    def spacing_A(self) -> float:
        return float(self.volume_A3_per_atom ** (1 / 3))

    @property
    def fractions(self) -> Floats:
        return np.asarray(self.positions_A @ np.linalg.inv(self.vectors_A) % 1)

    def stretched(self, factors: Floats | float) -> Self:
        """By one factor, or one each for x, y and z."""
        return replace(self, vectors_A=self.vectors_A * factors, positions_A=self.positions_A * factors)

    def atoms(self, element: str) -> Atoms:
        numbers = np.full(len(self), atomic_numbers[element])
        return Atoms(numbers=numbers, positions=self.positions_A, cell=self.vectors_A, pbc=True)


def named_lattice(name: str, element: str) -> Cell:
    """Return the lattice at about the element's ordinary density."""
    edges, sites = LATTICES[name]
    vectors_A = np.diag(edges) * 2 * covalent_radii[atomic_numbers[element]]
    return Cell(vectors_A, np.array(sites) @ vectors_A)


def upright(vectors_A: Floats, positions_A: Floats) -> Cell:
    """Turn any crystal so that its first vector lies along x and its second in the xy plane."""
    turned_A = cellpar_to_cell(cell_to_cellpar(vectors_A))
    return Cell(turned_A, Cell(vectors_A, positions_A).fractions @ turned_A)


def supercell(crystal: Cell, n_atoms: int, elongation: float = 1.0) -> Cell:
    """Return the supercell that comes nearest to `n_atoms`, and to a square rod of that shape along z."""
    heights = 1 / np.linalg.norm(np.linalg.inv(crystal.vectors_A), axis=0) / [1, 1, elongation]
    ideal = (n_atoms / len(crystal) * heights.prod()) ** (1 / 3) / heights
    ranges = [range(max(1, int(0.7 * n)), int(1.4 * n) + 2) for n in ideal]
    choices = np.array(list(product(*ranges)))
    misses = abs(np.log(choices.prod(axis=1) * len(crystal) / n_atoms))
    # An exact count is worth a slightly worse shape.
    costs = 1.5 * misses + 0.1 * (misses > 1e-9) + np.ptp(np.log(choices * heights), axis=1)
    repeats = choices[costs.argmin()]
    shifts_A = np.indices(repeats).reshape(3, -1).T @ crystal.vectors_A
    return Cell(
        crystal.vectors_A * repeats[:, None], (shifts_A[:, None] + crystal.positions_A).reshape(-1, 3)
    )


def equal_axes(crystal: Cell) -> np.ndarray:
    """Return which pairs of x, y and z the crystal's symmetry makes expand alike, shape (3, 3)."""
    import spglib

    # A larger cell, such as the square one of hcp, hides some of the rotations.
    given: Any = crystal.vectors_A, crystal.fractions, [1] * len(crystal)
    least: Any = spglib.standardize_cell(given, to_primitive=True, no_idealize=True, symprec=0.02)
    found: Any = spglib.get_symmetry(least, symprec=0.02)
    turns = least[0].T @ found["rotations"] @ np.linalg.inv(least[0].T)
    mixed: np.ndarray = (turns**2).mean(axis=0) > 0.05
    return mixed
