"""Each site's local Green's function in a canonical tight-binding model of its shell and an s band.

Sums over neighbours and their pairs see paths of two and three hops. The occupancy of an orbital, and with it
its self-energy, depends on longer rings too. The Green's function sums them all, with nothing to fit.
Stored models depend on these definitions.
"""

from math import comb

import numpy as np
from numpy.typing import NDArray

from libsigio.structure import Structure
from libsigio.units import Complexes, Floats, Ints

from ...geometry.neighbours import Surroundings, surroundings
from .irreps import generators, unit_harmonics

# Lengths are in the unit of `features`, in which the nearest neighbours of fcc are this far apart.
_NEAREST = 2 ** (1 / 6)
# The values below were chosen among a few by the held-out error on published iron cells.
# There are two models, which the fit weighs. Each has the power of the distance with which hopping between
# shells falls, and the hopping between a shell and an s orbital.
_MODELS = ((2, 0.0), (4, -1.0))
# Hopping is switched off between these distances, so it ends at the second neighbours of fcc.
_FULL_HOP = 1.2
_LONGEST_HOP = 1.6
# A site's cluster has about 75 atoms. Their hopping fades over its outer skin.
_CLUSTER = 2.6
_SKIN = 0.5
# Of the continued fraction. They make it exact for rings of up to 13 hops; more gave no gain.
_LEVELS = 7
# Energies are in units of the strongest hopping between shells of those nearest neighbours, from the shell's
# level. The s band is wide and lies higher, and its hopping falls as that of free electrons does.
_S_LEVEL = 4.4
_S_HOPPING = -1.4
_S_DECAY = 2
# Where G is taken. The first two lie within a d band.
_ENERGIES = np.array([1.8 + 1.5j, -0.9 + 1.5j, 0.4 + 4j])
# Sites that are worked on at once, so that their clusters stay in the cache.
_BATCH_SITES = 4


