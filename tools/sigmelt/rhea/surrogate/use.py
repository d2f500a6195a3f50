"""Correcting frames with a finished cross-fit."""

from functools import partial

import numpy as np

from libsigio.units import Floats, Ints

from ..bridging import Bridge
from ..calculators import BasePotential
from ..relaxation import Relaxed, relax
from ..samples import Sample
from .model import Fit, check_frame
from .uncertainty import label_error_eV


class FittedSurrogate:
    def __init__(self, fit: Fit, base: BasePotential) -> None:
        self.name, self._fit, self._base = fit.name, fit, base
        self._ideal: dict[tuple[str, int], tuple[Relaxed, Floats]] = {}

    def bridge(self, sample: Sample) -> Bridge:
        checked, mapped = check_frame(self._fit, self._base.added(sample)), sample.mapped
        n_atoms, key = len(sample.frame.numbers), (sample.pattern.key, checked.fold)
        if key not in self._ideal:
            best = partial(self._energies_eV, checked.fold, slice(1))
            ideal = relax(mapped.decoration, lambda *cell: float(best(*cell)[0]), mapped.a_A, mapped.c_over_a)
            cell = sample.frame.numbers, *mapped.decoration.ideal_A(ideal.a_A, ideal.c_over_a)
            self._ideal[key] = ideal, self._energies_eV(checked.fold, slice(None), *cell)[1:] / n_atoms
        ideal, draws_eV = self._ideal[key]
        relaxed_A = ideal.a_A / mapped.decoration.lattice.a_A(mapped.volume_A3_per_atom, ideal.c_over_a)
        differences_eV = checked.energies_eV[1:] / n_atoms - draws_eV
        error_eV = label_error_eV(
            checked.misfit, self._fit.calibration, 3 * np.log(relaxed_A), differences_eV
        )
        return Bridge(float(checked.energies_eV[0]) / n_atoms, ideal, error_eV, checked.fold)

    def _energies_eV(
        self, fold: int, columns: slice, numbers: Ints, cell_A: Floats, positions_A: Floats
    ) -> Floats:
        base_eV = self._base.energy_eV(numbers, cell_A, positions_A)
        rows = self._fit.basis.rows(numbers, cell_A, positions_A)
        found = self._fit.members[fold].answers(*rows, np.array([base_eV]), columns)[0]
        found[0] += base_eV
        return np.asarray(found)
