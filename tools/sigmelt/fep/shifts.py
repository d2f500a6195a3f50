"""One phase's shift of free energy at its frames' own volume and temperature, with its bootstrap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from libsigio.units import Floats
from sigmelt.numerics.series import block_bootstrap, significant_inefficiency

from . import estimators
from .ensembles import Ensemble
from .estimators import Difference
from .records import Shift


class Measured(NamedTuple):
    """One phase's record, with the exponential average that it rounds and the errors of that."""

    record: Shift
    # Per atom.
    shift_eV: float
    draws_eV: Floats  # (n_draws,), of the bootstrap
    # The standard error from all that the bootstrap cannot see.
    systematic_eV: float
    # The part of that which is the noise's, and the variance that noise adds to a cell's gap.
    noise_error_eV: float
    noise_eV2: float


def rounded_meV(value_eV: Floats | float) -> float:
    """Return an energy in meV, with the digits that a record keeps."""
    return round(1000 * float(value_eV), 4)


def interval_meV(draws_eV: Floats) -> list[float]:
    """Return the ends of the central 95% of the bootstrap's draws."""
    return [rounded_meV(value) for value in np.percentile(draws_eV, [2.5, 97.5])]


def difference_fields(difference: Difference) -> dict[str, Any]:
    """Return the fields of `fep-audit/1` that hold the difference of the two shifts."""
    return {
        "difference_meV_per_atom": rounded_meV(difference.value_eV),
        "difference_error_meV_per_atom": rounded_meV(difference.error_eV),
        "difference_interval_meV_per_atom": interval_meV(difference.draws_eV),
    }


def calibration_fields(solid: Measured, liquid: Measured) -> dict[str, Any]:
    """Return the records of two sets, and the difference of their shifts at their own volumes."""
    systematic_eV = float(np.hypot(solid.systematic_eV, liquid.systematic_eV))
    difference = Difference(liquid.shift_eV - solid.shift_eV, liquid.draws_eV - solid.draws_eV, systematic_eV)
    return difference_fields(difference) | {"solid": solid.record, "liquid": liquid.record}


def measure_both(ensembles: Sequence[Ensemble], kt_eV: float, rng: np.random.Generator) -> list[Measured]:
    """Return the shift of each of two sets.

    A set that has neither replicas nor stated errors borrows the other's noise per atom, which adds 50% to
    the relative error of that. Correcting one set alone would bias their difference.
    """
    own = [_label_noise(ensemble) for ensemble in ensembles]
    borrowed_eV2, relative_error = next(filter(None, own), (0.0, 0.0))
    measured = []
    for ensemble, noise in zip(ensembles, own, strict=True):
        variance_eV2, error = noise or (borrowed_eV2, float(np.hypot(relative_error, 0.5)))
        measured.append(_measure(ensemble, variance_eV2 * ensemble.n_atoms, error, kt_eV, rng))
    return measured


def _label_noise(ensemble: Ensemble) -> tuple[float, float] | None:
    """Return one label's variance over its number of atoms, and the relative error of that."""
    noise = ensemble.noise
    if noise.freedoms:
        return noise.variance_eV2 / ensemble.n_atoms, (2 / noise.freedoms) ** 0.5
    stated_eV2 = ensemble.stated_noise_eV2
    # A stated error is good to about a quarter, and so its square to a half.
    return None if stated_eV2 is None else (stated_eV2 / ensemble.n_atoms, 0.5)


def _measure(
    ensemble: Ensemble, label_eV2: float, relative_error: float, kt_eV: float, rng: np.random.Generator
) -> Measured:
    """`label_eV2` is the variance of one label's noise, known to within `relative_error`."""
    noise = ensemble.noise
    n_atoms = ensemble.n_atoms
    gaps_eV = noise.means_eV
    picks = block_bootstrap(noise.means_eV, rng)
    # Noise widens the gaps, and width lowers both estimates. It cannot be more than the whole width.
    noise_eV2 = min(label_eV2 * noise.share_kept, float(gaps_eV.var(ddof=1)))
    bias_eV = noise_eV2 / (2 * kt_eV)
    exponential_eV, exponential_draws, cumulant_eV, cumulant_draws = (
        (estimator(values, kt_eV) + bias_eV) / n_atoms
        for estimator in (estimators.exponential_eV, estimators.cumulant_eV)
        for values in (gaps_eV, gaps_eV[picks])
    )
    spread_eV = float(gaps_eV.std(ddof=1))
    effective = estimators.effective_samples(gaps_eV, kt_eV)

    record = Shift(
        source=ensemble.source,
        n_frames=len(gaps_eV),
        n_atoms=n_atoms,
        volume_A3_per_atom=round(float(ensemble.volumes_A3.mean()) / n_atoms, 5),
        mean_gap_meV_per_atom=rounded_meV(float(gaps_eV.mean()) / n_atoms),
        gap_spread_meV_per_atom=rounded_meV(spread_eV / n_atoms),
        gap_spread_kT=round(spread_eV / kt_eV, 4),
        exponential_meV_per_atom=rounded_meV(exponential_eV),
        exponential_interval_meV_per_atom=interval_meV(exponential_draws),
        cumulant_meV_per_atom=rounded_meV(cumulant_eV),
        cumulant_interval_meV_per_atom=interval_meV(cumulant_draws),
        independent_frames=round(len(gaps_eV) / significant_inefficiency(gaps_eV), 1),
        effective_samples=round(effective, 2),
        effective_sample_fraction=round(effective / len(gaps_eV), 4),
        replicas=len(ensemble.targets) - len(gaps_eV),
    )
    if _label_noise(ensemble):
        record.label_noise_meV_per_atom = rounded_meV(label_eV2**0.5 / n_atoms)
        record.label_noise_share = round(noise_eV2 / (spread_eV**2 or 1), 6)
    noise_error_eV = relative_error * bias_eV / n_atoms
    systematic_eV = float(np.hypot(exponential_eV - cumulant_eV, noise_error_eV))
    return Measured(
        record, float(exponential_eV), exponential_draws, systematic_eV, noise_error_eV, noise_eV2
    )
