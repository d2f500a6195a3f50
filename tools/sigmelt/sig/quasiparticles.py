"""The quasiparticle weight and the scattering rate of each orbital, from Σ at its lowest frequencies.

Z = 1 / (1 − dRe Σ/dε) and Γ = −Z Im Σ are taken at ε = 0, which no Matsubara frequency reaches. The usual
polynomial through the lowest few serves where its degree hardly matters. Elsewhere the change with the degree
understates its error. There we fit the spectrum −Im Σ(ε), which is positive and smooth over πT, and see how
Z and Γ vary among the spectra that fit. That is Gaussian-process regression of the spectrum's logarithm, in
Laplace's approximation.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec import Struct

from libsigio.formats.sigma import Sigma
from libsigio.legendre import matsubara_eV, reconstruct
from libsigio.units import Complexes, Floats

from .encoding.legendre_fit import noise_growth

# Higher frequencies say little about ε = 0, and are noisier.
N_FREQUENCIES = 10
# Z is withheld if its error is a larger share of it: the prior would then count for more than the data.
LARGEST_ERROR = 0.1
# Polynomials of these degrees are trusted if they give one Z to within this share. The cubic's is reported.
_DEGREES = (2, 3, 4, 5)
_AGREEMENT = 0.02
# No value counts as more exact than the first of these shares of Im Σ, which sig-encode aims for. The others
# are tried where nothing fits, since a solver that has smoothed its noise leaves no other trace of it.
_LEAST_NOISES = (1e-3, 3e-3, 1e-2)
# Energies are in units of πT. The grid is even in asinh ε, and reaches 14 times the last frequency.
_STEP = 0.3
_ZERO = 21
_ENERGIES = np.sinh(_STEP * np.arange(-_ZERO, _ZERO + 1))
_WIDTHS = _STEP * np.hypot(1, _ENERGIES)
# The spectrum may be flat up to any of these energies. Each is weighed by its evidence.
_FLAT_UP_TO = (1, 3, 9)
_MAX_STEPS = 200


class Quasiparticle(Struct, kw_only=True):
    """One diagonal component of Σ. The numbers are null if they are withheld; errors are standard errors."""

    component: int
    atom: int | None = None
    orbital: str | None = None
    spin: str | None = None
    weight: float | None = None
    weight_error: float | None = None
    scattering_rate_eV: float | None = None
    scattering_rate_error_eV: float | None = None
    withheld_reason: str | None = None


@dataclass(frozen=True)
class _Fit:
    values: Floats  # Z, and Γ in units of πT
    variances: Floats
    mean_chi_square: float
    log_evidence: float


def diagonal_components(record: Sigma) -> list[Quasiparticle]:
    """Return an entry without numbers for each orbital. Equivalent orbitals repeat a component."""
    if not record.blocks:
        return [Quasiparticle(component=row + 1) for row in range(len(record.legendre_eV or []))]
    return [
        Quasiparticle(component=block.components[k][k], atom=block.atoms[0], orbital=name, spin=block.spin)
        for block in record.blocks
        for k, name in enumerate(block.orbitals)
        if block.components[k][k]
    ]


def quasiparticles(record: Sigma) -> list[Quasiparticle] | None:
    """Return Z and Γ of each orbital, or why they are withheld. A record with μ alone gives None."""
    if not (record.legendre_eV and record.beta_per_eV):
        return None
    entries = diagonal_components(record)
    if record.is_start or record.converged is False:
        what = "a start, not the result of a run" if record.is_start else "of a run that has not converged"
        for entry in entries:
            entry.withheld_reason = f"the self-energy is {what}"
        return entries
    omega_eV = matsubara_eV(record.beta_per_eV, N_FREQUENCIES)
    sigma_eV = reconstruct(record, omega_eV)

    @cache
    def numbers(component: int) -> dict[str, float | str]:
        values_eV = sigma_eV[component - 1]
        noise_eV = record.low_frequency_noise_eV
        if noise_eV is None:  # Older records know only the misfit over all frequencies, which is larger.
            noise_eV = (record.reconstruction_error or 0) * abs(values_eV.imag).max()
        return _estimate(omega_eV, values_eV, noise_eV)

    for entry in entries:
        for name, value in numbers(entry.component).items():
            setattr(entry, name, value)
    return entries


def _estimate(omega_eV: Floats, sigma_eV: Complexes, noise_eV: float) -> dict[str, float | str]:
    """Return the fields of a `Quasiparticle` for one function, shape (n_frequencies,)."""
    if sigma_eV[0].imag >= 0:
        return {"withheld_reason": "Im Σ is not negative at the first frequency"}
    pi_t_eV = omega_eV[0]
    sigma = sigma_eV / pi_t_eV
    noises = noise_eV * noise_growth(omega_eV) / pi_t_eV
    values, errors = _by_polynomials(sigma, noises)
    if not (errors[0] < _AGREEMENT * values[0] and values[1] >= -errors[1]):
        if (found := _by_spectra(sigma, noises)) is None:
            return {"withheld_reason": "no smooth spectrum fits Σ: it has a sharp pole, or is too noisy"}
        # A sharp pole, which the polynomial follows better, biases the smooth spectra.
        errors = np.hypot(found[1], (found[0] - values) / 2)
        values = found[0]
    weight, rate = values.tolist()
    weight_error, rate_error = errors.tolist()
    if not 0 < weight <= 1:
        return {"withheld_reason": "|Im Σ| rises towards zero frequency, so no quasiparticle shows"}
    if weight_error > LARGEST_ERROR * weight:
        return {"withheld_reason": f"the lowest frequencies do not fix the weight to {LARGEST_ERROR:.0%}"}
    return {
        "weight": weight,
        "weight_error": weight_error,
        "scattering_rate_eV": float(max(rate, 0) * pi_t_eV),
        "scattering_rate_error_eV": float(rate_error * pi_t_eV),
    }


def _by_polynomials(sigma: Complexes, noises: Floats) -> tuple[Floats, Floats]:
    """Return the cubic's (Z, Γ) in units of πT, and errors: the range over `_DEGREES`, with the noise."""
    frequencies = 2 * np.arange(len(sigma)) + 1.0
    # Rows that give the value and the slope at zero, from the lowest points.
    rules = [np.linalg.inv(np.vander(frequencies[: degree + 1], increasing=True))[:2] for degree in _DEGREES]
    values, slopes = np.transpose([rule @ sigma.imag[: rule.shape[1]] for rule in rules])
    results = np.array([np.ones(len(rules)), -values]) / (1 - slopes)
    weight, rate = results[:, 1]
    gradients = np.array([[0, weight**2], [-weight, weight * rate]]) @ rules[1]
    scatter = np.linalg.norm(gradients * noises[: gradients.shape[1]], axis=1)
    return results[:, 1], np.hypot(np.ptp(results, axis=1), scatter)


