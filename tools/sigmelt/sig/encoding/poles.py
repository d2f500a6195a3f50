"""Telling a self-energy from its Monte Carlo noise.

A self-energy is a constant plus poles on the real axis. Few such functions differ on the Matsubara axis,
so a fit of them cannot follow noise, as a Legendre series of useful length would.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from libsigio.units import Complexes, Floats

# The weight of a self-energy is spread over about this width, and fades beyond this distance from μ.
_WIDTH_EV = 30.0
_REACH_EV = 20.0
# No correlated shell has weight farther from μ.
FARTHEST_POLE_EV = 150.0
# Every frequency is given an error of the relative noise, up to this share of Im Σ. With more, the quiet low
# frequencies of a noisy run would no longer be followed.
_MAX_ERROR_FLOOR = 0.05
# A frequency shows the size of Im Σ if its noise is below this share of that.
_CLEAR_NOISE = 0.1


@dataclass(frozen=True)
class PoleFit:
    """A constant plus poles on the real axis, for each function."""

    poles_eV: Floats
    weights: Floats  # (n_functions, 1 + n_poles); the first is Σ(∞)

    def at(self, omega_eV: Floats) -> Complexes:
        """Return the fitted functions at iω, shape (n_functions, n_frequencies), in eV."""
        return self.weights @ _basis(omega_eV, self.poles_eV).T


def _poles_eV(omega_eV: Floats) -> Floats:
    # A pole beyond half of the grid would be hard to tell from the constant.
    reach = np.arcsinh(min(omega_eV[-1] / 2, FARTHEST_POLE_EV) / omega_eV[0])
    return np.asarray(omega_eV[0] * np.sinh(np.linspace(-reach, reach, 21 + 2 * int(4 * reach))))


def _basis(omega_eV: Floats, poles_eV: Floats) -> Complexes:
    # Weights grow with the spacing of the poles, and this scale keeps the ridge even among them.
    scale = np.sqrt(np.gradient(poles_eV))
    return np.column_stack([np.ones(len(omega_eV)), scale / (1j * omega_eV[:, None] - poles_eV)])


def _real(values: Complexes) -> Floats:
    return np.concatenate([values.real, values.imag])


@lru_cache(maxsize=4)
def _span(grid: bytes) -> Floats:
    omega_eV = np.frombuffer(grid)
    vectors, strengths, _ = np.linalg.svd(_real(_basis(omega_eV, _poles_eV(omega_eV))), full_matrices=False)
    return np.ascontiguousarray(vectors[:, strengths > 1e-5 * strengths[0]])


def noise_eV(omega_eV: Floats, functions_eV: Complexes) -> Floats:
    """Return the noise at each frequency, as RMS over the functions (n_functions, n_frequencies)."""
    span = _span(omega_eV.astype(float).tobytes())
    values = _real((functions_eV - functions_eV[:, -1:].real).T)
    rest = (values - span @ (span.T @ values)).reshape(2, len(omega_eV), -1)
    # Second differences drop what is smooth, and have six times the variance of white noise.
    variance = (np.diff(rest, 2, axis=1) ** 2).sum(axis=0).mean(axis=1) / 6
    return np.asarray(np.sqrt(np.pad(variance, 1, mode="edge")))


def fit_poles(omega_eV: Floats, functions_eV: Complexes, noises_eV: Floats) -> PoleFit:
    """Return the weighted least-squares fit of `functions_eV`, shape (n_functions, n_frequencies).

    `noises_eV` is the noise at each frequency. A ridge holds the weights to the size that a causal function
    with this tail can have.
    """
    poles_eV = _poles_eV(omega_eV)
    sizes_eV = abs(functions_eV.imag).max(axis=0) + 1e-9
    variance = np.convolve(np.pad(noises_eV**2, 2, mode="edge"), np.array([1, 2, 3, 2, 1]) / 9, "valid")
    # ω |Im Σ| rises to the summed weight of the poles. Noise that grows with ω must not set it.
    clear = variance < (_CLEAR_NOISE * sizes_eV) ** 2
    weight_eV2 = (omega_eV * sizes_eV)[clear].max(initial=omega_eV[0] * sizes_eV[0])
    ridge = np.sqrt(_WIDTH_EV * (1 + (poles_eV / _REACH_EV) ** 4)) / weight_eV2
    # An attached tail is smooth without being right, so no frequency weighs far more than the rest.
    floor = min(float(np.sqrt(variance.sum() / (sizes_eV**2).sum())), _MAX_ERROR_FLOOR)
    precision = (variance + (floor * sizes_eV[clear].max(initial=sizes_eV[0])) ** 2 + 1e-12)[:, None] ** -0.5
    design = np.vstack([_real(precision * _basis(omega_eV, poles_eV)), np.diag(np.append(0, ridge))[1:]])
    left, triangle = np.linalg.qr(design)
    weights = np.linalg.solve(triangle, left[: 2 * len(precision)].T @ _real(precision * functions_eV.T))
    return PoleFit(poles_eV, weights.T)
