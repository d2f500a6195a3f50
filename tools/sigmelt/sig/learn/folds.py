"""Splitting structures for validation, so that near copies and neighbouring frames are held out together."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from libsigio.units import Ints

from .descriptors.coverage import designs_of, site_positions
from .descriptors.design import squared_distances
from .descriptors.features import Described
from .examples import Example

FOLDS = 5
_GROUPS = 15
_CLUSTERED = 2000
_SAME = 1e-4
# As shares of the median distance: that of a near copy, and that of successive frames.
_COPY, _SUCCESSIVE = 0.1, 0.75


def similar_groups(cells: Sequence[Described], n_elements: int, random: np.random.Generator) -> Ints:
    """Cluster the structures, nearest first."""
    parts = []
    for positions, owners in site_positions(designs_of(cells, n_elements), cells).values():
        parts.append(np.zeros((len(cells), positions.shape[1])))
        np.add.at(parts[-1], owners, positions / np.bincount(owners)[owners, None])
    points = np.hstack(parts)
    chosen = np.sort(random.permutation(len(points))[:_CLUSTERED])
    squares = squared_distances(points[chosen], points[chosen])
    typical = float(np.median(squares)) ** 0.5
    chosen = chosen[np.unique((squares <= max(_SAME, _COPY * typical) ** 2).argmax(axis=1))]
    if len(chosen) < 2:
        return np.zeros(len(cells), int)
    sample = points[chosen]
    spread = float(np.sqrt(points.var(axis=0).sum()))
    # Frames of a trajectory also share what geometry does not show, such as the run that they started from.
    if np.median(np.linalg.norm(np.diff(points, axis=0), axis=1)) < _SUCCESSIVE * typical:
        sample = np.column_stack([sample, 2 * spread * chosen / chosen.std()])
    groups = fcluster(linkage(sample, "ward"), min(max(len(chosen) // 5, FOLDS), _GROUPS), "maxclust")
    return np.asarray(groups[squared_distances(points, points[chosen]).argmin(axis=1)])


def folds_of(examples: Sequence[Example], n_elements: int, random: np.random.Generator) -> Ints:
    """Deal whole groups to the emptiest fold. Each kind of label is dealt by itself, so all are validated."""
    kinds = np.array([example.record.complete + bool(example.labels) for example in examples])
    folds = np.zeros(len(examples), int)
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        loads = np.zeros(FOLDS)
        groups = similar_groups([examples[row].described for row in rows.tolist()], n_elements, random)
        names, sizes = np.unique(groups, return_counts=True)
        for k in np.argsort(-sizes, kind="stable"):
            folds[rows[groups == names[k]]] = fold = loads.argmin()
            loads[fold] += sizes[k]
    return folds
