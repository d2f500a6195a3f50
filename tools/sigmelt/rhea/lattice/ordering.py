"""Which decorations are the same crystal, and which are ordered."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from libsigio.formats.lattice_labels import Order
from libsigio.units import Ints
from sigmelt.numerics.jit import U, kernel

from .parents import Decoration, Lattice

# Boxes of 2¹² cells a side tell apart any two patterns whose cells hold up to 2,048 sites.
_DOUBLINGS = 12
_SMALLEST_RANDOM = 16
_CHANCE_LIMIT = 3.5


@dataclass(frozen=True)
class Pattern:
    # The same for one crystal in any supercell, orientation, origin and atom order.
    key: str
    order: Order
    # The number of sites in which the crystal repeats.
    period: int


@cache
def _steps(lattice: Lattice) -> tuple[Ints, Ints]:
    """Return the vectors in sixths that symmetry makes of the three primitive ones and the last site.

    The result is the distinct vectors, and for each symmetry operation the four rows of them that it gives.
    """
    short = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    primitive = lattice.primitive_A(1)
    metric = primitive @ primitive.T
    lengths = np.einsum("ni,ij,nj->n", short, metric, short)
    rows = [short[np.isclose(lengths, length)] for length in np.diag(metric)]
    matrices = np.array(list(itertools.product(*rows)))
    rotations = matrices[np.isclose(matrices @ metric @ matrices.swapaxes(1, 2), metric).all((1, 2))]
    steps = np.vstack([6 * np.eye(3, dtype=int), lattice.sixths[-1]]) @ rotations
    distinct, which = np.unique(steps.reshape(-1, 3), axis=0, return_inverse=True)
    return distinct, which.reshape(-1, 4)


@cache
def _shells(lattice: Lattice) -> tuple[Ints, Ints]:
    """Return the vectors in sixths to the first and to the second neighbours of any site."""
    cells = 6 * np.array(list(itertools.product(range(-2, 3), repeat=3)))
    vectors = np.unique(
        np.vstack([cells + sign * np.array(lattice.sixths[-1]) for sign in (-1, 0, 1)]), axis=0
    )
    _, shell = np.unique(
        np.linalg.norm(vectors @ lattice.primitive_A(1), axis=1).round(6), return_inverse=True
    )
    return vectors[shell == 1], vectors[shell == 2]


def pattern_of(decoration: Decoration) -> Pattern:
    """Return the key that identifies the decoration's crystal, and whether it is pure, ordered or random."""
    signatures = _signatures(decoration)
    key = f"{decoration.lattice.name}-{int(signatures.min()):016x}"
    n_atoms = len(decoration.numbers)
    period = len(np.unique(signatures[0])) * len(decoration.lattice.sixths)
    if (decoration.numbers == decoration.numbers[0]).all():
        return Pattern(key, "pure", period)
    repeats = period < min(n_atoms, 2 * _SMALLEST_RANDOM)
    ordered = period < _SMALLEST_RANDOM or repeats or _pair_order(decoration) > _CHANCE_LIMIT
    return Pattern(key, "ordered" if ordered else "random", period)


def _signatures(decoration: Decoration) -> Ints:
    """Hash the infinite crystal as seen from each cell, in each orientation: shape (n_rotations, n_cells)."""
    vectors, which = _steps(decoration.lattice)
    reached = decoration.atoms_at(decoration.sixths + vectors[:, None])[which]
    n_rotations, _, n_atoms = reached.shape
    partner = reached[:, 3].ravel()
    numbers = decoration.numbers.astype(np.uint64)
    hashes = np.tile(numbers, n_rotations) * np.uint64(128) + numbers[partner]
    hashes = hashes.reshape(n_rotations, n_atoms)
    _hash_boxes(hashes, np.ascontiguousarray(reached))
    # In hcp, a rotated cell starts from one sublattice only.
    return hashes.ravel()[partner >= 0].reshape(n_rotations, -1)


@kernel
def _hash_boxes(hashes: Ints, reached: Ints) -> None:
    """Join each atom's hash with those of the atoms 1, 2, 4 and more cells on, along each axis in turn."""
    n_atoms = hashes.shape[1]
    joined = np.empty(n_atoms, np.uint64)
    steps = np.empty((2, n_atoms), np.uint64)
    for rotation, own in enumerate(hashes):
        for axis in range(3):
            for atom in range(n_atoms):
                steps[0, atom] = reached[rotation, axis, atom]
            for doubling in range(_DOUBLINGS):
                now = doubling & 1
                for atom in range(n_atoms):
                    other = steps[now, atom]
                    # Products wrap around.
                    joined[atom] = (own[atom] * U(0x9E3779B97F4A7C15) + own[other]) * U(0xD6E8FEB86659FD93)
                    steps[1 - now, atom] = steps[now, other]
                for atom in range(n_atoms):
                    # The shift feeds the high bits back, without which stripes would cancel.
                    own[atom] = joined[atom] ^ (joined[atom] >> U(32))


def _pair_order(decoration: Decoration) -> float:
    """The largest excess or lack of an element pair in the first two shells, in standard deviations."""
    _, kinds, counts = np.unique(decoration.numbers, return_inverse=True, return_counts=True)
    n_atoms = len(kinds)
    n_kinds = len(counts)
    largest = 0.0
    share = counts / n_atoms
    for vectors in _shells(decoration.lattice):
        others = decoration.atoms_at(decoration.sixths + vectors[:, None])
        real = (others >= 0) & (others != np.arange(n_atoms))
        if not (n_pairs := int(real.sum())):
            continue
        # A small cell meets one neighbour several times, which widens the scatter.
        times = np.bincount((others + n_atoms * np.arange(n_atoms))[real])
        found = np.bincount((kinds[others] * n_kinds + kinds)[real], minlength=n_kinds**2).reshape(
            n_kinds, -1
        )
        expected = n_pairs * (np.outer(counts, counts) - np.diag(counts)) / (n_atoms * (n_atoms - 1))
        covariance = np.diag(share) - np.outer(share, share)
        variance = (np.outer(np.diag(covariance), np.diag(covariance)) + covariance**2) * np.square(
            times
        ).sum()
        # One pair more or less is never significant.
        largest = max(
            largest, float(((np.abs(found - expected) - 2 * times.max()) / np.sqrt(variance)).max())
        )
    return largest
