"""Correcting frames with a finished cross-fit."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from libsigio.units import Floats

from ..correction.calculators import BasePotential
from ..correction.endpoints import Correction, RelaxationEnergy
from ..lattice.mapping import Rejection, reduced_cell_A
from ..lattice.relaxation import LeftLattice, Relaxed, relax
from ..lattice.samples import Sample
from ..lattice.volume_scan import IdealCell, scan_volume
from .kriging import Kriged, Kriging
from .model import Checked, Fit, check_frame
from .observations import ENERGY, RATTLE, SHEAR, VOLUME, roughness
from .relaxed_errors import FARTHEST, RelaxedErrors, relaxed_errors
from .uncertainty import Misfit, Path, is_outlier, label_error_eV, volume_work_eV
from .volumes import shares_of

# Relaxed cells that are remembered, for the frames of an MD run.
_REMEMBERED = 64
# The least error of a relaxation, per atom. DFT's own end about this far from ours on the Nb-Mo-Ta-W twins.
_RELAXATION_ERROR_EV = 3e-4
# A `pressure_trust` from this up shows no Pulay stress: the nine-element set, which has none, gives it.
_FULL_TRUST = 0.5
# With so many elements, much of a force's misfit is there on ideal sites too, and does this much more work.
_MANY_ELEMENTS = 3
_MANY_ELEMENTS_LEVER = 1.4


class _Way(NamedTuple):
    """What the frame alone says of a `Path`. The levers are those of a harmonic misfit."""

    log_volume_ratio: float
    misfit: Misfit
    levers: Floats


class FittedSurrogate:
    """Corrects each frame by the model of its fold, and then by the frame's own forces and stress."""

    def __init__(self, fit: Fit, base: BasePotential) -> None:
        self.name = fit.name
        self._fit = fit
        self._base = base
        self._ideal: dict[tuple[str, int], tuple[IdealCell, Floats]] = {}
        self._relaxed: dict[tuple[object, ...], tuple[Relaxed, Floats, RelaxedErrors] | str] = {}
        self._kriging = {
            lattice: Kriging(fit.volumes[lattice], misfits, fit.basis.elements)
            for lattice, misfits in fit.misfits.items()
        }

    def to_lattice(self, sample: Sample) -> Correction:
        """Return the way from the frame to its ideal cell, or raise Rejection."""
        mapped = sample.mapped
        decoration = mapped.decoration
        calibration = self._fit.calibration
        checked = check_frame(self._fit, sample, self._base)
        model = checked.model
        if (key := (sample.pattern.key, checked.fold)) not in self._ideal:
            model.forget()
            ideal = scan_volume(decoration, model.energy_eV, mapped.a_A, mapped.c_over_a)
            cell = decoration.ideal_A(ideal.a_A, ideal.c_over_a)
            self._ideal[key] = ideal, model.draws_eV(decoration.numbers, *cell)
        ideal, draws_eV = self._ideal[key]
        stretch = decoration.lattice.a_A(mapped.volume_A3_per_atom, ideal.c_over_a) / ideal.a_A
        misfit = checked.misfit
        if ideal.c_over_a and calibration.uses_own_slopes:
            # The frame's own shear is counted from the ideal c/a, and the way ends at the best one.
            cell_A = decoration.ideal_A(ideal.a_A, ideal.c_over_a)[0]
            misfit = _way_to(checked, cell_A, np.zeros_like(mapped.displacements_A)).misfit
        way = _Way(3 * np.log(stretch), misfit, np.full(2, 1 / 2))
        kriged = self._kriged(checked, way)
        path = self._path(checked, way, kriged, draws_eV)
        energy_eV = float(checked.energies_eV[0]) / len(decoration.numbers) - ideal.energy_eV_per_atom
        energy_eV += self._seen_eV(checked, path)
        error_eV = label_error_eV(path, calibration, max(-energy_eV, 0))
        beyond_eV = self._beyond_eV(sample, mapped.volume_A3_per_atom / stretch**3, ideal)
        to_ideal = RelaxationEnergy(energy_eV, float(np.hypot(error_eV, beyond_eV)))
        outlier = is_outlier(checked.misfit, calibration)
        return Correction(
            energy_eV,
            ideal,
            partial(self._to_relaxed, checked, ideal, kriged, to_ideal),
            to_ideal.error_eV,
            checked.fold,
            float(checked.misfit.residuals_eV[ENERGY]) if outlier else None,
            outlier,
            "add frames nearer its relaxed volume" if beyond_eV > error_eV else "add frames like it",
        )

    def _to_relaxed(
        self, checked: Checked, ideal: IdealCell, kriged: Kriged | None, to_ideal: RelaxationEnergy
    ) -> RelaxationEnergy:
        n_atoms = len(checked.sample.frame.numbers)
        relaxed, draws_eV, errors = self._relax(checked, ideal)
        if not relaxed.has_moved:
            return to_ideal
        way = _way_to(checked, relaxed.cell_A, relaxed.shifts)
        # The relaxed volume is near the ideal cell's, so the same frames serve.
        kriged = kriged if self._fit.calibration.refined else self._kriged(checked, way)
        path = self._path(checked, way, kriged, draws_eV)
        energy_eV = float(checked.energies_eV[0]) / n_atoms - relaxed.energy_eV_per_atom
        energy_eV += self._seen_eV(checked, path)
        error_eV = label_error_eV(path, self._fit.calibration, energy_eV - max(to_ideal.energy_eV, 0))
        beyond_eV = self._beyond_eV(checked.sample, np.linalg.det(relaxed.cell_A) / n_atoms, ideal)
        error_eV = math.hypot(error_eV, beyond_eV, _RELAXATION_ERROR_EV)
        if self._fit.calibration.counts_relaxation:
            error_eV = math.hypot(error_eV, *errors)
        elif math.hypot(*errors) > error_eV:
            raise Rejection("an earlier release saved the fit, which would understate its error; fit again")
        remedy = "add rattled frames like it, or relax it by DFT"
        if errors.slip_eV > errors.gain_eV:
            remedy = f"{_cannot_tell(checked)}: add frames like it that are sheared by 5%, or relax it by DFT"
        return RelaxationEnergy(energy_eV, error_eV, remedy)

    def _seen_eV(self, checked: Checked, path: Path) -> float:
        trust = self._fit.members[checked.fold].pressure_trust
        return float(path.seen_eV(trust).sum()) if self._fit.calibration.uses_own_slopes else 0

    def _beyond_eV(self, sample: Sample, volume_A3_per_atom: float, ideal: IdealCell) -> float:
        shares = shares_of(sample.frame.numbers, self._fit.basis.elements)
        volumes = self._fit.volumes[sample.mapped.decoration.lattice.name]
        return volumes.error_eV(shares, volume_A3_per_atom, ideal.stiffness_eV)

    def _relax(self, checked: Checked, ideal: IdealCell) -> tuple[Relaxed, Floats, RelaxedErrors]:
        """Return the relaxed cell, with its atoms in the frame's order, its draws and its errors."""
        decoration = checked.sample.mapped.decoration
        model = checked.model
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
                model.forget()
                relaxed = relax(decoration, model, start, FARTHEST)
                draws_eV = model.draws_eV(decoration.numbers, relaxed.cell_A, relaxed.positions_A)
                ideal_draws_eV = self._ideal[checked.sample.pattern.key, checked.fold][1]
                errors = relaxed_errors(model, decoration, relaxed, draws_eV, ideal_draws_eV)
                self._relaxed[key] = relaxed, draws_eV, errors
            except LeftLattice:
                self._relaxed[key] = (
                    f"{_cannot_tell(checked)}, since it is soft or relaxes far; relax it by DFT"
                )
            except Rejection as reason:
                self._relaxed[key] = str(reason)
        if isinstance(found := self._relaxed[key], str):
            raise Rejection(found)
        return found

    def _kriged(self, checked: Checked, way: _Way) -> Kriged | None:
        if not (kriging := self._kriging.get(checked.sample.mapped.decoration.lattice.name)):
            return None
        trust = min(1, self._fit.members[checked.fold].pressure_trust / _FULL_TRUST)
        own_eV = way.misfit.residuals_eV[VOLUME]
        return kriging.around(checked.sample, checked.fold, own_eV, way.log_volume_ratio, trust)

    def _path(self, checked: Checked, way: _Way, kriged: Kriged | None, draws_eV: Floats) -> Path:
        """`draws_eV` are of the end cell."""
        frame = checked.sample.frame
        mapped = checked.sample.mapped
        log_volume_ratio, misfit, levers = way
        draws_eV = checked.energies_eV[1:] / len(frame.numbers) - draws_eV
        rough = roughness(frame, mapped)
        if not kriged:
            return Path(log_volume_ratio, misfit, levers / rough**2, draws_eV, None)
        refined = self._fit.calibration.refined
        if refined and len(set(frame.numbers.tolist())) >= _MANY_ELEMENTS:
            levers = np.minimum(levers * [_MANY_ELEMENTS_LEVER, 1], 1)
        rattle = checked.misfit.residuals_eV[RATTLE], mapped.rms_displacement_A
        work_eV = volume_work_eV(kriged, log_volume_ratio, *rattle, refined)
        end_eV = refined * kriged.error_eV(log_volume_ratio)
        return Path(log_volume_ratio, misfit, levers / rough, draws_eV, work_eV, end_eV)


