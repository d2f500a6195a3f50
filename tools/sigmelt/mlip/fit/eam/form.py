"""The functional form of an eam/fs potential, and where its coefficients lie in one vector.

As in LAMMPS's pair_style eam/fs, an atom's energy is F(Σ_j f(r_j)) + ½ Σ_j φ(r_j).

The pair terms φ and the densities f are cubic B-splines in ln r that end smoothly at the cutoff. The
embedding energy F has no slope at the mean density, which is 1: any such slope can be moved into φ. Being
convex as well, F is bounded from below, so it cannot pull atoms through the repulsive wall of φ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from libsigio.units import Floats, Ints

# The B-splines in each φ and each f, and the knots of F's curvature, whose basis functions are its "bends".
N_PAIR = 40
N_DENSITY = 8
_N_BENDS = 7
# A constant, a square root, and the bends.
N_EMBEDDING = 2 + _N_BENDS


@dataclass(frozen=True)
class Form:
    """Coefficients: N_PAIR for each pair of elements, then each element's F and the f that it receives."""

    cutoff_A: float
    closest_A: Floats  # (n_elements, n_elements), where the splines begin
    density_ranges: Floats  # (n_elements, 2), within which F can change its curvature

    @property
    def n_elements(self) -> int:
        """How many elements the potential has."""
        return len(self.closest_A)

    @cached_property
    def pair_starts(self) -> Ints:
        """Where each φ's coefficients start: shape (n_elements, n_elements), symmetric."""
        starts = np.zeros(self.closest_A.shape, int)
        lower = np.tril_indices(self.n_elements)
        starts[lower] = starts.T[lower] = N_PAIR * np.arange(len(lower[0]))
        return starts

    @property
    def n_own(self) -> int:
        """How many coefficients belong to one element: those of its F, and of the f that it receives."""
        return N_EMBEDDING + self.n_elements * N_DENSITY

    @cached_property
    def own_starts(self) -> Ints:
        """Where each element's own coefficients start: shape (n_elements,)."""
        return np.asarray(self.pair_starts.max() + N_PAIR + self.n_own * np.arange(self.n_elements))

    @cached_property
    def density_starts(self) -> Ints:
        """Where each f's coefficients start: [a, b] is for what an atom of a receives from one of b."""
        return self.own_starts[:, None] + N_EMBEDDING + N_DENSITY * np.arange(self.n_elements)

    @property
    def size(self) -> int:
        """How many coefficients there are in all."""
        return int(self.own_starts[-1]) + self.n_own

    def non_negative(self) -> NDArray[np.bool_]:
        """Return which coefficients may not be negative, shape (size,): all but φ's and F's constant."""
        bounded = np.arange(self.size) >= self.own_starts[0]
        bounded[self.own_starts] = False
        return np.asarray(bounded)

    def knots(self, a: int, b: int, count: int) -> Floats:
        """Return the ln r of the knots of `count` B-splines. The last one ends at the cutoff."""
        first, last = np.log([self.closest_A[a, b], self.cutoff_A])
        return np.asarray(first + (last - first) * np.arange(-3, count + 1) / count)

    def radial(self, a: int, b: int, coefficients: Floats, r_A: Floats) -> Floats:
        """Return a spline and its first two derivatives by r, shape (3, n), from `closest_A` outwards."""
        knots = self.knots(a, b, len(coefficients))
        beyond = knots[-1] + (knots[1] - knots[0]) * np.arange(1, 4)
        spline = BSpline(np.append(knots, beyond), np.append(coefficients, [0, 0, 0]), 3)
        value, first, second = (spline(np.log(np.minimum(r_A, self.cutoff_A)), order) for order in range(3))
        return np.array([value, first / r_A, (second - first) / r_A**2])

    def embedding_basis(self, element: int, density: Floats) -> Floats:
        """Return F's basis functions and their first two derivatives, shape (3, n, N_EMBEDDING)."""
        basis = np.zeros((3, len(density), N_EMBEDDING))
        basis[0, :, 0] = 1
        root = np.sqrt(np.maximum(density, 1e-12))
        basis[:, :, 1] = (1 - root) ** 2, 1 - 1 / root, 0.5 / root**3
        # The bends' curvatures are hats that sum to 1, so F'' is any broken line above zero.
        low, high = self.density_ranges[element]
        corners = np.linspace(low, high, _N_BENDS)
        hats = np.eye(_N_BENDS)[[0, *range(_N_BENDS), -1]]
        bends = BSpline([-1, -1, *corners, 1e3, 1e3], hats, 1).antiderivative(2)
        basis[:, :, 2:] = [bends(density, order) for order in range(3)]
        basis[0, :, 2:] -= bends(1.0) + bends(1.0, 1) * (density[:, None] - 1)
        basis[1, :, 2:] -= bends(1.0, 1)
        return basis
