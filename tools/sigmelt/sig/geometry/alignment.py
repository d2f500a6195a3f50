"""The rotation that lays the neighbours of a donor's site on those of a target's."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from libsigio.units import Floats, Ints

from .neighbours import Surroundings

# The first two shells of a close-packed or body-centred lattice.
_NEIGHBOURS = 18
# Neighbours overlap as Gaussians of this width: more than a thermal displacement, and less than a bond.
_WIDTH_A = 0.5
# Two bonds fix a frame if they are over 32° from a line. Two such pairs are alike within about 15°.
_MOST_PARALLEL = 0.85
_COSINE_TOLERANCE = 0.25
# So many candidate rotations survive each step of the refinement.
_SURVIVORS = (16, 16, 4, 4, 1, 1, 1)


def nearest_orthogonal(matrix: Floats) -> Floats:
    """Return the nearest matrix with orthonormal rows: the polar factor, of each if several are stacked."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)


@dataclass(frozen=True)
class Site:
    """An atom's nearest neighbours: vectors (n, 3), atomic numbers (n,) and weights (n,)."""

    vectors_A: Floats
    numbers: Ints
    amplitudes: Floats

    @classmethod
    def of(cls, around: Surroundings, atom: int, scale: float = 1) -> Self:
        """Return the site of `atom`, with its lengths multiplied by `scale`."""
        amplitudes = around.amplitudes[atom, 1:]
        # Measured from the first one left out, so that a shell cut in two has no weight.
        amplitudes = amplitudes[:_NEIGHBOURS] - amplitudes[_NEIGHBOURS:].max(initial=0)
        kept = 1 + np.flatnonzero(amplitudes > 1e-6)
        return cls(scale * around.vectors_A[atom, kept], around.numbers[atom, kept], amplitudes[kept - 1])


def _triads(first: Floats, second: Floats) -> Floats:
    x = first / np.linalg.norm(first, axis=-1, keepdims=True)
    y = second - x * (x * second).sum(axis=-1, keepdims=True)
    y /= np.linalg.norm(y, axis=-1, keepdims=True)
    return np.stack([x, y, np.cross(x, y)], axis=-2)


def _candidates(target: Site, donor: Site) -> Floats:
    """Return the rotations and reflections that lay some pair of the donor's on the target's nearest."""
    ours, theirs = (s.vectors_A / np.linalg.norm(s.vectors_A, axis=1, keepdims=True) for s in (target, donor))
    if not len(ours) or not len(across := np.flatnonzero(abs(ours @ ours[0]) < _MOST_PARALLEL)):
        return np.empty((0, 3, 3))
    fits = [
        (donor.numbers == target.numbers[k])
        & (abs(np.linalg.norm(donor.vectors_A, axis=1) - np.linalg.norm(target.vectors_A[k])) < _WIDTH_A)
        for k in (0, across[0])
    ]
    cosines = theirs @ theirs.T
    first, second = np.nonzero(
        np.outer(*fits)
        & (abs(cosines - ours[0] @ ours[across[0]]) < _COSINE_TOLERANCE)
        & (abs(cosines) < 0.99)
    )
    frame = _triads(ours[0], ours[across[0]])
    frames = _triads(theirs[first], theirs[second])
    return np.concatenate([frame.T @ frames, (frame.T * [1, 1, -1]) @ frames])


def align(target: Site, donor: Site, default: Floats) -> Floats:
    """Return the orthogonal R for which R @ (donor vector) best overlaps the target's vectors.

    `default` wins where nothing is better, so that a symmetric site keeps its orbitals.
    """
    squares = [(site.vectors_A**2).sum(axis=1) for site in (target, donor)]
    alike = np.outer(target.amplitudes, donor.amplitudes) * (target.numbers[:, None] == donor.numbers)
    ours, theirs = np.nonzero(alike)
    if not len(ours):
        return default
    dyads = (target.vectors_A[ours, :, None] * donor.vectors_A[theirs, None]).reshape(-1, 9)
    lengths = (squares[0][ours] + squares[1][theirs]) / 2

    def overlaps(rotations: Floats) -> Floats:
        gaps = rotations.reshape(-1, 9) @ dyads.T - lengths
        return np.asarray(alike[ours, theirs] * np.exp(gaps / _WIDTH_A**2))

    rotations = np.concatenate([default[None], _candidates(target, donor)])
    for keep in _SURVIVORS:
        weights = overlaps(rotations)
        best = np.argsort(-weights.sum(axis=1), kind="stable")[:keep]
        # The small pull to where it is settles a turn that the neighbours leave free.
        rotations = nearest_orthogonal((weights[best] @ dyads).reshape(-1, 3, 3) + 1e-9 * rotations[best])
    return rotations[0] if overlaps(rotations).sum() > 1.0001 * overlaps(default).sum() else default