def _cannot_tell(checked: Checked) -> str:
    return f"the fit cannot tell whether it stays {checked.sample.mapped.decoration.lattice.name}"


def _way_to(checked: Checked, end_A: Floats, shifts: Floats) -> _Way:
    """Return the way to the cell `end_A`, whose atoms are off their sites by the fractional `shifts`."""
    frame = checked.sample.frame
    mapped = checked.sample.mapped
    n_atoms = len(frame.numbers)
    cell_A = reduced_cell_A(frame.cell_A)
    moves_A = mapped.displacements_A - shifts @ cell_A
    deformation = np.linalg.solve(end_A, cell_A)
    squares, axes = np.linalg.eigh(deformation.T @ deformation)
    stretches = np.log(squares) / 2
    shear = axes * (stretches - stretches.mean()) @ axes.T
    residuals_eV = checked.misfit.residuals_eV.copy()
    residuals_eV[RATTLE] = -np.vdot(checked.force_misfits_eV_per_A, moves_A) / n_atoms
    residuals_eV[SHEAR] = np.vdot(checked.virial_misfit_eV, shear) / n_atoms
    lengths = np.array([np.square(moves_A).sum() / n_atoms, np.square(shear).sum()])
    predictors = checked.misfit.predictors.copy()
    predictors[RATTLE:] = np.outer(lengths, [0, *predictors[ENERGY, 1:]])
    # A misfit that is there on ideal sites holds all the way. One that the frame's own rattle or shear
    # brought falls off along it, and does half the work.
    own = np.array([mapped.rms_displacement_A**2, np.square(mapped.stretches).sum()])
    levers = 1 - own / np.maximum(np.maximum(own, lengths), 1e-30) / 2
    misfit = replace(checked.misfit, residuals_eV=residuals_eV, predictors=predictors)
    return _Way(float(stretches.sum()), misfit, levers)
