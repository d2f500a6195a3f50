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

# About 50 and 26 neighbours.
PAIR_CUTOFF, ANGLE_CUTOFF = 2.3, 1.85
_PAIR_POWERS = np.array([2, 3, 5, 8])
_ANGLE_POWERS = np.array([2, 4])
_N_ANGLES = 8
# A cell that is mostly vacuum must not make every atom a neighbour.
_LONGEST_A = 3.5
PAIRS, BRIDGES, CROWDED_BONDS = range(3)


@dataclass(frozen=True)
class Described:
    """A structure as the model sees it. The mappings are by correlated element."""

    structure: Structure
    around: Surroundings
    length_A: float
    log_volume: float
    atoms: Mapping[str, Ints]
    matrices: Mapping[str, Floats]  # (n_sites, n_features, size²), over the Cartesian real harmonics

    @property
    def n_sites(self) -> int:
        """The number of correlated atoms."""
        return sum(map(len, self.atoms.values()))

    @property
    def system(self) -> str:
        """The elements in alphabetical order, as in Fe-O."""
        return "-".join(self.structure.composition)


@cache
def families(n_elements: int) -> Ints:
    """Return which of PAIRS, BRIDGES and CROWDED_BONDS each feature is."""
    bridges = len(_ANGLE_POWERS) * n_elements * (n_elements + 1) // 2
    counts = len(_PAIR_POWERS) * n_elements, _N_ANGLES * bridges, _N_ANGLES * n_elements**2
    return np.repeat([PAIRS, BRIDGES, CROWDED_BONDS], counts)


def describe(
    structure: Structure, elements: Sequence[str], shells: Mapping[str, int], where: str
) -> Described:
    """`shells` gives the angular momentum of each correlated element."""
    volume_A3 = structure.volume_A3_per_atom
    length_A = min(volume_A3 ** (1 / 3), _LONGEST_A)
    around = surroundings(structure, where, PAIR_CUTOFF * length_A)
    numbers = np.array([atomic_numbers[e] for e in elements])
    symbols = np.array(structure.symbols)
    atoms = {
        element: np.flatnonzero(symbols == element) for element in shells if element in structure.symbols
    }
    matrices = {
        element: np.concatenate(
            [
                _matrices(around, sites[k : k + 64], length_A, numbers, shells[element])
                for k in range(0, len(sites), 64)
            ]
        )
        for element, sites in atoms.items()
    }
    return Described(structure, around, length_A, float(np.log(volume_A3)), atoms, matrices)


def _matrices(around: Surroundings, sites: Ints, length_A: float, numbers: Ints, momentum: int) -> Floats:
    """With Y_j the shell's harmonics towards neighbour j, and f_j a radial function for one element:

    pairs          Σ_j  f_j Y_j Y_jᵀ
    bridges        Σ_jk f_j f_k P_L(cos θ_jk) Y_j Y_kᵀ, symmetrised
    crowded bonds  Σ_jk f_j f_k P_L(cos θ_jk) Y_j Y_jᵀ
    """
    vectors = around.vectors_A[sites, 1:] / length_A
    count = len(sites)
    size = 2 * momentum + 1
    lengths = np.sqrt((vectors * vectors).sum(axis=2))
    lengths[lengths == 0] = PAIR_CUTOFF  # padding
    directions = vectors / lengths[..., None]
    kinds = around.numbers[sites, None, 1:] == numbers[:, None]
    harmonics = unit_harmonics(momentum, directions)
    dyads = (harmonics[..., None] * harmonics[..., None, :]).reshape(count, -1, size * size)
    radial = (2 - 2 * lengths / PAIR_CUTOFF)[:, None] ** _PAIR_POWERS[:, None]
    pairs = radial[:, None] * kinds[:, :, None] @ dyads[:, None]

    near = int((lengths < ANGLE_CUTOFF).sum(axis=1).max())
    radial = np.maximum(4 - 4 * lengths[:, None, :near] / ANGLE_CUTOFF, 0) ** _ANGLE_POWERS[:, None]
    weights = radial[:, :, None] * kinds[:, None, :, :near]  # (site, power, element, neighbour)
    angles = _legendre(directions[:, :near] @ directions[:, :near].mT)  # (site, L, j, k)
    arms = (weights[..., None, :] * harmonics[:, None, None, :near].mT).reshape(
        count, 1, len(_ANGLE_POWERS), len(numbers) * size, near
    )
    joined = (arms @ angles[:, :, None] @ arms.mT).reshape(count, -1, *[len(numbers), size] * 2)
    first, second = _element_pairs(len(numbers))
    bridges = joined.swapaxes(3, 4)[:, :, first, second]
    wide = weights[:, None, 0]
    crowded = (wide @ angles)[:, :, None] * wide[:, :, :, None] @ dyads[:, None, None, :near]
    parts = pairs, (bridges + bridges.mT) / 2, crowded
    return np.concatenate([part.reshape(count, -1, size * size) for part in parts], axis=1)


@cache
def _element_pairs(n_elements: int) -> tuple[Ints, ...]:
    return np.triu_indices(n_elements)


def _legendre(cosines: Floats) -> Floats:
    """Return P_L of cosines (site, j, k) as (site, L, j, k), with the terms j = k left out."""
    apart = 1 - np.eye(cosines.shape[1])
    values = np.empty((_N_ANGLES, *cosines.shape))
    values[0] = apart
    values[1] = apart * cosines
    for order in range(2, _N_ANGLES):
        values[order] = (2 - 1 / order) * cosines * values[order - 1] - (1 - 1 / order) * values[order - 2]
    return values.swapaxes(0, 1)
