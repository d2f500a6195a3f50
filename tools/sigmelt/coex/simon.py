"""The Simon-Glatzel curve, T = T0 (1 + (P − P0) / a)^(1/c), fitted to melting points."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from libsigio.units import Floats

# Metals have 1 to 10. Outside these bounds, noise would bend the curve into other shapes.
_EXPONENTS = 0.1, 30.0


class Curve(NamedTuple):
    """Held as T0, the slope s = 1 / (a c) of ln T at P0, and c. Points fix s long before they fix a or c."""

    p0_GPa: float
    parameters: Floats  # (3,)
    covariance: Floats | None  # (3, 3)
    chi_squared: float
    freedoms: int

    def temperatures_K(self, pressures_GPa: Floats) -> Floats:
        """Zero where the curve has ended."""
        return _model(self.parameters, pressures_GPa - self.p0_GPa)[0]

    def errors_K(self, pressures_GPa: Floats) -> Floats | None:
        return self._propagated(_model(self.parameters, pressures_GPa - self.p0_GPa)[1])

    def constants(self) -> tuple[Floats, Floats | None]:
        """Return T0, a and c, and their errors."""
        t0_K, slope, c = self.parameters
        a_GPa = 1 / ((slope or 1e-30) * c)
        gradients = np.array([[1, 0, 0], [0, -(a_GPa**2) * c, -a_GPa / c], [0, 0, 1]])
        return np.array([t0_K, a_GPa, c]), self._propagated(gradients)

    @property
    def is_fixed(self) -> bool:
        """Whether a and c mean anything on their own."""
        values, errors = self.constants()
        inside = 1.01 * _EXPONENTS[0] < values[2] < 0.99 * _EXPONENTS[1]
        return bool(inside and errors is not None and (errors < abs(values) / 2).all())

    def _propagated(self, gradients: Floats) -> Floats | None:
        if self.covariance is None:
            return None
        return np.asarray(np.sqrt(np.einsum("pi,ij,pj->p", gradients, self.covariance, gradients).clip(0)))


def fit_curve(pressures_GPa: Floats, tm_K: Floats, errors_K: Floats | None, p0_GPa: float) -> Curve:
    """Needs three pressures or more. Errors are widened where the points scatter more than they say."""
    offsets_GPa, scales_K = pressures_GPa - p0_GPa, np.ones_like(tm_K) if errors_K is None else errors_K
    slope, level = np.polyfit(offsets_GPa, np.log(tm_K), 1)
    # Start from a curve that reaches every point.
    c = np.clip(0.5 / (abs(slope * offsets_GPa).max() + 1e-9), 2 * _EXPONENTS[0], 2)
    found = least_squares(
        lambda parameters: (_model(parameters, offsets_GPa)[0] - tm_K) / scales_K,
        [np.exp(level), slope, c],
        lambda parameters: _model(parameters, offsets_GPa)[1] / scales_K[:, None],
        ([0, -np.inf, _EXPONENTS[0]], [np.inf, np.inf, _EXPONENTS[1]]),
        x_scale="jac",
        **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-13),
    )
    chi_squared, freedoms = 2 * float(found.cost), len(tm_K) - 3
    if errors_K is None and not freedoms:
        return Curve(p0_GPa, found.x, None, chi_squared, freedoms)
    variance = max(chi_squared / freedoms if freedoms else 0, errors_K is not None)
    sizes = np.linalg.norm(found.jac, axis=0) + 1e-30
    inverse = np.linalg.pinv(found.jac / sizes) / sizes[:, None]
    return Curve(p0_GPa, found.x, variance * inverse @ inverse.T, chi_squared, freedoms)


def _model(parameters: Floats, offsets_GPa: Floats) -> tuple[Floats, Floats]:
    """Return the temperatures and their derivatives, shape (n_pressures, 3)."""
    t0_K, slope, c = parameters
    base = 1 + c * slope * offsets_GPa
    reached, base = base > 0, np.where(base > 0, base, 1)
    tm_K = reached * t0_K * base ** (1 / c)
    logarithmic = [np.full_like(base, 1 / t0_K), offsets_GPa / base, (1 - 1 / base - np.log(base)) / c**2]
    return tm_K, tm_K[:, None] * np.transpose(logarithmic)
