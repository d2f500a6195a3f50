"""Σ(∞) and Legendre coefficients from a self-energy on a grid, at an order that the data decide."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from libsigio.defaults import MAX_LEGENDRE
from libsigio.legendre import basis, matsubara_eV, matsubara_position
from libsigio.units import Complexes, Floats

from .interpolation import evaluate_smoothly
from .poles import fit_poles, noise_eV

# Of the dynamic part, and below the noise of a production run.
TARGET_ERROR = 1e-3
# Less than the change between two converged iterations.
_SMALL_NOISE = 4e-3
# Fewer cannot tell noise from signal.
MIN_FREQUENCIES = 8
# A series has converged if it leaves less than this share of the noise.
_CONVERGED_SHARE = 0.1
# Poles have failed if they leave more than this multiple of the noise.
_POLES_MISFIT = 2.0
# A series stops at this multiple of the noise, or of the least error that any order reaches, so as not to
# spend coefficients on either.
_NOISE_MARGIN = 1.2
_PLATEAU_MARGIN = 1.05
# Past this row a grid adds only tail, which the rows before it have fixed.
_MAX_ROWS = 14_000
# The noise of Σ is that of G over G². In ABINIT's FeO it grows from solve to solve as (1 + ω / 4 eV)².
_NOISE_GROWTH_EV = 4.0
# The noise near zero is measured on so many frequencies. The fit follows about a third of it there.
_LOW_ROWS = 10
_LOW_SHARE_LEFT = 2 / 3


def dense_rows(beta_per_eV: float) -> int:
    """Return how many Matsubara frequencies fix a smooth self-energy: those below 314 eV, and 200 or more."""
    return int(np.clip(50 * beta_per_eV, 200, _MAX_ROWS))


@lru_cache(maxsize=4)
def _factors(n_rows: int) -> list[tuple[Floats, Floats]]:
    """Return the QR factors for the real part (Σ(∞), odd l) and for the imaginary part (even l)."""
    # Higher orders differ only beyond the grid, where nothing would hold them.
    limit = min(int(5 * n_rows**0.5) + 10, n_rows, MAX_LEGENDRE) // 2 * 2
    matrix = basis(np.arange(n_rows), limit)
    return [np.linalg.qr(part) for part in (matrix[:, ::2].real, matrix[:, 1::2].imag)]


@dataclass(frozen=True)
class Expansion:
    """A least-squares fit at every order at once. `n_legendre` is the lowest that is good enough."""

    n_rows: int
    projections: tuple[Floats, Floats]
    n_legendre: int
    noise_eV: float  # root of the summed squares

    def coefficients_eV(self, n_legendre: int) -> Floats:
        """Return Σ(∞) then S_l, shape (n_functions, 1 + n_legendre). What the grid cannot fix is zero."""
        result = np.zeros((self.projections[0].shape[1], 1 + n_legendre))
        for part, (_, triangle) in enumerate(_factors(self.n_rows)):
            columns = result[:, part::2]
            count = min(columns.shape[1], len(triangle))
            columns[:, :count] = np.linalg.solve(triangle[:count, :count], self.projections[part][:count]).T
        return result


def expand(
    omega_eV: Floats, beta_per_eV: float, functions_eV: Complexes, target_error: float = TARGET_ERROR
) -> Expansion:
    """Return the fit of whole self-energies (n_functions, n_frequencies) to `target_error`, or their noise.

    The split into Σ(∞) and a Legendre series is that of the warm-start paper, Eqs. (1) and (2).
    """
    omega_eV = omega_eV[:_MAX_ROWS]
    functions_eV = functions_eV[:, :_MAX_ROWS]
    noises_eV = noise_eV(omega_eV, functions_eV)
    size_eV = _dynamic_size_eV(functions_eV)
    total_eV = float(np.linalg.norm(noises_eV)) * len(functions_eV) ** 0.5
    position = matsubara_position(omega_eV, beta_per_eV)
    dense = np.array_equal(position, np.arange(len(position)))
    if dense:
        projections, errors_eV = _project(functions_eV)
        # A series that converges shows that the solver has filtered its noise; what is left is its answer.
        filtered = total_eV < _SMALL_NOISE * size_eV and errors_eV[-1] < _CONVERGED_SHARE * total_eV
        if filtered or total_eV <= target_error * size_eV:
            return Expansion(len(omega_eV), projections, _order(errors_eV, target_error * size_eV), total_eV)
    poles = fit_poles(omega_eV, functions_eV, noises_eV)
    if dense and np.linalg.norm(poles.at(omega_eV) - functions_eV) > _POLES_MISFIT * total_eV:
        # Poles cannot follow the kink where a code attached its tail, so the order alone keeps the noise out.
        return Expansion(len(omega_eV), projections, _order(errors_eV, _NOISE_MARGIN * total_eV), total_eV)
    smooth_eV = poles.at(matsubara_eV(beta_per_eV, dense_rows(beta_per_eV)))
    projections, errors_eV = _project(smooth_eV)
    order = _order(errors_eV, target_error * _dynamic_size_eV(smooth_eV))
    return Expansion(smooth_eV.shape[1], projections, order, total_eV)


def _project(functions_eV: Complexes) -> tuple[tuple[Floats, Floats], Floats]:
    """Return the projections on the two factors, and the error with 2, 4, 6, ... coefficients."""
    (real_span, _), (imag_span, _) = _factors(functions_eV.shape[1])
    real = real_span.T @ functions_eV.real.T
    imag = imag_span.T @ functions_eV.imag.T
    rest = np.linalg.norm(functions_eV - (real_span @ real + 1j * (imag_span @ imag)).T) ** 2
    gains = (real[1:] ** 2 + imag**2).sum(axis=1)
    return (real, imag), np.sqrt(rest + np.append(np.cumsum(gains[::-1])[::-1][1:], 0))


def _order(errors_eV: Floats, enough_eV: float) -> int:
    return 2 + 2 * int((errors_eV <= max(enough_eV, _PLATEAU_MARGIN * errors_eV[-1], 1e-9)).argmax())


def _dynamic_size_eV(functions_eV: Complexes) -> float:
    return float(np.linalg.norm(functions_eV - functions_eV[:, -1:].real))


def relative_errors(
    coefficients_eV: Floats,
    total_noise_eV: float,
    omega_eV: Floats,
    beta_per_eV: float,
    functions_eV: Complexes,
) -> tuple[float, float]:
    """Return the reconstruction error and the noise, each as RMS over the RMS of the dynamic part."""
    omega_eV = omega_eV[:_MAX_ROWS]
    functions_eV = functions_eV[:, :_MAX_ROWS]
    size_eV = max(float(np.linalg.norm(functions_eV - coefficients_eV[:, :1])), 1e-6)
    error_eV = float(np.linalg.norm(evaluate_smoothly(coefficients_eV, beta_per_eV, omega_eV) - functions_eV))
    return error_eV / size_eV, total_noise_eV / size_eV


def noise_growth(omega_eV: Floats) -> Floats:
    """Return a Monte Carlo solver's noise in Σ at the lowest `omega_eV`, over its noise at ω = 0."""
    return (1 + omega_eV / _NOISE_GROWTH_EV) ** 2


def low_frequency_noise_eV(
    coefficients_eV: Floats, omega_eV: Floats, beta_per_eV: float, functions_eV: Complexes
) -> float:
    """Return the noise of Im Σ at ω = 0, in eV, from what the fit leaves at the lowest frequencies."""
    omega_eV = omega_eV[:_LOW_ROWS]
    left_eV = evaluate_smoothly(coefficients_eV, beta_per_eV, omega_eV) - functions_eV[:, :_LOW_ROWS]
    return float(np.sqrt(np.mean((left_eV.imag / noise_growth(omega_eV)) ** 2) / _LOW_SHARE_LEFT))
