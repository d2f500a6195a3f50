"""One fold's coefficients: a Bayesian ridge fit that shares strength between like elements."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from libsigio.units import Floats, Ints
from sigmelt.numerics.ridge import solve_ridge
from sigmelt.potentials.linear.basis import Basis

from .equations import Equations

# So many draws give a posterior standard deviation to 13%.
N_DRAWS = 32
# Near what the evidence chooses on real sets, so that one pass is often enough.
FIRST_PENALTY = 30.0
# Relative penalties: pair functions are larger than the rest; the base's weight and the constants are free.
_PAIR = 0.1
_BASE = 1e-3
_CONSTANT = 1e-7
# Below this, exact data would make the equations singular to rounding.
_LEAST_PENALTY = 1e-3


@dataclass
class Member:
    """One fold's model. Column 0 is the best fit; the others are draws of its error from the posterior."""

    coefficients: np.ndarray  # (n_elements, n_features, 1 + N_DRAWS)
    base_weight: np.ndarray  # (1 + N_DRAWS,), on top of 1
    pair_counts: np.ndarray  # (n_elements, n_elements), training frames that hold both
    # How much of a frame's misfit in pressure is borne out by the energies, from 0 to 1.
    pressure_trust: float = 0

    def answers(self, blocks: Ints, features: Floats, base: Floats, columns: slice = slice(None)) -> Floats:
        """Return what the model adds to the base for each row: shape (n_rows, n_columns)."""
        each = (rows @ self.coefficients[b, :, columns] for b, rows in zip(blocks, features, strict=True))
        return sum(each, np.outer(base, self.base_weight[columns]))


def solve(equations: Equations, basis: Basis, penalty: float, pair_counts: Ints) -> tuple[Member, float]:
    """Return the fit, and the penalty that its evidence suggests (MacKay's update)."""
    likeness = basis.channels[:, :3] * np.sqrt([5, 1.7, 0.9][: basis.channels.shape[1]])
    coupling = np.linalg.inv(likeness @ likeness.T + np.eye(len(likeness)))
    scales = np.ones(basis.n_features)
    scales[: basis.n_pair] = _PAIR
    scales[basis.n_pair] = _CONSTANT
    matrix = equations.upper_matrix()
    diagonal = np.arange(basis.n_features)
    for a, b in itertools.combinations_with_replacement(range(len(coupling)), 2):
        matrix[equations.span(a), equations.span(b)][diagonal, diagonal] += penalty * coupling[a, b] * scales
    matrix[-1, -1] += penalty * _BASE
    best, factor = solve_ridge(matrix, equations.edge[1, :-1])
    noise = np.random.default_rng(0).normal(size=(len(best), N_DRAWS))
    columns = np.column_stack(
        [best, solve_triangular(factor, noise, lower=True, trans="T", check_finite=False)]
    )
    coefficients = columns[:-1].reshape(len(coupling), basis.n_features, -1)
    sizes = (
        np.einsum("ab,afc,bfc,f->c", coupling, coefficients, coefficients, scales, optimize=True)
        + _BASE * columns[-1] ** 2
    )
    determined = float(np.clip(len(best) - penalty * sizes[1:].mean(), 1, 0.9 * equations.n_rows))
    residual = max(equations.edge[1, -1] - best @ equations.edge[1, :-1] - penalty * sizes[0], 0)
    variance = max(residual / (equations.n_rows - determined), 1e-6)
    columns[:, 1:] *= np.sqrt(variance)
    suggested = variance * determined / max(sizes[0], 1e-12)
    return Member(coefficients, columns[-1], pair_counts), float(np.clip(suggested, _LEAST_PENALTY, 1e4))
