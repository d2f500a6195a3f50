"""Splitting structures for validation, so that near copies and neighbouring frames are held out together."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from libsigio.units import Ints

from .descriptors.coverage import designs_of, site_positions
from .descriptors.design import SAME_POSITION, squared_distances
from .descriptors.features import Described
from .examples import Example

FOLDS = 5
# Three clusters to a fold let the folds be of about one size.
_GROUPS = 3 * FOLDS
# Clustering costs the square of this. The other structures join their nearest.
_CLUSTERED = 2000
# As shares of the median distance: that of a near copy, and that of successive frames.
_COPY = 0.1
_SUCCESSIVE = 0.75


def similar_groups(cells: Sequence[Described], n_kinds: int, random: np.random.Generator) -> Ints:
    """Return the number of each cell's cluster, shape (n_cells,), by Ward's method."""
    parts = []
    for positions, owners in site_positions(designs_of(cells, n_kinds), cells).values():
        parts.append(np.zeros((len(cells), positions.shape[1])))
        np.add.at(parts[-1], owners, positions / np.bincount(owners)[owners, None])
    points = np.hstack(parts)
    chosen = np.sort(random.permutation(len(points))[:_CLUSTERED])
    squares = squared_distances(points[chosen], points[chosen])
    typical = float(np.median(squares)) ** 0.5
    chosen = chosen[np.unique((squares <= max(SAME_POSITION, _COPY * typical) ** 2).argmax(axis=1))]
    if len(chosen) < 2:
        return np.zeros(len(cells), int)
    sample = points[chosen]
    spread = float(np.sqrt(points.var(axis=0).sum()))
    # Frames of a trajectory also share what geometry does not show, such as the run that they started from.
    if np.median(np.linalg.norm(np.diff(points, axis=0), axis=1)) < _SUCCESSIVE * typical:
        sample = np.column_stack([sample, 2 * spread * chosen / chosen.std()])
    groups = fcluster(linkage(sample, "ward"), min(max(len(chosen) // 5, FOLDS), _GROUPS), "maxclust")
    return np.asarray(groups[squared_distances(points, points[chosen]).argmin(axis=1)])


def folds_of(examples: Sequence[Example], n_kinds: int, random: np.random.Generator) -> Ints:
    """Return the fold of each example, shape (n_examples,).

    Whole groups go to the emptiest fold. Each kind of label is split by itself, so that all are validated.
    """
    kinds = np.array([example.record.complete + bool(example.labels) for example in examples])
    folds = np.zeros(len(examples), int)
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        loads = np.zeros(FOLDS)
        groups = similar_groups([examples[row].described for row in rows.tolist()], n_kinds, random)
        names, sizes = np.unique(groups, return_counts=True)
        for k in np.argsort(-sizes, kind="stable"):
            folds[rows[groups == names[k]]] = fold = loads.argmin()
            loads[fold] += sizes[k]
    return folds
