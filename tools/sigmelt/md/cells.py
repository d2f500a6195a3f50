"""A periodic cell of atoms, the lattices that it starts from, and their supercells."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers, chemical_symbols, covalent_radii
from ase.formula import Formula
from ase.geometry import cell_to_cellpar, cellpar_to_cell

from libsigio.labelled import Labelled
from libsigio.structure import Structure
from libsigio.units import Floats, Ints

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
# The cost of a supercell is the spread of the logarithms of its heights, plus the first of these times the
# relative miss of its count, plus the second if it misses at all: an exact count is worth a worse shape.
_COUNT_WEIGHT = 1.5
_INEXACT_COST = 0.1


@dataclass(frozen=True)
class Cell:
    """A periodic cell whose first two vectors lie in the xy plane. Its positions are unwrapped."""

    vectors_A: np.ndarray  # (3, 3), rows
    positions_A: np.ndarray  # (n_atoms, 3)
    numbers: np.ndarray  # (n_atoms,), atomic

    @classmethod
    def of(cls, frame: Labelled) -> Self:
        """Return a frame's atoms."""
        return cls(frame.cell_A, frame.positions_A, frame.numbers)

    @classmethod
    def of_structure(cls, structure: Structure) -> Self:
        """Return a structure's atoms."""
        return cls(structure.cell, structure.positions, numbers_of(structure.symbols))

    def __len__(self) -> int:
        return len(self.positions_A)

    @property
    def masses(self) -> Floats:
        """The standard atomic weights, shape (n_atoms,)."""
        return np.asarray(atomic_masses[self.numbers])

    @property
    def is_compound(self) -> bool:
        """Whether there are several elements."""
        return bool(self.numbers.min() != self.numbers.max())

    @property
    def elements(self) -> list[str]:
        """The symbols, in order of atomic number."""
        return [chemical_symbols[number] for number in np.unique(self.numbers)]

    @property
    def composition(self) -> Floats:
        """The atomic fraction of each of `elements`."""
        return np.asarray(np.unique(self.numbers, return_counts=True)[1] / len(self))

    @property
    def extents_A(self) -> Floats:
        """The lengths along x, y and z, shape (3,). Their product is the volume."""
        return self.vectors_A.diagonal()

    @property
    def volume_A3_per_atom(self) -> float:
        """V/N."""
        return abs(float(np.linalg.det(self.vectors_A))) / len(self)

    @property
    def spacing_A(self) -> float:
        """(V/N)^(1/3), the unit of length for whatever must hold at any density."""
        return float(self.volume_A3_per_atom ** (1 / 3))

    @property
    def fractions(self) -> Floats:
        """The fractional coordinates, wrapped into [0, 1), shape (n_atoms, 3)."""
        return np.asarray(self.positions_A @ np.linalg.inv(self.vectors_A) % 1)

    @property
    def wrapped_A(self) -> Floats:
        """The positions, wrapped into the cell, shape (n_atoms, 3)."""
        return np.asarray(self.fractions @ self.vectors_A)

    def stretched(self, factors: Floats | float) -> Self:
        """Return the cell and its atoms scaled by one factor, or by one each for x, y and z."""
        return replace(self, vectors_A=self.vectors_A * factors, positions_A=self.positions_A * factors)

    def atoms(self) -> Atoms:
        """Return the cell as ASE's atoms."""
        return Atoms(numbers=self.numbers, positions=self.positions_A, cell=self.vectors_A, pbc=True)


def numbers_of(symbols: list[str]) -> Ints:
    """Return the atomic numbers."""
    return np.array([atomic_numbers[symbol] for symbol in symbols])


def formula_of(numbers: Ints) -> str:
    """Return the least formula of these atomic numbers, metals first: Fe, AlNi3 or MgO."""
    return str(
        Formula.from_list([chemical_symbols[number] for number in numbers]).reduce()[0].format("metal")
    )


def whole_formulas(crystal: Cell, n_atoms: int) -> Ints:
    """Return how many of each element there are in the whole formula units that are nearest to `n_atoms`."""
    counts = np.unique(crystal.numbers, return_counts=True)[1]
    unit = counts // np.gcd.reduce(counts)
    return np.asarray(unit * max(1, int(n_atoms / unit.sum() + 0.5)))


def first_of_each(cell: Cell, order: Ints, counts: Ints) -> Ints:
    """Return the sorted indices of so many atoms of each element, those that come first in `order`."""
    elements = zip(np.unique(cell.numbers), counts, strict=True)
    return np.sort(np.concatenate([order[cell.numbers[order] == z][:count] for z, count in elements]))


def slowest_msd(start: Cell, now: Cell) -> float:
    """Return the least of the elements' mean square displacements, over (V/N)^(2/3), without the strain."""
    moves_A = now.stretched(start.extents_A / now.extents_A).positions_A - start.positions_A
    squares = (moves_A**2).sum(axis=1) / start.spacing_A**2
    return min(float(squares[start.numbers == number].mean()) for number in np.unique(start.numbers))


def named_lattice(name: str, element: str) -> Cell:
    """Return the orthorhombic cell of fcc, bcc or hcp, with bonds of twice the element's covalent radius."""
    edges, sites = LATTICES[name]
    vectors_A = np.diag(edges) * 2 * covalent_radii[atomic_numbers[element]]
    return Cell(vectors_A, np.array(sites) @ vectors_A, np.full(len(sites), atomic_numbers[element]))


def standard_cell(vectors_A: Floats, positions_A: Floats, numbers: Ints) -> Cell:
    """Return a crystal rotated so that its first vector lies along x, and its second in the xy plane."""
    turned_A = cellpar_to_cell(cell_to_cellpar(vectors_A))
    return Cell(turned_A, Cell(vectors_A, positions_A, numbers).fractions @ turned_A, numbers)


def supercell(crystal: Cell, n_atoms: int, elongation: float = 1.0) -> Cell:
    """Return the supercell nearest to `n_atoms` and to a square rod along z, `elongation` widths long."""
    heights = 1 / np.linalg.norm(np.linalg.inv(crystal.vectors_A), axis=0) / [1, 1, elongation]
    ideal = (n_atoms / len(crystal) * heights.prod()) ** (1 / 3) / heights
    ranges = [range(max(1, int(0.7 * n)), int(1.4 * n) + 2) for n in ideal]
    choices = np.array(list(product(*ranges)))
    misses = abs(np.log(choices.prod(axis=1) * len(crystal) / n_atoms))
    costs = (
        _COUNT_WEIGHT * misses + _INEXACT_COST * (misses > 1e-9) + np.ptp(np.log(choices * heights), axis=1)
    )
    repeats = choices[costs.argmin()]
    shifts_A = np.indices(repeats).reshape(3, -1).T @ crystal.vectors_A
    positions_A = (shifts_A[:, None] + crystal.positions_A).reshape(-1, 3)
    return Cell(crystal.vectors_A * repeats[:, None], positions_A, np.tile(crystal.numbers, len(shifts_A)))
