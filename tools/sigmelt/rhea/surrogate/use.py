"""Correcting frames with a finished cross-fit."""

import numpy as np

from libsigio.units import Floats, Ints

from ..correction.calculators import BasePotential
from ..correction.endpoints import Bridge
from ..lattice.mapping import Mapped
from ..lattice.relaxation import Relaxed, relax
from ..lattice.samples import Sample
from .model import Fit, check_frame
from .regression import Member
from .uncertainty import is_outlier, label_error_eV
from .volumes import shares_of


class FittedSurrogate:
    def __init__(self, fit: Fit, base: BasePotential) -> None:
        self.name = fit.name
        self._fit = fit
        self._base = base
        self._ideal: dict[tuple[str, int], tuple[Relaxed, Floats]] = {}

    def bridge(self, sample: Sample) -> Bridge:
        checked = check_frame(self._fit, self._base.added(sample))
        mapped = sample.mapped
        n_atoms = len(sample.frame.numbers)
        key = (sample.pattern.key, checked.fold)
        if key not in self._ideal:
            self._ideal[key] = self._relaxed(mapped, self._fit.members[checked.fold])
        ideal, draws_eV = self._ideal[key]
        stretch = mapped.decoration.lattice.a_A(mapped.volume_A3_per_atom, ideal.c_over_a) / ideal.a_A
        differences_eV = checked.energies_eV[1:] / n_atoms - draws_eV
        error_eV = label_error_eV(checked.misfit, self._fit.calibration, 3 * np.log(stretch), differences_eV)
        beyond_eV = self._fit.volumes[mapped.decoration.lattice.name].error_eV(
            shares_of(sample.frame.numbers, self._fit.basis.elements),
            mapped.volume_A3_per_atom / stretch**3,
            ideal.stiffness_eV,
        )
        return Bridge(
            float(checked.energies_eV[0]) / n_atoms,
            ideal,
            float(np.hypot(error_eV, beyond_eV)),
            checked.fold,
            is_outlier(checked.misfit, self._fit.calibration),
            "add frames nearer its relaxed volume" if beyond_eV > error_eV else "add frames like it",
        )

    def _relaxed(self, mapped: Mapped, member: Member) -> tuple[Relaxed, Floats]:
        """Also return the draws of the ideal cell's error, per atom."""
        visited: list[tuple[Ints, Floats, Floats]] = []

        def energy_eV(numbers: Ints, cell_A: Floats, positions_A: Floats) -> float:
            base_eV = np.array([self._base.energy_eV(numbers, cell_A, positions_A)], float)
            visited.append((*self._fit.basis.rows(numbers, cell_A, positions_A), base_eV))
            return float(base_eV[0] + member.answers(*visited[-1], slice(1))[0, 0])

        ideal = relax(mapped.decoration, energy_eV, mapped.a_A, mapped.c_over_a)
        # The scan ends on its vertex.
        return ideal, member.answers(*visited[-1])[0, 1:] / len(mapped.decoration.numbers)
