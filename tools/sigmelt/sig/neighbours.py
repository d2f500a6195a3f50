"""The atoms around each atom, which fingerprints and alignment both start from."""

from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers
from vesin import NeighborList

from libsigio.errors import InputError
from libsigio.structure import Structure
from libsigio.units import Floats, Ints

CUTOFF_A = 4.0
_CLOSEST_A = 0.3


@dataclass(frozen=True)
class Surroundings:
    """Per atom: itself, then its neighbours by distance, then padding, whose amplitude is 0."""

    vectors_A: Floats  # (n_atoms, length, 3)
    numbers: Ints  # (n_atoms, length)
    amplitudes: Floats  # (n_atoms, length), falling smoothly from 1 at the centre to 0 at the cutoff


def surroundings(structure: Structure, where: str = "structure") -> Surroundings:
    cell, numbers = structure.cell, np.array([atomic_numbers[symbol] for symbol in structure.symbols])
    # The search visits every image within the cutoff of each face.
    if np.prod(2 * CUTOFF_A * np.linalg.norm(np.linalg.inv(cell), axis=0) + 1) > 1e5:
        raise InputError(where, "the cell is too thin or too skewed", "Check its unit (Å), or reduce it")
    centres, others, vectors_A, distances_A = NeighborList(cutoff=CUTOFF_A, full_list=True).compute(
        points=structure.fractional % 1 @ cell, box=cell, periodic=True, quantities="ijDd"
    )
    if distances_A.min(initial=CUTOFF_A) < _CLOSEST_A:
        pair = distances_A.argmin()
        cause = f"atoms {centres[pair] + 1} and {others[pair] + 1} are {distances_A[pair]:.2f} Å apart"
        raise InputError(where, cause, "Check for a repeated atom, and that positions are Cartesian, in Å")
    order = np.lexsort((distances_A, centres))
    centres = centres[order].astype(int)
    slots = 1 + np.arange(len(order)) - np.searchsorted(centres, centres)
    shape = len(numbers), 1 + slots.max(initial=0)
    found = Surroundings(np.zeros((*shape, 3)), np.repeat(numbers[:, None], shape[1], 1), np.zeros(shape))
    found.vectors_A[centres, slots] = vectors_A[order]
    found.numbers[centres, slots] = numbers[others[order]]
    found.amplitudes[centres, slots] = (1 - (distances_A[order] / CUTOFF_A) ** 2) ** 2
    found.amplitudes[:, 0] = 1
    return found
