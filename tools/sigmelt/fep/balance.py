"""The temperature at which the target's solid and liquid have one Gibbs energy, and its errors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from libsigio.units import Floats

from .estimators import Difference, cumulant_eV, exponential_eV, frames_per_sample, resampled
from .phase import Phase

# Of the temperature. Further away, the frames say too little about the entropies.
LARGEST_SHIFT = 0.2
# One standard error of the power in `Phase`: of both phases together, and of one against the other.
_POWER_ERROR, _POWER_DIFFERENCE = 2.0, 0.25


def difference_eV(phases: Sequence[Phase], kt_eV: float) -> float:
    solid, liquid = phases
    return liquid.shift_eV(kt_eV) - solid.shift_eV(kt_eV)


def imbalance_eV(ratio: float, phases: Sequence[Phase], latent_eV: float) -> float:
    """Return the target's G of the liquid less the solid's, per atom, at `ratio` times the sampled Tm."""
    return difference_eV(phases, ratio * phases[0].kt_eV) - latent_eV * (ratio - 1)


def melting_ratio(phases: Sequence[Phase], latent_eV: float) -> float | None:
    """Return the target's melting point over the sampled one, or None if it is beyond LARGEST_SHIFT."""
    # Walk outwards: the nearest balance is the one that the frames know best.
    side = 1 if imbalance_eV(1, phases, latent_eV) > 0 else -1
    for near, far in pairwise(1 + side * np.linspace(0, LARGEST_SHIFT, 9)):
        if side * imbalance_eV(far, phases, latent_eV) <= 0:
            return float(brentq(imbalance_eV, near, far, args=(phases, latent_eV), xtol=1e-9))
    return None


def target_latent_eV(phases: Sequence[Phase], latent_eV: float, ratio: float) -> float:
    """Return the target's entropy of melting at its own melting point, times the sampled Tm."""
    step = 0.01
    below_eV, above_eV = (imbalance_eV(ratio + change, phases, latent_eV) for change in (-step, step))
    return (below_eV - above_eV) / (2 * step)


def difference_at(phases: Sequence[Phase], kt_eV: float, rng: np.random.Generator) -> Difference:
    value_eV = difference_eV(phases, kt_eV)
    (solid_eV, liquid_eV), doubts_eV = zip(*(_scatter(phase, kt_eV, rng) for phase in phases), strict=True)

    def moved_eV(name: str, steps: Sequence[float]) -> float:
        """By how much the difference changes at most, with that field of each phase a step either way."""
        changed = (
            [
                replace(p, **{name: getattr(p, name) + sign * step})
                for p, step in zip(phases, steps, strict=True)
            ]
            for sign in (-1, 1)
        )
        return max(abs(difference_eV(pair, kt_eV) - value_eV) for pair in changed)

    assumed_eV = [
        moved_eV("power", [_POWER_ERROR, _POWER_ERROR]),
        moved_eV("power", [0, _POWER_DIFFERENCE]),
        moved_eV("virial_gaps_eV", [phases[0].virial_gap_error_eV, 0]),
        moved_eV("virial_gaps_eV", [0, phases[1].virial_gap_error_eV]),
    ]
    return Difference(
        value_eV, value_eV + liquid_eV - solid_eV, float(np.linalg.norm([*doubts_eV, *assumed_eV]))
    )


def _scatter(phase: Phase, kt_eV: float, rng: np.random.Generator) -> tuple[Floats, float]:
    """Return the bootstrap's deviations of a phase's shift, and the size of the higher cumulants, per atom.

    Each Gibbs energy is least at its volume, so to first order a draw need not be relaxed again.
    """
    models = phase.relaxed(kt_eV), phase.sampled.relaxed(kt_eV)
    target_eV, own_eV = (kt_eV * model.reduced_gaps for model in models)
    picks = resampled(target_eV - own_eV, rng)
    draws_eV = cumulant_eV(target_eV[picks], kt_eV) - cumulant_eV(own_eV[picks], kt_eV)
    higher_eV = [kt_eV * (exponential_eV(model.reduced_gaps, 1) - model.gibbs_kt) for model in models]
    # A few frames know their own scatter only roughly: this is the variance of Student's t.
    n_frames = max(len(target_eV) / frames_per_sample(target_eV - own_eV), 5)
    widening = np.sqrt(n_frames / (n_frames - 3))
    return widening * (draws_eV - draws_eV.mean()) / phase.n_atoms, float(
        np.subtract(*higher_eV)
    ) / phase.n_atoms
