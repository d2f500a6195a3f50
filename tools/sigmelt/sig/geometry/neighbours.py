"""The atoms around each atom, which fingerprints and alignment both start from."""

from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers

# Not vesin, which is as quick but imports torch, and that takes ten times as long as a command's start.
from matscipy.neighbours import neighbour_list

from libsigio.errors import InputError
from libsigio.structure import Structure
from libsigio.units import Floats, Ints

# The fingerprints' cutoff. It holds two or three shells of a metal, and stored fingerprints depend on it.
CUTOFF_A = 4.0
# Less than half of the shortest bond, that of H₂.
_CLOSEST_A = 0.3
# A cell of 1 Å on each side needs 729 images.
_MAX_IMAGES = 1e5


@dataclass(frozen=True)
class Surroundings:
    """Per atom: itself, then its neighbours by distance, then padding, whose amplitude is 0."""

    vectors_A: Floats  # (n_atoms, length, 3)
    atoms: Ints  # (n_atoms, length)
    numbers: Ints  # (n_atoms, length)
    amplitudes: Floats  # (n_atoms, length), falling smoothly from 1 at the centre to 0 at the cutoff


def surroundings(structure: Structure, where: str = "structure", cutoff_A: float = CUTOFF_A) -> Surroundings:
    """Return each atom's neighbours within `cutoff_A`. `where` names the structure in an error."""
    cell = structure.cell
    numbers = np.array([atomic_numbers[symbol] for symbol in structure.symbols])
    # The search visits every image within the cutoff of each face.
    if np.prod(2 * cutoff_A * np.linalg.norm(np.linalg.inv(cell), axis=0) + 1) > _MAX_IMAGES:
        raise InputError(where, "the cell is too thin or too skewed", "Check its unit (Å), or reduce it")
    centres, others, vectors_A, distances_A = neighbour_list(
        "ijDd", positions=structure.fractional % 1 @ cell, cell=cell, pbc=[True] * 3, cutoff=float(cutoff_A)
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
