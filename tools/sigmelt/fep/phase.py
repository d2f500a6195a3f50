"""One phase's Gibbs energy under both models, at volumes and temperatures near those of its frames.

The frames are scaled to the other volume and reweighted, to second order in the cumulants. A strain is the
logarithm of the volume over the frames' own, and a virial is pV of a cell without the kinetic part.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import exprel

from libsigio.units import Floats

from .estimators import cumulant_eV

# The scaled frames' energies are cubic in the strain, which holds this far.
LARGEST_STRAIN = 0.08
# The gap's virial falls as V to the minus this. A term proportional to V has -1, an r⁻¹² repulsion 4.
USUAL_POWER = 3.0


class Relaxed(NamedTuple):
    """A model at one volume and temperature. From `Phase.relaxed`, it has the frames' pressure there."""

    strain: float
    # (n_frames,): its enthalpy over its kT in each scaled frame, less the sampled one's and the Jacobian.
    reduced_gaps: Floats
    # Of a cell, over that model's own kT.
    gibbs_kt: float


@dataclass(frozen=True)
class Phase:
    """One phase's frames. Arrays have one entry for each frame, and energies are those of a whole cell."""

    n_atoms: int
    kt_eV: float
    # With PV.
    enthalpies_eV: Floats
    gaps_eV: Floats
    # Of the gaps, from their labels' noise.
    noise_eV2: float = 0.0
    # (3, n_frames): the sampled virial and its two derivatives by the strain. None at constant pressure.
    virials_eV: Floats | None = None
    pv_eV: float = 0.0
    # The target's virial less the sampled one. Without stresses only its mean is known, with an error.
    virial_gaps_eV: Floats | float = 0.0
    virial_gap_error_eV: float = 0.0
    power: float = USUAL_POWER

    @property
    def sampled(self) -> Phase:
        """The same, with the sampled potential as its own target."""
        return replace(self, gaps_eV=0 * self.gaps_eV, noise_eV2=0.0, virial_gaps_eV=0.0)

    @property
    def _virial_gaps_eV(self) -> Floats:
        if isinstance(self.virial_gaps_eV, np.ndarray):
            return self.virial_gaps_eV
        return np.asarray(self.virial_gaps_eV + self.power * (self.gaps_eV - self.gaps_eV.mean()))

    def at(self, strain: float, kt_eV: float) -> Relaxed:
        """Return the target at that volume and temperature, whatever its pressure there.

        At T₁ its G/kT₁ is ⟨u⟩ − var(u)/2 and a third cumulant, with u = H_target(ε)/kT₁ − H_sampled/kT − Nε.
        """
        target_eV = self.enthalpies_eV + self.gaps_eV + self.noise_eV2 / (2 * kt_eV)
        if self.virials_eV is not None:
            work_eV = np.array([strain, strain**2 / 2, strain**3 / 6]) @ self.virials_eV
            work_eV += self._virial_gaps_eV * strain * exprel(-self.power * strain)
            target_eV += self.pv_eV * np.expm1(strain) - work_eV
        reduced = target_eV / kt_eV - self.enthalpies_eV / self.kt_eV - self.n_atoms * strain
        return Relaxed(strain, reduced, float(cumulant_eV(reduced, 1)) + self._third_cumulant(reduced) / 6)

    def _third_cumulant(self, reduced: Floats) -> float:
        """Return that of the part of `reduced` which follows the virial. Without it a squeeze runs away.

        A few frames cannot measure it. But the virial of harmonic modes has a gamma distribution, whose third
        cumulant is -2 kT times its covariance with its own derivative by the strain.
        """
        if self.virials_eV is None:
            return 0.0
        variance_eV2, stiffening_eV2, shared_eV = np.cov(self.virials_eV[:2], reduced)[0]
        return float(-2 * self.kt_eV * stiffening_eV2 * (shared_eV / variance_eV2) ** 3)

    def relaxed(self, kt_eV: float) -> Relaxed:
        """Return the target at that temperature. A strain beyond LARGEST_STRAIN is only a bound."""
        if self.virials_eV is None:
            return self.at(0.0, kt_eV)
        bound = 1.25 * LARGEST_STRAIN
        found = minimize_scalar(
            lambda strain: self.at(strain, kt_eV).gibbs_kt, bounds=(-bound, bound), options={"xatol": 1e-6}
        )
        return self.at(float(found.x), kt_eV)

    def shift_eV(self, kt_eV: float) -> float:
        """Return the target's Gibbs energy less the sampled potential's per atom, at that temperature."""
        return kt_eV * (self.relaxed(kt_eV).gibbs_kt - self.sampled.relaxed(kt_eV).gibbs_kt) / self.n_atoms

    def virial_shift_eV(self) -> float:
        """Return the target's mean virial in its own ensemble less the sampled one, at the frames' volume."""
        own_eV = 0 if self.virials_eV is None else self.virials_eV[0]
        response_eV2 = np.cov(own_eV + self._virial_gaps_eV, self.gaps_eV)[0, 1]
        return float(self._virial_gaps_eV.mean() - response_eV2 / self.kt_eV)
