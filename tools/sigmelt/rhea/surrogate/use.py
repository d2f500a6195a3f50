"""Correcting frames with a finished cross-fit."""

from dataclasses import replace

import numpy as np

from libsigio.units import Floats
from sigmelt.potentials.neighbours import find_pairs

from ..correction.calculators import BasePotential
from ..correction.endpoints import Correction, RelaxationEnergy
from ..lattice.mapping import Rejection, reduced_cell_A
from ..lattice.parents import Decoration
from ..lattice.relaxation import Relaxed, relax
from ..lattice.samples import Sample
from ..lattice.volume_scan import IdealCell, scan_volume
from .model import Checked, Fit, FoldModel, check_frame
from .observations import ENERGY, RATTLE, SHEAR, roughness
from .uncertainty import Path, is_outlier, label_error_eV
from .volumes import shares_of

# Relaxed cells that are remembered, for the frames of an MD run.
_REMEMBERED = 64
# The least error of a relaxation, per atom. DFT's own end about this far from ours on the Nb-Mo-Ta-W twins.
_RELAXATION_ERROR_EV = 3e-4


class FittedSurrogate:
    """Corrects each frame by the model of its fold, and then by the frame's own forces and stress."""

    def __init__(self, fit: Fit, base: BasePotential) -> None:
        self.name = fit.name
        self._fit = fit
        self._base = base
        self._ideal: dict[tuple[str, int], tuple[IdealCell, Floats]] = {}
        self._relaxed: dict[tuple[object, ...], tuple[Relaxed, Floats] | str] = {}
        self._last: tuple[Checked, FoldModel]

    def to_lattice(self, sample: Sample) -> Correction:
        """Return the way from the frame to its ideal cell, or raise Rejection."""
        mapped = sample.mapped
        decoration = mapped.decoration
        calibration = self._fit.calibration
        checked = check_frame(self._fit, sample, self._base.labelled(sample.frame))
        model = FoldModel(self._fit, checked.fold, self._base, decoration.numbers)
        self._last = checked, model
        if (key := (sample.pattern.key, checked.fold)) not in self._ideal:
            ideal = scan_volume(decoration, model.energy_eV, mapped.a_A, mapped.c_over_a)
            cell = decoration.ideal_A(ideal.a_A, ideal.c_over_a)
            self._ideal[key] = ideal, model.draws_eV(decoration.numbers, *cell)
        ideal, draws_eV = self._ideal[key]
        stretch = decoration.lattice.a_A(mapped.volume_A3_per_atom, ideal.c_over_a) / ideal.a_A
        given_eV = checked.energies_eV / len(decoration.numbers)
        misfit = checked.misfit
        if ideal.c_over_a and calibration.uses_own_slopes:
            # The frame's own shear is counted from the ideal c/a, and the way ends at the best one.
            cell_A = decoration.ideal_A(ideal.a_A, ideal.c_over_a)[0]
            misfit = self._path_to(sample, cell_A, np.zeros_like(mapped.displacements_A), draws_eV).misfit
        levers = np.full(2, 1 / 2 / roughness(sample.frame, mapped) ** 2)
        path = Path(3 * np.log(stretch), misfit, levers, given_eV[1:] - draws_eV)
        energy_eV = float(given_eV[0]) - ideal.energy_eV_per_atom + self._seen_eV(path)
        error_eV = label_error_eV(path, calibration, max(-energy_eV, 0))
        beyond_eV = self._beyond_eV(sample, mapped.volume_A3_per_atom / stretch**3, ideal)
        outlier = is_outlier(checked.misfit, calibration)
        return Correction(
            energy_eV,
            ideal,
            float(np.hypot(error_eV, beyond_eV)),
            checked.fold,
            float(checked.misfit.residuals_eV[ENERGY]) if outlier else None,
            outlier,
            "add frames nearer its relaxed volume" if beyond_eV > error_eV else "add frames like it",
        )

    def to_relaxed(self, sample: Sample, correction: Correction) -> RelaxationEnergy:
        """Return the way to the relaxed cell, or raise Rejection. It follows the frame's `to_lattice`."""
        checked, _ = self._last
        n_atoms = len(sample.frame.numbers)
        calibration = self._fit.calibration
        relaxed, draws_eV = self._relax(sample.mapped.decoration, correction.ideal)
        if not relaxed.has_moved:
            return RelaxationEnergy(correction.energy_eV, correction.error_eV)
        path = self._path_to(sample, relaxed.cell_A, relaxed.shifts, draws_eV)
        energy_eV = float(checked.energies_eV[0]) / n_atoms - relaxed.energy_eV_per_atom + self._seen_eV(path)
        error_eV = label_error_eV(path, calibration, energy_eV - max(correction.energy_eV, 0))
        beyond_eV = self._beyond_eV(sample, np.linalg.det(relaxed.cell_A) / n_atoms, correction.ideal)
        return RelaxationEnergy(energy_eV, float(np.linalg.norm([error_eV, beyond_eV, _RELAXATION_ERROR_EV])))

    def _seen_eV(self, path: Path) -> float:
        trust = self._fit.members[self._last[0].fold].pressure_trust
        return float(path.seen_eV(trust).sum()) if self._fit.calibration.uses_own_slopes else 0

    def _beyond_eV(self, sample: Sample, volume_A3_per_atom: float, ideal: IdealCell) -> float:
        shares = shares_of(sample.frame.numbers, self._fit.basis.elements)
        volumes = self._fit.volumes[sample.mapped.decoration.lattice.name]
        return volumes.error_eV(shares, volume_A3_per_atom, ideal.stiffness_eV)

    def _relax(self, decoration: Decoration, ideal: IdealCell) -> tuple[Relaxed, Floats]:
        """Return the relaxed cell, with its atoms in the frame's order, and the draws of its error."""
        checked, model = self._last
        key = (
            checked.fold,
            *(a.tobytes() for a in (decoration.supercell, decoration.sites, decoration.numbers)),
        )
        if key not in self._relaxed:
            if len(self._relaxed) == _REMEMBERED:
                self._relaxed.clear()
            try:
                # Rounded, since the scan may have run in another cell of the decoration.
                start = IdealCell(
                    round(ideal.a_A, 6),
                    ideal.c_over_a and round(ideal.c_over_a, 6),
                    0,
                    round(ideal.stiffness_eV, 1),
                )
                relaxed = relax(decoration, model, start)
                draws_eV = model.draws_eV(decoration.numbers, relaxed.cell_A, relaxed.positions_A)
                self._relaxed[key] = relaxed, draws_eV
            except Rejection as reason:
                self._relaxed[key] = str(reason)
        if isinstance(found := self._relaxed[key], str):
            raise Rejection(found)
        return found

    def _path_to(self, sample: Sample, end_A: Floats, shifts: Floats, draws_eV: Floats) -> Path:
        """Return the path to the cell `end_A`, whose atoms are off their sites by the fractional `shifts`."""
        checked, model = self._last
        frame = sample.frame
        mapped = sample.mapped
        n_atoms = len(frame.numbers)
        cell_A = reduced_cell_A(frame.cell_A)
        moves_A = mapped.displacements_A - shifts @ cell_A
        deformation = np.linalg.solve(end_A, cell_A)
        squares, axes = np.linalg.eigh(deformation.T @ deformation)
        stretches = np.log(squares) / 2
        shear = axes * (stretches - stretches.mean()) @ axes.T
        _, forces, virial_eV = model.linear(find_pairs(frame.positions_A, cell_A, model.linear.cutoff_A))
        base = self._base.labelled(frame)
        residuals_eV = checked.misfit.residuals_eV.copy()
        if frame.forces_eV_per_A is not None:
            forces += model.base_weight * np.asarray(base.forces_eV_per_A) if base else 0
            residuals_eV[RATTLE] = np.vdot(forces - frame.forces_eV_per_A, moves_A) / n_atoms
        if frame.stress_eV_per_A3 is not None:
            virial_eV += (
                model.base_weight * np.asarray(base.stress_eV_per_A3) * frame.volume_A3 if base else 0
            )
            residuals_eV[SHEAR] = (
                np.vdot(frame.stress_eV_per_A3 * frame.volume_A3 - virial_eV, shear) / n_atoms
            )
        lengths = np.array([np.square(moves_A).sum() / n_atoms, np.square(shear).sum()])
        predictors = checked.misfit.predictors.copy()
        predictors[RATTLE:] = np.outer(lengths, [0, *predictors[ENERGY, 1:]])
        # A misfit that is there on ideal sites holds all the way. One that the frame's own rattle or shear
        # brought falls off along it, and does half the work.
        own = np.array([mapped.rms_displacement_A**2, np.square(mapped.stretches).sum()])
        levers = (1 - own / np.maximum(np.maximum(own, lengths), 1e-30) / 2) / roughness(frame, mapped) ** 2
        misfit = replace(checked.misfit, residuals_eV=residuals_eV, predictors=predictors)
        return Path(float(stretches.sum()), misfit, levers, checked.energies_eV[1:] / n_atoms - draws_eV)
