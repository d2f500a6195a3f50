"""Self-energies as sums of poles with positive semidefinite weights, which makes them causal."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from libsigio.legendre import basis, matsubara_eV
from libsigio.units import Floats

_REACH_EV = 60.0
# Doubling a pole's weight costs as much as a misfit of this share of the self-energy.
_SOFTNESS = 2e-3
_STEPS = 3
# In one step no eigenvalue of a weight falls below this share of its earlier mean.
_FLOOR = 0.01


@dataclass(frozen=True)
class Poles:
    """The poles of one temperature, and coordinates for their span in which distance is RMS error in eV."""

    legendre: Floats  # (n_poles, n_legendre): the series of 1/(iω - ε)
    coordinates: Floats  # (n_coordinates, n_poles)
    levels: Floats  # (n_poles,): the mean real part at low frequency

    @classmethod
    def of(cls, beta_per_eV: float) -> Self:
        series = _series(beta_per_eV)
        to_coordinates, to_level = projection(beta_per_eV, series.shape[1])
        return cls(series, to_coordinates @ series.T, series @ to_level)

    def start(self, mean: Floats) -> Floats:
        """Return smooth weights (n_poles,) for the mean label, from which `weights` sets out."""
        flat = (np.linalg.norm(mean) + 1e-9) / np.linalg.norm(self.coordinates.sum(axis=1))
        weights = np.full(len(self.levels), flat)
        for softness in (0.05, 0.01, 0.01, 0.01):
            weights = self.weights(mean[None, :, None, None], weights, 1, softness).ravel()
        return weights

    def weights(
        self, wanted: Floats, start: Floats, steps: int = _STEPS, softness: float = _SOFTNESS
    ) -> Floats:
        """Return positive definite weights (n_sites, n_poles, size, size) that come close to `wanted`.

        wanted: (n_sites, n_coordinates, size, size), symmetric. start: (n_poles,), positive.
        Each step changes the weights in proportion to their size. All of it commutes with rotations.
        """
        count, rank, size, _ = wanted.shape
        unit, wanted = np.eye(size).ravel(), wanted.reshape(count, rank, -1)
        weights = np.tile(start[:, None] * unit, (count, 1, 1))
        slack = softness**2 * ((wanted**2).sum(axis=(1, 2)) / size + 1e-12)
        for _ in range(steps):
            means = weights @ unit / size
            scaled = self.coordinates * means[:, None]
            # The second term keeps the system regular however far `wanted` is from any self-energy.
            damping = slack + 1e-12 * (scaled**2).sum(axis=(1, 2))
            system = scaled @ scaled.mT + damping[:, None, None] * np.eye(rank)
            misfit = wanted - self.coordinates @ weights
            relative = weights / means[..., None] + scaled.mT @ np.linalg.solve(system, misfit)
            weights = _floored(relative, size) * means[..., None]
        return weights.reshape(count, -1, size, size)


def _floored(matrices: Floats, size: int) -> Floats:
    unit = np.eye(size).ravel()
    means = matrices @ unit / size
    spread = np.sqrt(np.maximum((matrices**2).sum(axis=-1) - size * means**2, 0) * (size - 1) / size)
    # No eigenvalue is further than `spread` from the mean, which settles most matrices cheaply.
    below, doubtful = means + spread <= _FLOOR, abs(means - _FLOOR) < spread
    values, vectors = np.linalg.eigh(matrices[doubtful].reshape(-1, size, size))
    matrices[doubtful] = ((vectors * np.maximum(values, _FLOOR)[:, None]) @ vectors.mT).reshape(
        -1, size * size
    )
    matrices[below] = _FLOOR * unit
    return matrices


def _series(beta_per_eV: float) -> Floats:
    """Return each pole's exact Legendre coefficients, to an order at which Im stays negative for every n."""
    from scipy.special import ive

    first_eV = min(np.pi / beta_per_eV, 2.0)
    reach = np.arcsinh(_REACH_EV / first_eV)
    halves = (
        beta_per_eV * first_eV * np.sinh(np.linspace(-reach, reach, 2 * int(2.5 * reach) + 1))[:, None] / 2
    )
    orders = np.arange(2 * int(np.sqrt(2 * beta_per_eV * _REACH_EV)) + 4)
    sizes = np.maximum(abs(halves), 1e-12)
    # i_l(x) / (2 cosh x), from the scaled Bessel function, which does not overflow.
    ratios = np.sqrt(np.pi / (2 * sizes)) * ive(orders + 0.5, sizes) / (1 + np.exp(-2 * sizes))
    return np.asarray(-beta_per_eV * np.sqrt(2 * orders + 1) * np.where(halves > 0, -1, 1) ** orders * ratios)


def projection(beta_per_eV: float, n_legendre: int) -> tuple[Floats, Floats]:
    """Return what takes Legendre coefficients to the coordinates of `Poles`, and to its levels."""
    omega_eV = matsubara_eV(beta_per_eV, int(np.clip(50 * beta_per_eV, 100, 5000)))
    # The first frequencies decide the occupancy, and are where labels are scored.
    shares = (1 + np.arange(len(omega_eV)) / 8) ** -2
    shares /= shares.sum()
    series = _series(beta_per_eV)
    table = basis(np.arange(len(omega_eV)), max(n_legendre, series.shape[1]))[:, 1:]
    weighted = np.vstack([table.real, table.imag]) * np.sqrt(np.tile(shares, 2))[:, None]
    poles = weighted[:, : series.shape[1]] @ series.T
    span, strengths, _ = np.linalg.svd(poles / np.linalg.norm(poles, axis=0), full_matrices=False)
    span = span[:, strengths > 1e-4 * strengths[0]]
    return span.T @ weighted[:, :n_legendre], shares @ table.real[:, :n_legendre]
