"""The atoms around each atom, which fingerprints and alignment both start from."""

import sys
from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers

from libsigio.errors import InputError
from libsigio.structure import Structure
from libsigio.units import Floats, Ints

# vesin imports these if they are installed, which takes ten times as long as a query.
_unwanted = {"torch", "cupy"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_unwanted))  # type: ignore[arg-type]
try:
    from vesin import NeighborList
finally:
    for _name in _unwanted:
        del sys.modules[_name]

CUTOFF_A = 4.0
_CLOSEST_A = 0.3


@dataclass(frozen=True)
class Surroundings:
    """Per atom: itself, then its neighbours by distance, then padding, whose amplitude is 0."""

    vectors_A: Floats  # (n_atoms, length, 3)
    atoms: Ints  # (n_atoms, length)
    numbers: Ints  # (n_atoms, length)
    amplitudes: Floats  # (n_atoms, length), falling smoothly from 1 at the centre to 0 at the cutoff


def surroundings(structure: Structure, where: str = "structure", cutoff_A: float = CUTOFF_A) -> Surroundings:
    cell = structure.cell
    numbers = np.array([atomic_numbers[symbol] for symbol in structure.symbols])
    # The search visits every image within the cutoff of each face.
    if np.prod(2 * cutoff_A * np.linalg.norm(np.linalg.inv(cell), axis=0) + 1) > 1e5:
        raise InputError(where, "the cell is too thin or too skewed", "Check its unit (Å), or reduce it")
    centres, others, vectors_A, distances_A = NeighborList(cutoff=cutoff_A, full_list=True).compute(
        points=structure.fractional % 1 @ cell, box=cell, periodic=True, quantities="ijDd"
    )
    if distances_A.min(initial=cutoff_A) < _CLOSEST_A:
        pair = distances_A.argmin()
        cause = f"atoms {centres[pair] + 1} and {others[pair] + 1} are {distances_A[pair]:.2f} Å apart"
        raise InputError(where, cause, "Check for a repeated atom, and that positions are Cartesian, in Å")
    order = np.lexsort((distances_A, centres))
    centres = centres[order].astype(int)
    slots = 1 + np.arange(len(order)) - np.searchsorted(centres, centres)
    shape = len(numbers), 1 + slots.max(initial=0)
    found_A = np.zeros((*shape, 3))
    amplitudes = np.zeros(shape)
    atoms = np.repeat(np.arange(shape[0])[:, None], shape[1], 1)
    found_A[centres, slots] = vectors_A[order]
    atoms[centres, slots] = others[order]
    amplitudes[centres, slots] = (1 - (distances_A[order] / cutoff_A) ** 2) ** 2
    amplitudes[:, 0] = 1
    return Surroundings(found_A, atoms, numbers[atoms], amplitudes)
