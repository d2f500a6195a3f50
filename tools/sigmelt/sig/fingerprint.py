"""Overlap-matrix fingerprints of atoms, and the distance between structures that they give."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations
from math import lcm

import lap
import numpy as np
from ase.data import atomic_numbers, covalent_radii

from libsigio.structure import Structure
from libsigio.units import Floats, Ints

from .geometry.neighbours import surroundings

# libfp's radii, so that distances are on the scale of published ones. Other elements have ASE's.
_RADII = {"Fe": 1.25, "Ni": 1.21, "O": 0.73, "Mn": 1.39, "Co": 1.26}
_RADII |= {"Cu": 1.38, "V": 1.25, "Ti": 1.36, "Cr": 1.27, "Sr": 1.92}
_RADII_A = covalent_radii.copy()
_RADII_A[[atomic_numbers[symbol] for symbol in _RADII]] = list(_RADII.values())
# Below this distance two structures are the same, as far as single precision can tell.
SAME = 1e-5


def atom_order(structure: Structure) -> Ints:
    """Return the atoms in the order of a fingerprint's rows: alphabetical by element, else as they came."""
    return np.argsort(structure.symbols, kind="stable")


def fingerprint(structure: Structure, where: str = "structure") -> Floats:
    """Return each atom's overlap eigenvalues, largest first, shape (n_atoms, length), in `atom_order`.

    These are the Gaussian-overlap-matrix fingerprints of the warm-start paper, Appendix F.
    """
    around = surroundings(structure, where)
    rows = []
    for atoms in np.array_split(atom_order(structure), 1 + len(structure.symbols) // 64):
        vectors_A = around.vectors_A[atoms]
        amplitudes = around.amplitudes[atoms]
        radii_A = _RADII_A[around.numbers[atoms]]
        squares = (vectors_A**2).sum(axis=2)
        widths = radii_A[:, :, None] ** 2 + radii_A[:, None] ** 2
        gaps = squares[:, :, None] + squares[:, None] - 2 * vectors_A @ vectors_A.mT
        scales = amplitudes * (2**0.5 * radii_A) ** 1.5
        overlaps = (
            scales[:, :, None] * scales[:, None] * np.exp(-gaps / (2 * widths)) / (widths * widths**0.5)
        )
        rows.append(np.linalg.eigvalsh(overlaps)[:, ::-1])
    return np.concatenate(rows).astype(np.float32)


def by_element(fingerprints: Floats, counts: Sequence[int]) -> list[Floats]:
    """Split (..., n_atoms, length) into one array per element, given the atoms of each."""
    return np.split(fingerprints, np.cumsum(counts)[:-1], axis=-2)


def element_pairs(query: Floats, others: Floats, counts: Sequence[int]) -> Iterator[tuple[Floats, Floats]]:
    """Pair the elements of `query`, which has `counts`, with those of cells of the same proportions."""
    other_counts = [count * others.shape[-2] // len(query) for count in counts]
    return zip(by_element(query, counts), by_element(others, other_counts), strict=True)


def _costs(query: Floats, others: Floats) -> Floats:
    """Return the distances between atoms, shape (n_others, n, n), with the smaller cell repeated."""
    ours = query.astype(float)
    theirs = others.astype(float)
    shared = min(query.shape[1], others.shape[2])
    products = (theirs.reshape(-1, others.shape[2])[:, :shared] @ ours[:, :shared].T).reshape(
        len(others), -1, len(ours)
    )
    squares = np.einsum("kal,kal->ka", theirs, theirs)[:, :, None] + (ours**2).sum(axis=1) - 2 * products
    costs = np.sqrt(np.maximum(squares, 0)).mT
    size = lcm(*costs.shape[1:])
    for axis in (1, 2):
        if costs.shape[axis] < size:
            costs = costs.repeat(size // costs.shape[axis], axis)
    return np.ascontiguousarray(costs)


@cache
def _pairings(size: int) -> Floats:
    return np.eye(size)[list(permutations(range(size)))].reshape(-1, size * size).T


def distances(query: Floats, others: Floats, counts: Sequence[int]) -> Floats:
    """Return the least mean distance over pairings of like atoms, from `query` to each of `others`.

    query: (n_atoms, length). others: (n_others, n_atoms, length). counts: its atoms of each element.
    """
    total = np.zeros(len(others))
    step = max(2**22 // lcm(len(query), others.shape[1]) ** 2, 1)
    for start in range(0, len(others), step):
        for ours, theirs in element_pairs(query, others[start : start + step], counts):
            costs = _costs(ours, theirs)
            size = costs.shape[1]
            if size <= 5:  # trying every pairing at once beats a call per structure
                least = (costs.reshape(len(costs), -1) @ _pairings(size)).min(axis=1)
            else:
                least = np.array([lap.lapjv(matrix)[0] for matrix in costs])
            total[start : start + step] += least / size * len(ours) / len(query)
    return total


def assign_sites(target: Structure, target_print: Floats, donor: Structure, donor_print: Floats) -> Ints:
    """Return for each atom of `target` the atom of `donor` that the Hungarian method pairs it with."""
    rows = []
    first = 0
    for ours, theirs in element_pairs(target_print, donor_print[None], list(target.composition.values())):
        costs = _costs(ours, theirs)[0]
        # Among atoms that symmetry makes alike, keep the order.
        columns = lap.lapjv(costs - 1e-6 * np.eye(len(costs)))[1]
        rows.append(first + columns[:: len(costs) // len(ours)] // (len(costs) // theirs.shape[1]))
        first += theirs.shape[1]
    return np.asarray(atom_order(donor)[np.concatenate(rows)][np.argsort(atom_order(target))])