def green_matrices(
    structure: Structure, sites: Ints, hosts: Ints, momentum: int, length_A: float, where: str = "structure"
) -> Floats:
    """Return the real and imaginary parts of G for each model and energy, shape (n_sites, 12, size²).

    Electrons hop among the atoms `hosts`, which have a shell of angular momentum `momentum` and include
    `sites`. The matrices are over the Cartesian real harmonics. `length_A` is the unit of length.
    """
    around = surroundings(structure, where, _CLUSTER * length_A)
    lengths = np.linalg.norm(around.vectors_A, axis=2) / length_A
    is_host = np.isin(around.atoms, hosts) & (around.amplitudes > 0)
    weights = is_host * _switch(lengths, _CLUSTER - _SKIN, _CLUSTER)
    # Neighbours come by distance, so the first few after the atom itself hold every bond.
    bonds = slice(1, int(((lengths < _LONGEST_HOP) & (around.amplitudes > 0)).sum(axis=1).max()))
    hoppings = _hoppings(around.vectors_A[:, bonds] / length_A, is_host[:, bonds], momentum)
    images = _images(structure, around)
    parts = []
    for batch in np.array_split(sites, -(-len(sites) // _BATCH_SITES)):
        ends = np.array([_bond_ends(around.atoms, images, weights[site] > 0, site, bonds) for site in batch])
        parts.append(
            np.hstack([_recursion(own[around.atoms[batch]], ends, weights[batch]) for own in hoppings])
        )
    green = np.concatenate(parts).reshape(len(sites), len(_MODELS) * len(_ENERGIES), -1)
    return np.concatenate([green.real, green.imag], axis=1)


def _switch(lengths: Floats, start: float, end: float) -> Floats:
    x = np.clip((lengths - start) / (end - start), 0, 1)
    return np.asarray(1 - x * x * (3 - 2 * x))


def _hoppings(vectors: Floats, is_host: NDArray[np.bool], momentum: int) -> Floats:
    """Return each atom's two-centre blocks side by side, shape (n_models, n_atoms, width, n_bonds width).

    The `width` orbitals are the shell's and then the s. An orbital with angular momentum m about the bond
    hops as (-1)^m C(2l, l + m). For a d shell that is the canonical -6 : 4 : -1 of sigma, pi and delta bonds.
    """
    lengths = np.where(is_host, np.linalg.norm(vectors, axis=2), _LONGEST_HOP)
    directions = vectors / lengths[..., None]
    about_bond = np.tensordot(directions, generators(momentum), 1)
    m_squared = -about_bond @ about_bond
    ms = np.arange(momentum + 1)
    ratios = [-((-1) ** m) * comb(2 * momentum, momentum + m) / comb(2 * momentum, momentum) for m in ms]
    unit = np.eye(2 * momentum + 1)
    blocks = np.zeros_like(m_squared)
    for coefficient in np.linalg.solve(np.vander(ms**2), ratios):
        blocks = blocks @ m_squared + coefficient * unit
    nearness = (_NEAREST / lengths)[..., None]
    width = len(unit) + 1
    found = np.zeros((len(_MODELS), *lengths.shape, width, width))
    for own, (decay, hybridisation) in zip(found, _MODELS, strict=True):
        own[..., :-1, :-1] = blocks * nearness[..., None] ** decay
        own[..., -1, -1:] = _S_HOPPING * nearness**_S_DECAY
        own[..., -1, :-1] = unit_harmonics(momentum, directions) * nearness ** ((decay + _S_DECAY) / 2)
        own[..., -1, :-1] *= hybridisation
        own[..., :-1, -1] = (-1) ** momentum * own[..., -1, :-1]
    found *= _switch(lengths, _FULL_HOP, _LONGEST_HOP)[..., None, None]
    return found.swapaxes(2, 3).reshape(len(_MODELS), len(lengths), width, lengths.shape[1] * width)


def _images(structure: Structure, around: Surroundings) -> Ints:
    """Return a number for each neighbour's periodic image. The numbers add as translations do."""
    fractional = structure.fractional % 1
    shifts = around.vectors_A @ np.linalg.inv(structure.cell) + fractional[:, None] - fractional[around.atoms]
    shifts = np.rint(shifts).astype(np.int64)
    # Room for the sum of two shifts, of either sign.
    base = 4 * int(abs(shifts).max()) + 1
    return np.asarray(shifts @ base ** np.arange(3))


def _bond_ends(atoms: Ints, images: Ints, inside: NDArray[np.bool], site: int, bonds: slice) -> Ints:
    """Return the member of a site's cluster at the end of each member's bonds, or -1 if there is none."""
    members = np.flatnonzero(inside)
    names = (images[site] * len(atoms) + atoms[site])[members]
    wanted = (images[site, :, None] + images[atoms[site], bonds]) * len(atoms) + atoms[atoms[site], bonds]
    order = np.argsort(names)
    found = order[np.minimum(np.searchsorted(names, wanted, sorter=order), len(names) - 1)]
    return np.where(names[found] == wanted, members[found], -1)


def _recursion(hoppings: Floats, ends: Ints, weights: Floats) -> Complexes:
    """Return G on the shell of the first atom of each cluster, shape (n_sites, n_energies, size, size).

    This is the block Lanczos recursion and its continued fraction. Each new block of states is normalised
    symmetrically, so the result turns with the structure however few levels there are.
    """
    count, n_members, width, n_columns = hoppings.shape
    size = width - 1
    unit = np.eye(size)
    scale = weights[..., None, None]
    rows = np.where(ends < 0, count * n_members, ends + n_members * np.arange(count)[:, None, None])
    padded = np.zeros((count * n_members + 1, width, size))
    states = np.zeros((count, n_members * width, size))
    states[:, :size] = unit
    behind = np.zeros_like(states)
    levels = []
    for _ in range(_LEVELS):
        padded[:-1] = (scale * states.reshape(count, -1, width, size)).reshape(-1, width, size)
        reached = padded.take(rows, axis=0).reshape(count, n_members, n_columns, size)
        ahead = (scale * (hoppings @ reached)).reshape(states.shape) - behind
        ahead[:, size::width] += _S_LEVEL * states[:, size::width]
        diagonal = states.mT @ ahead
        ahead -= states @ diagonal
        squares, axes = np.linalg.eigh(ahead.mT @ ahead)
        # The floor lets the chain end, as it does at once for an atom without bonds.
        norms = np.sqrt(abs(squares) + 1e-14)[:, None]
        coupling = axes * norms @ axes.mT
        levels.append((diagonal, coupling))
        behind = states @ coupling
        states = ahead @ (axes / norms @ axes.mT)
    energies = _ENERGIES[:, None, None] * unit
    green = np.linalg.inv(energies)
    for diagonal, coupling in reversed(levels):
        green = np.linalg.inv(energies - diagonal[:, None] - coupling[:, None] @ green @ coupling[:, None])
    return np.asarray(green, complex)
