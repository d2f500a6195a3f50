"""The target's melting point, where its solid and liquid have the same Gibbs energy, with its error."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from libsigio.units import Floats
from sigmelt.numerics.series import block_bootstrap, significant_inefficiency

from .estimators import Difference, cumulant_eV, exponential_eV
from .phase import Phase

# Of the temperature. Further away, the frames say too little about the entropies.
LARGEST_SHIFT = 0.2
# One standard error of the power in `Phase`: of both phases together, and of one against the other.
_POWER_ERROR = 2.0
_POWER_DIFFERENCE = 0.25


def difference_eV(phases: Sequence[Phase], kt_eV: float) -> float:
    """Return the liquid's shift of Gibbs energy less the solid's, per atom. `phases` has the solid first."""
    solid, liquid = phases
    return liquid.shift_eV(kt_eV) - solid.shift_eV(kt_eV)


def gibbs_of_melting_eV(ratio: float, phases: Sequence[Phase], latent_eV: float) -> float:
    """Return the target's G_liquid − G_solid per atom at T = `ratio` × Tm, the sampled melting point.

    The sampled potential's own is −L (T − Tm) / Tm, with its latent heat L per atom.
    """
    return difference_eV(phases, ratio * phases[0].kt_eV) - latent_eV * (ratio - 1)


def melting_ratio(phases: Sequence[Phase], latent_eV: float) -> float | None:
    """Return the target's melting point over the sampled one, or None if it is beyond LARGEST_SHIFT."""
    # Walk outwards: the nearest root is the one that the frames know best.
    side = 1 if gibbs_of_melting_eV(1, phases, latent_eV) > 0 else -1
    for near, far in pairwise(1 + side * np.linspace(0, LARGEST_SHIFT, 9)):
        if side * gibbs_of_melting_eV(far, phases, latent_eV) <= 0:
            return float(brentq(gibbs_of_melting_eV, near, far, args=(phases, latent_eV), xtol=1e-9))
    return None


def target_latent_eV(phases: Sequence[Phase], latent_eV: float, ratio: float) -> float:
    """Return the target's entropy of melting at its own melting point, times the sampled Tm."""
    step = 0.01
    below_eV, above_eV = (gibbs_of_melting_eV(ratio + change, phases, latent_eV) for change in (-step, step))
    return (below_eV - above_eV) / (2 * step)


def difference_at(phases: Sequence[Phase], kt_eV: float, rng: np.random.Generator) -> Difference:
    """Return `difference_eV` with its bootstrap draws, and the error of what it assumes about the gap."""
    value_eV = difference_eV(phases, kt_eV)
    (solid_eV, liquid_eV), systematic_eV = zip(
        *(_scatter(phase, kt_eV, rng) for phase in phases), strict=True
    )

    def moved_eV(name: str, steps: Sequence[float]) -> float:
        """Return the difference's largest change, with that field of each phase moved a step either way."""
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
        value_eV, value_eV + liquid_eV - solid_eV, float(np.linalg.norm([*systematic_eV, *assumed_eV]))
    )


def _scatter(phase: Phase, kt_eV: float, rng: np.random.Generator) -> tuple[Floats, float]:
    """Return the bootstrap's deviations of a phase's shift, and the size of the higher cumulants, per atom.

    Each Gibbs energy is least at its volume, so to first order a draw need not be relaxed again.
    """
    models = phase.relaxed(kt_eV), phase.sampled.relaxed(kt_eV)
    target_eV, own_eV = (kt_eV * model.reduced_gaps for model in models)
    picks = block_bootstrap(target_eV - own_eV, rng)
    draws_eV = cumulant_eV(target_eV[picks], kt_eV) - cumulant_eV(own_eV[picks], kt_eV)
    higher_eV = [kt_eV * (exponential_eV(model.reduced_gaps, 1) - model.gibbs_kt) for model in models]
    # A few frames know their own scatter only roughly: this is the variance of Student's t.
    n_frames = max(len(target_eV) / significant_inefficiency(target_eV - own_eV), 5)
    widening = np.sqrt(n_frames / (n_frames - 3))
    deviations_eV = widening * (draws_eV - draws_eV.mean())
    return deviations_eV / phase.n_atoms, float(np.subtract(*higher_eV)) / phase.n_atoms
