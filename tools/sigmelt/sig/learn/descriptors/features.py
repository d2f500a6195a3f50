"""Matrices that describe a site's surroundings and turn as its self-energy does.

Lengths are in units of the cube root of the volume per atom, so the matrices describe shape alone and cost
the same at any density. The volume enters the fits beside them. Stored models depend on these definitions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from ase.data import atomic_numbers

from libsigio.structure import Structure
from libsigio.units import Floats, Ints

from ...geometry.neighbours import Surroundings, surroundings
from .irreps import unit_harmonics
from .recursion import green_matrices

# About 50 and 26 neighbours.
PAIR_CUTOFF = 2.3
ANGLE_CUTOFF = 1.85
# The radial functions are these powers of the distance to the cutoff: low ones reach far, and high ones
# see the nearest neighbours alone.
_PAIR_POWERS = np.array([2, 3, 5, 8])
_ANGLE_POWERS = np.array([2, 4])
# Legendre polynomials of the angle between two bonds. More gave no clear gain on iron.
_N_ANGLES = 8
# A cell that is mostly vacuum must not make every atom a neighbour.
_LONGEST_A = 3.5
# Sites whose angular sums are formed at once, which bounds the memory.
_BATCH_SITES = 64
PAIRS, TRIPLETS, BOND_ORDERS, GREEN = range(4)


@dataclass(frozen=True)
class Described:
    """A structure as the model sees it. The mappings are by correlated element."""

    structure: Structure
    around: Surroundings
    length_A: float
    log_volume: float
    atoms: Mapping[str, Ints]
    matrices: Mapping[str, Floats]  # (n_sites, n_features, size²), over the Cartesian real harmonics
    spins: Ints | None = None  # (n_atoms,): +1, -1 or 0 for no moment. None if not spin-polarised.

    @property
    def n_sites(self) -> int:
        """The number of correlated atoms."""
        return sum(map(len, self.atoms.values()))

    @property
    def system(self) -> str:
        """The elements in alphabetical order, as in Fe-O."""
        return "-".join(self.structure.composition)


@cache
def families(n_kinds: int, n_features: int) -> Ints:
    """Return which of PAIRS, TRIPLETS, BOND_ORDERS and GREEN each feature is, for `n_kinds` of neighbour."""
    triplets = len(_ANGLE_POWERS) * n_kinds * (n_kinds + 1) // 2
    counts = len(_PAIR_POWERS) * n_kinds, _N_ANGLES * triplets, _N_ANGLES * n_kinds**2
    return np.repeat([PAIRS, TRIPLETS, BOND_ORDERS, GREEN], [*counts, n_features - sum(counts)])


def describe(
    structure: Structure,
    elements: Sequence[str],
    shells: Mapping[str, int],
    where: str,
    spins: Mapping[int, int] | None = None,
    tight_binding: bool = True,
) -> Described:
    """Return the features of every correlated site. `shells` gives those elements' angular momenta.

    Each of `elements` is a kind of neighbour. With `spins`, +1 or -1 by atom, each correlated element is a
    second kind too, which counts with the product of the two sites' spins. So reversing all spins changes
    no feature. `tight_binding` adds the Green's functions of `recursion`.
    """
    volume_A3 = structure.volume_A3_per_atom
    length_A = min(volume_A3 ** (1 / 3), _LONGEST_A)
    around = surroundings(structure, where, PAIR_CUTOFF * length_A)
    symbols = np.array(structure.symbols)
    atoms = {
        element: np.flatnonzero(symbols == element) for element in shells if element in structure.symbols
    }
    kinds = [around.numbers == atomic_numbers[element] for element in elements]
    signs = None
    if spins is not None:
        signs = np.array([spins.get(atom, 0) * (symbol in shells) for atom, symbol in enumerate(symbols)])
        products = signs[:, None] * signs[around.atoms]
        kinds += [products * (around.numbers == atomic_numbers[element]) for element in sorted(shells)]
    weights = np.stack(kinds, axis=1)[:, :, 1:]
    matrices = {}
    for element, sites in atoms.items():
        momentum = shells[element]
        batches = np.split(sites, range(_BATCH_SITES, len(sites), _BATCH_SITES))
        parts = [
            np.concatenate([_matrices(around, own, length_A, weights[own], momentum) for own in batches])
        ]
        if tight_binding:
            hosts = np.concatenate([atoms[other] for other in atoms if shells[other] == momentum])
            parts.append(green_matrices(structure, sites, hosts, momentum, length_A, where))
        matrices[element] = np.hstack(parts)
    return Described(structure, around, length_A, float(np.log(volume_A3)), atoms, matrices, signs)


def _matrices(around: Surroundings, sites: Ints, length_A: float, kinds: Ints, momentum: int) -> Floats:
    """Return the sums over neighbours, shape (n_sites, n_features, size²).

    kinds: (n_sites, n_kinds, n_neighbours), the weight of each neighbour in each kind. With Y_j the shell's
    harmonics towards neighbour j, and f_j a radial function times that weight, the sums are:

    pairs        Σ_j  f_j Y_j Y_jᵀ
    triplets     Σ_jk f_j f_k P_L(cos θ_jk) Y_j Y_kᵀ, symmetrised
    bond orders  Σ_jk f_j f_k P_L(cos θ_jk) Y_j Y_jᵀ
    """
    n_kinds = kinds.shape[1]
    vectors = around.vectors_A[sites, 1:] / length_A
    count = len(sites)
    size = 2 * momentum + 1
    lengths = np.sqrt((vectors * vectors).sum(axis=2))
    lengths[lengths == 0] = PAIR_CUTOFF  # padding
    directions = vectors / lengths[..., None]
    harmonics = unit_harmonics(momentum, directions)
    dyads = (harmonics[..., None] * harmonics[..., None, :]).reshape(count, -1, size * size)
    radial = (2 - 2 * lengths / PAIR_CUTOFF)[:, None] ** _PAIR_POWERS[:, None]
    pairs = radial[:, None] * kinds[:, :, None] @ dyads[:, None]

    near = int((lengths < ANGLE_CUTOFF).sum(axis=1).max())
    radial = np.maximum(4 - 4 * lengths[:, None, :near] / ANGLE_CUTOFF, 0) ** _ANGLE_POWERS[:, None]
    weights = radial[:, :, None] * kinds[:, None, :, :near]  # (site, power, kind, neighbour)
    angles = _legendre(directions[:, :near] @ directions[:, :near].mT)  # (site, L, j, k)
    arms = (weights[..., None, :] * harmonics[:, None, None, :near].mT).reshape(
        count, 1, len(_ANGLE_POWERS), n_kinds * size, near
    )
    joined = (arms @ angles[:, :, None] @ arms.mT).reshape(count, -1, *[n_kinds, size] * 2)
    first, second = _kind_pairs(n_kinds)
    triplets = joined.swapaxes(3, 4)[:, :, first, second]
    wide = weights[:, None, 0]
    bond_orders = (wide @ angles)[:, :, None] * wide[:, :, :, None] @ dyads[:, None, None, :near]
    parts = pairs, (triplets + triplets.mT) / 2, bond_orders
    return np.concatenate([part.reshape(count, -1, size * size) for part in parts], axis=1)


@cache
def _kind_pairs(n_kinds: int) -> tuple[Ints, ...]:
    return np.triu_indices(n_kinds)


def _legendre(cosines: Floats) -> Floats:
    """Return P_L of cosines (site, j, k) as (site, L, j, k), with the terms j = k left out."""
    apart = 1 - np.eye(cosines.shape[1])
    values = np.empty((_N_ANGLES, *cosines.shape))
    values[0] = apart
    values[1] = apart * cosines
    for order in range(2, _N_ANGLES):
        values[order] = (2 - 1 / order) * cosines * values[order - 1] - (1 - 1 / order) * values[order - 2]
    return values.swapaxes(0, 1)
