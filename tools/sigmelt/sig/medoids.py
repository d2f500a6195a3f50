"""A diverse subset of structures, by k-medoids in fingerprint space."""

from collections import defaultdict
from collections.abc import Sequence

import kmedoids
import numpy as np

from libsigio.archive import stack_padded
from libsigio.structure import Structure
from libsigio.units import Floats

from .fingerprint import distances

# Far above any distance between fingerprints, so that every cell formula gets a medoid before any gets two.
_UNRELATED = 1e3


def distance_matrix(structures: Sequence[Structure], fingerprints: Sequence[Floats]) -> Floats:
    matrix, members = np.full((len(structures),) * 2, _UNRELATED), defaultdict(list)
    for position, structure in enumerate(structures):
        members[tuple(structure.composition.items())].append(position)
    for composition, rows in members.items():
        stack = stack_padded([fingerprints[row] for row in rows]).astype(float)
        counts, columns = [count for _, count in composition], np.array(rows)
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
    chosen, nearest = list[int](), matrix.max(axis=1)
    # A greedy start leaves nothing to chance.
    for _ in range(count):
        losses = np.minimum(matrix, nearest[:, None]).sum(axis=0)
        losses[chosen] = np.inf
        chosen.append(int(losses.argmin()))
        nearest = np.minimum(nearest, matrix[:, chosen[-1]])
    if count == 1:  # exact already, and kmedoids reads the matrix transposed in this case
        return chosen
    return sorted(kmedoids.fastpam1(matrix, np.array(chosen)).medoids.tolist())
