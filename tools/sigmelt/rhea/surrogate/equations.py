"""Normal equations, kept in blocks by element, since most frames hold few elements."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.linalg.blas import dgemm, dsyrk
from threadpoolctl import threadpool_limits

from libsigio.units import Floats
from sigmelt.numerics.jit import thread_count

from .observations import Rows


class Equations:
    """XᵀX, Xᵀy and yᵀy. The unknowns are each element's coefficients, then the base's extra weight."""

    def __init__(self, n_elements: int, n_features: int) -> None:
        self.n_elements = n_elements
        self.n_features = n_features
        self.blocks: dict[tuple[int, int], Floats] = {}
        # The products of the base and of the targets with all unknowns' columns, and with the targets.
        self.edge = np.zeros((2, n_elements * n_features + 2))
        self.n_rows = 0

    def add_products(self, frames: Sequence[Rows], sign: int = 1) -> None:
        """Add the frames' rows to the blocks of XᵀX, or with a `sign` of -1 take them away."""
        present = np.zeros((self.n_elements, len(frames)), bool)
        for number, rows in enumerate(frames):
            present[rows.blocks, number] = True
        counts = np.array([np.count_nonzero(rows.weights) for rows in frames], int)
        ends = (present * counts).cumsum(1)
        has = present.repeat(counts, axis=1)
        columns = [np.empty((count, self.n_features)) for count in has.sum(1)]
        for number, rows in enumerate(frames):
            used = rows.weights > 0
            for element, features in zip(rows.blocks, rows.features, strict=True):
                own = columns[element][ends[element, number] - counts[number] : ends[element, number]]
                np.multiply(features[used], rows.weights[used, None], out=own)
        with threadpool_limits(thread_count()):
            for a, b in itertools.combinations_with_replacement(range(self.n_elements), 2):
                if not (both := has[a] & has[b]).any():
                    continue
                # The transposes are in Fortran's order, in which BLAS adds in place.
                block = self.blocks.setdefault((a, b), np.zeros((self.n_features,) * 2)).T
                if a == b:
                    dsyrk(sign, columns[a].T, 1, block, lower=True, overwrite_c=True)
                else:
                    left, right = (columns[n][both[has[n]]].T for n in (b, a))
                    dgemm(sign, left, right, 1, block, trans_b=True, overwrite_c=True)

    def add_edge(self, frames: Sequence[Rows], sign: int = 1) -> None:
        """As `add_products`, for all else. No label enters the equations but here."""
        by_element = self.edge[:, :-2].reshape(2, self.n_elements, -1, copy=False)
        for rows in frames:
            sides = np.array([rows.base, rows.targets])
            weighted = sides * (sign * rows.weights**2)
            self.edge[:, -2:] += weighted @ sides.T
            by_element[:, rows.blocks] += (weighted @ rows.features).swapaxes(0, 1)
            self.n_rows += sign * int(np.count_nonzero(rows.weights))

    def span(self, element: int) -> slice:
        """Return where an element's coefficients are among the unknowns."""
        return slice(element * self.n_features, (element + 1) * self.n_features)

    def dense(self, rows: Rows) -> Floats:
        """Return one frame's weighted rows with their targets last: shape (n_rows, n_unknowns + 1)."""
        features = np.zeros((len(rows.weights), self.n_elements, self.n_features))
        features[:, rows.blocks] = rows.features.swapaxes(0, 1)
        table = np.column_stack([features.reshape(len(features), -1), rows.base, rows.targets])
        return np.asarray(table * rows.weights[:, None])

    def upper_matrix(self) -> Floats:
        """Return XᵀX, shape (n_unknowns, n_unknowns), of which only the upper triangle is filled."""
        matrix = np.zeros((self.edge.shape[1] - 1,) * 2)
        for (a, b), block in self.blocks.items():
            matrix[self.span(a), self.span(b)] = block
        matrix[:, -1] = self.edge[0, :-1]
        return matrix