def _by_spectra(sigma: Complexes, noises: Floats) -> tuple[Floats, Floats] | None:
    """Return (Z, Γ) and their errors, in units of πT, over the smooth spectra that fit, if any does."""
    for least in _LEAST_NOISES:
        errors = np.hypot(noises, least * abs(sigma.imag).max())
        fits = [_fit_spectrum(sigma, errors, flat_up_to) for flat_up_to in _FLAT_UP_TO]
        if min(fit.mean_chi_square for fit in fits) < 1:
            evidence = np.array([fit.log_evidence for fit in fits])
            shares = np.exp(evidence - np.logaddexp.reduce(evidence))
            means = shares @ [fit.values for fit in fits]
            return means, np.sqrt(shares @ [fit.variances + (fit.values - means) ** 2 for fit in fits])
    return None


@cache
def _slope_weights() -> Floats:
    """Return w such that dRe Σ/dε at zero is w · A, for the spectrum A = −Im Σ on the grid.

    By Kramers–Kronig that slope is −(1/π) ∫ [A(ε) − A(0)] / ε² dε.
    """
    weights = np.divide(-_WIDTHS, _ENERGIES**2, out=np.zeros(len(_WIDTHS)), where=_ENERGIES != 0)
    weights[_ZERO] = 2 / np.sinh(_STEP * (_ZERO + 0.5)) - weights.sum()  # A(0) counts beyond the grid too
    weights[_ZERO - 1 : _ZERO + 2] -= _STEP / (2 * np.sinh(_STEP) ** 2) * np.array([1, -2, 1])
    return np.asarray(weights / np.pi)


