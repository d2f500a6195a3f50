"""A diverse subset of structures, by k-medoids in fingerprint space."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from libsigio.archive import stack_padded
from libsigio.structure import Structure
from libsigio.units import Floats

from ..fingerprint import distances

# Far above any distance between fingerprints, so that every cell formula gets a medoid before any gets two.
_UNRELATED = 1e3


def distance_matrix(structures: Sequence[Structure], fingerprints: Sequence[Floats]) -> Floats:
    """Return the fingerprint distances between all structures, shape (n_structures, n_structures)."""
    matrix = np.full((len(structures),) * 2, _UNRELATED)
    members = defaultdict(list)
    for position, structure in enumerate(structures):
        members[tuple(structure.composition.items())].append(position)
    for composition, rows in members.items():
        stack = stack_padded([fingerprints[row] for row in rows]).astype(float)
        counts = [count for _, count in composition]
        columns = np.array(rows)
        for k, row in enumerate(rows):
            matrix[row, columns[k:]] = matrix[columns[k:], row] = distances(stack[k], stack[k:], counts)
    return matrix


def choose_medoids(matrix: Floats, count: int, to_archive: Floats | None = None) -> list[int]:
    """Return `count` positions that bring every structure near one of them, or near the archive."""
    if count >= len(matrix):
        return list(range(len(matrix)))
    if to_archive is not None:
        # Element (i, m) is the cost of structure i if m is chosen; the archive may be nearer.
        matrix = np.minimum(matrix, to_archive[:, None])
    chosen = _greedy_start(matrix, count)
    if count == 1:  # exact already, and kmedoids reads the matrix transposed in this case
        return chosen
    return sorted(_kmedoids().fastpam1(matrix, np.array(chosen)).medoids.tolist())


def _greedy_start(matrix: Floats, count: int) -> list[int]:
    """Add the medoid that lowers the loss most, `count` times. This leaves nothing to chance."""
    chosen = list[int]()
    nearest = matrix.max(axis=1)
    losses = matrix.sum(axis=0)
    rounding = 1e-11 * losses.max()
    for _ in range(count):
        # Ties are common, and the rounding of the running sums must not decide them.
        best = np.flatnonzero(losses <= losses.min() + rounding)
        summed = np.minimum(matrix[:, best], nearest[:, None]).cumsum(axis=0)[-1]
        chosen.append(int(best[summed.argmin()]))
        losses[chosen[-1]] = np.inf
        # Only the structures that the new medoid takes over change the losses.
        for row in np.flatnonzero(matrix[:, chosen[-1]] < nearest):
            before = nearest[row]
            nearest[row] = matrix[row, chosen[-1]]
            losses -= matrix[row].clip(nearest[row], before) - nearest[row]
    return chosen


def _kmedoids() -> Any:
    """Import kmedoids with scikit-learn hidden, unless that is loaded.

    Where it is installed, kmedoids imports it for a class that we do not use. That takes 0.4 s, which would
    double the time of sig-select on a small file.
    """
    hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        import kmedoids
    finally:
        if hidden:
            del sys.modules["sklearn"]
    return kmedoids
