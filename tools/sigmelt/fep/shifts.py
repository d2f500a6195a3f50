"""One phase's shift of free energy, with its bootstrap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libsigio.units import GPA_EV_PER_A3, Floats, Ints

from . import estimators
from .ensembles import Ensemble
from .records import Shift


class Measured(NamedTuple):
    record: Shift
    # Per atom, with the pressure term if there is one.
    shift_eV: float
    draws_eV: Floats
    # What the bootstrap cannot see.
    doubt_eV: float
    picks: Ints


def interval_meV(draws_eV: Floats) -> list[float]:
    return [round(1000 * float(value), 4) for value in np.percentile(draws_eV, [2.5, 97.5])]


def measure_both(ensembles: Sequence[Ensemble], kt_eV: float, rng: np.random.Generator) -> list[Measured]:
    """A set without replicas borrows the other's noise. Correcting one alone would bias their difference."""
    known = [(e.noise.variance_eV2 / e.n_atoms, e.noise.freedoms) for e in ensembles if e.noise.freedoms]
    borrowed_eV2, freedoms = known[0] if known else (0.0, 1)
    return [
        _measure(e, e.noise.variance_eV2, (2 / e.noise.freedoms) ** 0.5, kt_eV, rng)
        if e.noise.freedoms
        else _measure(e, borrowed_eV2 * e.n_atoms, (2 / freedoms + 0.25) ** 0.5, kt_eV, rng)
        for e in ensembles
    ]


def _measure(
    ensemble: Ensemble, label_eV2: float, relative_doubt: float, kt_eV: float, rng: np.random.Generator
) -> Measured:
    """`label_eV2` is the variance of one label's noise, known to within `relative_doubt`."""
    noise, n_atoms = ensemble.noise, ensemble.n_atoms
    gaps_eV, picks = noise.means_eV, estimators.resampled(noise.means_eV, rng)
    # Noise widens the gaps, and width lowers both estimates. It cannot be more than the whole width.
    noise_eV2 = min(label_eV2 * noise.share_kept, float(gaps_eV.var(ddof=1)))
    bias_eV = noise_eV2 / (2 * kt_eV)
    exponential_eV, exponential_draws, cumulant_eV, cumulant_draws = (
        (estimator(values, kt_eV) + bias_eV) / n_atoms
        for estimator in (estimators.exponential_eV, estimators.cumulant_eV)
        for values in (gaps_eV, gaps_eV[picks])
    )
    spread_eV, effective = float(gaps_eV.std(ddof=1)), estimators.effective_samples(gaps_eV, kt_eV)

    def meV(value_eV: Floats | float) -> float:
        return round(1000 * float(value_eV), 4)

    record = Shift(
        source=ensemble.source,
        n_frames=len(gaps_eV),
        n_atoms=n_atoms,
        volume_A3_per_atom=round(float(ensemble.volumes_A3.mean()) / n_atoms, 5),
        mean_gap_meV_per_atom=meV(float(gaps_eV.mean()) / n_atoms),
        gap_spread_meV_per_atom=meV(spread_eV / n_atoms),
        gap_spread_kT=round(spread_eV / kt_eV, 4),
        exponential_meV_per_atom=meV(exponential_eV),
        exponential_interval_meV_per_atom=interval_meV(exponential_draws),
        cumulant_meV_per_atom=meV(cumulant_eV),
        cumulant_interval_meV_per_atom=interval_meV(cumulant_draws),
        independent_frames=round(len(gaps_eV) / estimators.frames_per_sample(gaps_eV), 1),
        effective_samples=round(effective, 2),
        effective_sample_fraction=round(effective / len(gaps_eV), 4),
        replicas=len(ensemble.targets) - len(gaps_eV),
    )
    if noise.freedoms:
        record.label_noise_meV_per_atom = meV(label_eV2**0.5 / n_atoms)
        record.label_noise_share = round(noise_eV2 / (spread_eV**2 or 1), 6)
    doubt_eV = float(np.hypot(exponential_eV - cumulant_eV, relative_doubt * bias_eV / n_atoms))
    return Measured(record, float(exponential_eV), exponential_draws, doubt_eV, picks)


def at_pressure(
    measured: Measured, ensemble: Ensemble, kt_eV: float, pressure: float, modulus: float, solid: bool
) -> Measured:
    """Let the volume relax to `pressure` under each model. Pressures and the modulus are in eV/Å³."""
    own, gaps = ensemble.pressures(kt_eV), ensemble.pressure_gaps()
    if own is None or gaps is None:
        return measured
    gaps_eV = ensemble.noise.means_eV
    volume_A3 = float(ensemble.volumes_A3.mean()) / ensemble.n_atoms

    def shift_and_term(picks: Ints) -> tuple[Floats, Floats]:
        sampled = own[picks].mean(axis=-1) - pressure
        target = (estimators.weights_of(gaps_eV[picks], kt_eV) * (own + gaps)[picks]).sum(axis=-1) - pressure
        after_eV, before_eV = (estimators.relaxation_eV(p, volume_A3, modulus) for p in (target, sampled))
        return target - sampled, after_eV - before_eV

    shift, term_eV = shift_and_term(np.arange(len(own)))
    measured.record.pressure_shift_GPa = round(float(shift) / GPA_EV_PER_A3, 4)
    measured.record.pressure_term_meV_per_atom = round(1000 * float(term_eV), 4)
    measured.record.bulk_modulus_GPa = round(modulus / GPA_EV_PER_A3, 1)
    # The modulus comes from a variance, and changes with the volume.
    doubts_eV = [measured.doubt_eV, float(term_eV * np.hypot((2 / len(own)) ** 0.5, 2 * shift / modulus))]
    if solid:
        # The target would also relax the cell's shape. A hot metal's shear modulus is about K / 8.
        doubts_eV.append(volume_A3 * ensemble.shear_gap() ** 2 / (4 * modulus / 8))
    return measured._replace(
        shift_eV=measured.shift_eV + float(term_eV),
        draws_eV=measured.draws_eV + shift_and_term(measured.picks)[1],
        doubt_eV=float(np.linalg.norm(doubts_eV)),
    )
