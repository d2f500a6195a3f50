"""From the melting point at a fixed electronic temperature to the one at which electrons and ions agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libsigio.reading.label_sources import smearing_of
from libsigio.reading.smearing import is_within_reach
from libsigio.units import BOLTZMANN_EV_PER_K

from .ensembles import Ensemble

# How far the electrons' temperature may be from the ions', where their entropy is not known.
_TOLERANCE_WITHOUT_ENTROPY = 0.05
# Where it is not known: the electronic entropy of melting over the ionic, as one standard error.
_USUAL_RATIO = 0.15


class ElectronicShift(NamedTuple):
    """A shift of the melting point, with its standard error."""

    shift_K: float
    error_K: float


class Electrons(NamedTuple):
    """The target's electrons, which its Fermi-Dirac smearing holds at one temperature."""

    temperature_K: float
    # The liquid's electronic entropy less the solid's, per atom, at that temperature.
    entropy_kB: float | None = None
    entropy_error_kB: float = 0.0

    def is_near(self, ions_K: float) -> bool:
        """Tell whether the ions' temperature is close enough for `shift` to apply."""
        if self.entropy_kB is None:
            return abs(self.temperature_K / ions_K - 1) <= _TOLERANCE_WITHOUT_ENTROPY
        return is_within_reach(self.temperature_K, ions_K)

    def shift(self, tm_K: float, ionic_entropy_kB: float) -> ElectronicShift:
        """Return the shift of the melting point `tm_K` when the electrons take the ions' temperature.

        Mermin's free energy has ∂F/∂Tₑ = −Sₑ. With Sₑ in proportion to Tₑ (Sommerfeld), the phases are in
        equilibrium where ΔS_ion (T − tm) + ΔSₑ (T² − Tₑ²) / 2Tₑ = 0. The entropies are per atom.
        """
        held_K = self.temperature_K
        if self.entropy_kB is None:
            return ElectronicShift(0.0, _USUAL_RATIO * abs(tm_K - held_K))
        ratio = self.entropy_kB / ionic_entropy_kB
        constant_K = tm_K + ratio * held_K / 2
        shift_K = 2 * constant_K / (1 + np.sqrt(max(1 + 2 * ratio * constant_K / held_K, 0))) - tm_K
        per_ratio_K = (held_K - tm_K) / (1 + ratio)
        # An entropy that did not change with Tₑ would give ratio × per_ratio_K.
        errors_K = per_ratio_K * self.entropy_error_kB / ionic_entropy_kB, ratio * per_ratio_K - shift_K
        return ElectronicShift(float(shift_K), float(np.hypot(*errors_K)))


def electrons_of(ensembles: Sequence[Ensemble], kt_eV: float) -> Electrons | None:
    """Return the target's electrons, from the solid and the liquid. None if they have no temperature."""
    if not (temperature_K := smearing_of(ensembles[0].targets[0]).temperature_K):
        return None
    means_kB = []
    variances = []
    for ensemble in ensembles:
        terms_eV = np.array([smearing_of(frame).minus_ts_eV for frame in ensemble.targets], float)
        if np.isnan(terms_eV).any():
            return Electrons(temperature_K)
        entropies_kB = -terms_eV / (BOLTZMANN_EV_PER_K * temperature_K * ensemble.n_atoms)
        # Reweighted to first order, as the free energies are to second.
        moments = np.cov(entropies_kB, ensemble.noise.means_eV[ensemble.structures] / kt_eV)
        means_kB.append(entropies_kB.mean() - moments[0, 1])
        variances.append(moments[0, 0] * (1 + moments[1, 1]) / len(ensemble.sampled))
    return Electrons(temperature_K, float(means_kB[1] - means_kB[0]), float(np.sqrt(sum(variances))))
