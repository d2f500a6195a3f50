"""Spherical harmonics as polynomials. Differentiating e3nn's twice would cost most of a step."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import U, kernel
from sigmelt.potentials.nequip.extraction import harmonic_tables
from sigmelt.potentials.nequip.network import monomials

# The edges whose powers, arguments and results fit in the first cache together.
_BLOCK = 64


class _Matrix(NamedTuple):
    """A sparse matrix of polynomials in x, y and z. Each term has its place, powers and coefficient."""

    rows: Ints
    columns: Ints
    powers: Ints  # (n_terms, 3)
    coefficients: Floats

    def times(self, vectors: Tensor, units: Tensor) -> Tensor:
        """Return the matrix at each of the unit vectors, times that edge's vector."""
        return torch.from_numpy(_products(self, vectors.detach().contiguous().numpy(), units.numpy()))


class Harmonics:
    """Stands in for nequip's module, where no second derivative by the positions is needed."""

    def __init__(self, module: Any) -> None:
        terms = [
            (degree**2 + m, monomials(degree)[n], table[n, m])
            for degree, table in enumerate(harmonic_tables(module))
            for n, m in np.argwhere(table)
        ]
        rows, powers, coefficients = map(np.array, zip(*terms, strict=True))
        self._values = _Matrix(rows, np.zeros_like(rows), powers, coefficients)
        term, axes = np.array(powers.nonzero())
        factors = coefficients[term] * powers[term, axes].astype(np.float32)
        self._slopes = _Matrix(rows[term], axes, powers[term] - np.eye(3, dtype=int)[axes], factors)

    def __call__(self, units: Tensor) -> Tensor:
        """Return the harmonics, (n_edges, (l_max + 1)²), of unit vectors in single precision."""
        fixed = units.detach()
        values = self._values.times(fixed.new_ones(len(fixed), 1), fixed)
        if not len(self._slopes.rows):
            return values
        # It is zero, and has the slopes.
        change: Tensor = _Product.apply(units - fixed, self._slopes, fixed)
        return values + change


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: _Matrix, units: Tensor) -> Tensor:
        ctx.transposed = matrix._replace(rows=matrix.columns, columns=matrix.rows), units
        return matrix.times(vectors, units)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Product.apply(gradient, *ctx.transposed), None, None


@kernel
def _products(matrix: _Matrix, vectors: Floats, units: Floats) -> Floats:
    results = np.empty((len(units), matrix.rows.max() + 1), np.float32)
    powers = np.ones((3, matrix.powers.max() + 1, _BLOCK), np.float32)
    arguments = np.zeros((vectors.shape[1], _BLOCK), np.float32)
    sums = np.empty((results.shape[1], _BLOCK), np.float32)
    for first in range(0, len(units), _BLOCK):
        start = U(first)
        count = U(min(_BLOCK, len(units) - first))
        for edge in range(count):
            for axis in range(3):
                for power in range(U(powers.shape[1] - 1)):
                    powers[axis, power + U(1), edge] = powers[axis, power, edge] * units[start + edge, axis]
            for n in range(U(len(arguments))):
                arguments[n, edge] = vectors[start + edge, n]
        sums[:] = 0
        for term in range(len(matrix.rows)):
            row = U(matrix.rows[term])
            column = U(matrix.columns[term])
            x = U(matrix.powers[term, 0])
            y = U(matrix.powers[term, 1])
            z = U(matrix.powers[term, 2])
            coefficient = matrix.coefficients[term]
            for edge in range(count):
                monomial = powers[0, x, edge] * powers[1, y, edge] * powers[2, z, edge]
                sums[row, edge] += coefficient * monomial * arguments[column, edge]
        for edge in range(count):
            for n in range(U(len(sums))):
                results[start + edge, n] = sums[n, edge]
    return results