@cache
def _prior_precision(flat_up_to: float) -> Floats:
    """Return the inverse covariance of ln A on the grid.

    Its amplitudes were set on Fermi liquids and Hubbard bands, so that errors cover the truth.
    """
    place = np.arcsinh(_ENERGIES / flat_up_to)

    def correlation(length: float) -> Floats:
        return np.asarray(np.exp(-0.5 * ((place[:, None] - place) / length) ** 2))

    away = np.tanh((place / 3) ** 2)
    level = 10.0**2
    trend = correlation(3)
    bends = 0.5**2 * correlation(1)
    dip = np.outer(*[np.tanh(place / 1.5) ** 2] * 2)  # a Fermi liquid's, at zero
    peaks = np.outer(away, away) * correlation(0.4)  # only away from zero can there be sharp ones
    return np.asarray(np.linalg.inv(level + trend + bends + dip + peaks + 1e-8 * np.eye(len(place))))


def _fit_spectrum(sigma: Complexes, errors: Floats, flat_up_to: float) -> _Fit:
    """Fit Σ(iω_n) = constant + (1/π) ∫ A(ε) / (iω_n − ε) dε, in units of πT, by Levenberg–Marquardt."""
    frequencies = 2 * np.arange(len(sigma)) + 1
    kernel = _WIDTHS / np.pi / (1j * frequencies[:, None] - _ENERGIES) / errors[:, None]
    constant = 1 / errors / np.linalg.norm(1 / errors)
    without_constant = np.eye(len(sigma)) - np.outer(constant, constant)
    design = np.vstack([without_constant @ kernel.real, kernel.imag])
    data = np.concatenate([without_constant @ (sigma.real / errors), sigma.imag / errors])
    size = abs(sigma.imag).max()
    prior = _prior_precision(flat_up_to)

    def cost(logarithm: Floats) -> float:
        misfit = design @ (size * np.exp(logarithm)) - data
        return float(misfit @ misfit + logarithm @ prior @ logarithm)

    logarithm = np.zeros(len(_ENERGIES))
    damping = 1.0
    for _ in range(_MAX_STEPS):
        jacobian = design * size * np.exp(logarithm)
        gradient = jacobian.T @ (jacobian.sum(axis=1) - data) + prior @ logarithm
        step = -np.linalg.solve(jacobian.T @ jacobian + prior + damping * np.eye(len(prior)), gradient)
        gain = cost(logarithm) - cost(logarithm + step) if abs(step).max() < 3 else -np.inf
        if gain > 0:
            logarithm += step
        if abs(gain) < 1e-3 and damping < 1:
            break
        damping *= 0.2 if gain > 0 else 5
    spectrum = size * np.exp(logarithm)
    jacobian = design * spectrum
    precision = jacobian.T @ jacobian + prior
    weight = 1 / (1 - _slope_weights() @ spectrum)
    gradients = np.outer([1, spectrum[_ZERO]], weight**2 * _slope_weights() * spectrum)
    gradients[1, _ZERO] += weight * spectrum[_ZERO]
    return _Fit(
        weight * np.array([1, spectrum[_ZERO]]),
        np.diag(gradients @ np.linalg.solve(precision, gradients.T)),
        float(np.mean((design @ spectrum - data) ** 2)),
        -0.5 * (cost(logarithm) + np.linalg.slogdet(precision)[1] - np.linalg.slogdet(prior)[1]),
    )


def summary_lines(record: Sigma, entries: list[Quasiparticle]) -> list[str]:
    """Return a line for people about each distinct component."""
    lines = []
    for entry in {entry.component: entry for entry in reversed(entries)}.values():
        text = f"withheld: {entry.withheld_reason}"
        if entry.weight and entry.scattering_rate_eV is not None:
            text = f"Z = {entry.weight:.3f} ± {entry.weight_error:.3f}, "
            text += f"Γ = {entry.scattering_rate_eV:.4f} ± {entry.scattering_rate_error_eV:.4f} eV"
        lines.append(f"{orbital_label(entry)}: {text}")
    return [f"{record.where}:", *reversed(lines)]


def orbital_label(entry: Quasiparticle) -> str:
    """Return the atom, counted from 1, the orbital and the spin; or the column, where those are unknown."""
    if entry.atom is None:
        return f"column {entry.component}"
    return " ".join(filter(None, [f"atom {entry.atom + 1}", entry.orbital, entry.spin]))
