"""The features that the energy is linear in, as tables that a saved fit carries with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.potentials.neighbours import Pairs, find_pairs

from .kernel import summed_features
from .lanes import padded
from .program import Program, program_of

NO_STRAINS = np.zeros((1, 3, 3))
# One for each set of elements, of about 50 kB.
_KEPT_PROGRAMS = 256


@dataclass
class Basis:
    """Every element has `n_features` of its own. formats/lattice-surrogate.md describes the tables."""

    elements: np.ndarray  # (n_elements,) atomic numbers, ascending
    cutoff_A: float
    # (n_steps + 3, n_coarse + n_fine): B-spline coefficients on equal steps from 0 to the cutoff
    radial: np.ndarray
    n_coarse: int
    channels: np.ndarray  # (n_elements, n_channels): how much a neighbour counts in each density
    powers: np.ndarray  # (n_monomials, 2): each is an earlier one times x, y or z
    # (n_monomials, 4 n_harmonics): the harmonics, then their derivatives in x, in y and in z
    harmonics: np.ndarray
    # The constants are powers (n_constants, n_traits) of the cell's mean traits (n_elements, n_traits).
    traits: np.ndarray
    exponents: np.ndarray
    # In turn, register terms[t, 0] gains factors[t] times registers terms[t, 1] and terms[t, 2].
    terms: np.ndarray
    factors: np.ndarray
    n_features: int

    def __post_init__(self) -> None:
        # The kernel checks no index, and these tables may come from a file.
        n_pair = self.n_pair
        n_registers = int(self.terms[:, 0].max()) + 1
        filled = (
            n_pair
            + len(self.exponents)
            + self.channels.shape[1] * self.n_coarse * (self.harmonics.shape[1] // 4)
        )
        tables = self.factors, self.radial, self.channels, self.harmonics, self.traits
        indices = (self.terms, n_registers), (self.powers[:, 0], len(self.powers)), (self.powers[:, 1], 3)
        if not (
            all(table.dtype == np.int64 and table.min() >= 0 and table.max() < end for table, end in indices)
            and (self.terms.shape, len(self.harmonics)) == ((len(self.factors), 3), len(self.powers))
            and all(table.dtype == np.float64 and np.isfinite(table).all() for table in tables)
            and [table.ndim for table in (self.elements, self.powers, *tables)] == [1, 2, 1, 2, 2, 2, 2]
            and len(self.channels) == len(self.traits) == len(self.elements)
            and self.exponents.shape[1:] == self.traits.shape[1:]
            and self.n_features > n_pair
            and min(len(self.radial) - 3, self.n_coarse, n_pair, filled - n_pair - len(self.exponents)) > 0
            and 0.1 < self.cutoff_A < 100
            and max(filled, self.n_features) <= n_registers < 10**6
        ):
            raise ValueError("the tables of the basis do not fit each other")

    @property
    def n_pair(self) -> int:
        """The number of pair features of each element. They come first, and its constant follows them."""
        return len(self.elements) * (int(self.radial.shape[1]) - self.n_coarse)

    @cached_property
    def _program_among(self) -> Callable[[tuple[bool, ...]], Program]:
        return lru_cache(_KEPT_PROGRAMS)(program_of(self).among)

    def program_for(self, kinds: Ints) -> Program:
        """Return what the kernels run for a cell of these atoms. `kinds` index `elements`."""
        counts = np.bincount(kinds, minlength=len(self.elements))
        constants = ((counts @ self.traits / len(kinds)) ** self.exponents).prod(1)
        program = self._program_among(tuple((counts > 0).tolist()))
        return program._replace(constants=np.concatenate([constants, program.constants]))

    def rows(
        self,
        numbers: Ints,
        cell_A: Floats,
        positions_A: Floats,
        moves_A: Floats | None = None,
        strains: Floats = NO_STRAINS,
    ) -> tuple[Ints, Floats]:
        """Return the frame's positions in `elements`, and rows (n_present, 1 + n_motions, n_features).

        The first row sums to the energy. Each other one sums to its slope along a motion: the atoms go along
        `moves_A` (1 + n_motions, n_atoms, 3) while all is deformed by `strains` (1 + n_motions, 3, 3). The
        first entry of both is zero.
        """
        moves_A = np.zeros((len(strains), len(numbers), 3)) if moves_A is None else moves_A
        return self.rows_of_pairs(numbers, find_pairs(positions_A, cell_A, self.cutoff_A), moves_A, strains)

    def rows_of_pairs(
        self, numbers: Ints, pairs: Pairs, moves_A: Floats, strains: Floats
    ) -> tuple[Ints, Floats]:
        """As `rows`, from the pairs within the cutoff."""
        kinds = np.searchsorted(self.elements, numbers)
        counts = np.bincount(kinds, minlength=len(self.elements))
        width = len(strains)
        motions = np.zeros((len(numbers) + 3, 3, padded(width)))
        motions[..., :width] = np.hstack([moves_A, strains]).transpose(1, 2, 0)
        slots = (np.cumsum(counts > 0) - 1)[kinds]
        features = summed_features(*pairs, kinds, slots, motions[:-3], motions[-3:], self.program_for(kinds))
        return np.flatnonzero(counts), features[..., :width].swapaxes(1, 2)


def random_directions(n_coordinates: int, count: int, seed: int) -> Floats:
    """Return up to `count` orthonormal rows, along which a frame's forces stand for all of them."""
    if count >= n_coordinates:
        return np.eye(n_coordinates)
    # Random signs on a partition of the coordinates: orthogonal, and far cheaper than a rotation.
    rng = np.random.default_rng(seed)
    parts = rng.permutation(n_coordinates) % count == np.arange(count)[:, None]
    directions = parts * (2 * rng.integers(2, size=n_coordinates) - 1)
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))
