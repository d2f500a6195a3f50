"""A self-energy off its own Matsubara frequencies: on another temperature's, or ABINIT's for Hubbard I."""

import numpy as np

from libsigio.legendre import evaluate, matsubara_eV, matsubara_position
from libsigio.units import Complexes, Floats

from .poles import FARTHEST_POLE_EV, fit_poles, noise_eV

# Beyond so many Matsubara frequencies a straight line between two is good to 10⁻⁴ of the function.
_CURVED_ROWS = 100
# A grid whose β is 0.5% off bends half as much as this, and needs no curve.
_LEAST_BEND = 0.005
# With a third as many poles, one that lies between two of them costs ten times the accuracy.
_N_POLES = 201
# Of the dynamic part. A causal function is fitted ten times better, and a coupling far worse.
_CAUSAL_MISFIT = 0.01


def evaluate_smoothly(coefficients_eV: Floats, beta_per_eV: float, omega_eV: Floats) -> Complexes:
    """Return the functions of `coefficients_eV` at any `omega_eV`, shape (n_functions, n_frequencies), in eV.

    Between Matsubara frequencies they curve as a fit of poles does. Below the first they follow the
    parabola through the first three, since a fitted pole at zero would make an insulator of a metal.
    """
    values_eV = evaluate(coefficients_eV, beta_per_eV, omega_eV)
    position = matsubara_position(omega_eV, beta_per_eV)
    if (early := position < 0).any():
        lowest_eV = evaluate(coefficients_eV, beta_per_eV, matsubara_eV(beta_per_eV, 3))
        values_eV[:, early] = np.polynomial.polynomial.polyval(
            position[early], np.polynomial.polynomial.polyfit(range(3), lowest_eV.T, 2)
        )
    below, share = np.divmod(np.maximum(position, 0), 1)
    between = (share > 0) & (below < _CURVED_ROWS - 1)
    if (share * (1 - share) / (below + 1) ** 3).max() < _LEAST_BEND:
        return values_eV
    grid_eV = matsubara_eV(beta_per_eV, _CURVED_ROWS)
    dynamic_eV = evaluate(coefficients_eV, beta_per_eV, grid_eV) - coefficients_eV[:, :1]
    rows = below[between].astype(int)
    points_eV = np.concatenate([grid_eV[rows], omega_eV[between], grid_eV[rows + 1]])
    left_eV, middle_eV, right_eV = np.split(_from_poles(grid_eV, dynamic_eV, points_eV), 3, axis=1)
    values_eV[:, between] += middle_eV - (1 - share[between]) * left_eV - share[between] * right_eV
    return values_eV


def _from_poles(grid_eV: Floats, dynamic_eV: Complexes, omega_eV: Floats) -> Complexes:
    """Return the functions at `omega_eV`. Positive weights, where they fit, are by far the more accurate."""
    from scipy.optimize import nnls

    found_eV = fit_poles(grid_eV, dynamic_eV, noise_eV(grid_eV, dynamic_eV)).at(omega_eV)
    reach = np.arcsinh(FARTHEST_POLE_EV / grid_eV[0])
    poles_eV = grid_eV[0] * np.sinh(np.linspace(-reach, reach, _N_POLES))
    kernel = 1 / (1j * grid_eV[:, None] - poles_eV)
    scales = np.linalg.norm(kernel, axis=0)
    design = np.vstack([kernel.real, kernel.imag]) / scales
    for row in np.flatnonzero((dynamic_eV.imag < 0).all(axis=1)):
        wanted_eV = np.concatenate([dynamic_eV[row].real, dynamic_eV[row].imag])
        weights, misfit_eV = nnls(design, wanted_eV, maxiter=100 * _N_POLES)
        if misfit_eV < _CAUSAL_MISFIT * np.linalg.norm(wanted_eV):
            found_eV[row] = (weights / scales) @ (1 / (1j * omega_eV - poles_eV[:, None]))
    return found_eV
