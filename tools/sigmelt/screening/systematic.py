"""Systematic faults of a set or file: labels of one kind with a wrong unit, sign or zero."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.reading.frame_options import StressSign, StressUnit
from libsigio.reading.label_keys import stress_factor
from libsigio.units import GPA_EV_PER_A3, Floats, Ints

from .compositions import element_energies_eV
from .observations import ENERGY, OWN_FORCES, SHEAR, VOLUME, Observations
from .outliers import FLOOR_EV_PER_ATOM
from .regression import ENERGY_ROWS, FORCE_ROWS, OWN_FORCE_ROWS, STRESS_ROWS, Fit, fit_robustly

# A prediction is evidence of a sign or a scale if it is this many errors from zero.
_SIGNIFICANT = 3
# A fault needs so many significant rows, and such a share of all rows.
_FEWEST = 5
_LEAST_SHARE = 0.1
# The share of the significant rows that must show the fault.
_CONSENSUS = 0.8
# Without stresses between them, energies and forces are linked less surely.
_FEWEST_ENERGIES = 10
# The ratios of a common factor scatter by less than this share of it.
_SCATTER = 0.4
# The nearest mistaken unit, the rydberg, is 13.6 times off.
_WRONG_SCALE = 5
# Stress times volume per atom that a basis which is not converged adds to every frame (Pulay stress).
_PULAY_EV = 0.2
# Forces hardly show the pressure: times the volume per atom, it may be this far from what they suggest
# in an ionic crystal.
_UNSEEN_PRESSURE_EV = 20.0
# Above the ideal strength of diamond. A mean stress beyond it can only be a pressure.
_STRONGEST_GPA = 120
# The model misses half the energies by this much only in a faulty set, or in one of many elements.
_POOR_EV_PER_ATOM = 0.03
# A step between two zeros of energy is so many errors high, and the same in all pairs to this share of it.
_CLEAR_STEP = 5
_STEP_WIDTH = 0.2


@dataclass(frozen=True)
class Evidence:
    """Labels beside predictions that were made without any label of their kind. All have shape (n,)."""

    labels: Floats
    predictions: Floats
    errors: Floats

    def wrong_factor(self, fewest: int = _FEWEST) -> float | None:
        """Return the median of label over prediction, if nearly all agree that it is far from 1."""
        significant = np.abs(self.predictions) > _SIGNIFICANT * self.errors
        ratios = self.labels[significant] / self.predictions[significant]
        is_wrong = (ratios < 1 / _WRONG_SCALE) | (ratios > _WRONG_SCALE)
        if len(ratios) >= max(fewest, _LEAST_SHARE * len(significant)) and is_wrong.mean() >= _CONSENSUS:
            factor = float(np.median(ratios))
            # A model that is merely wrong gives ratios of every size.
            if np.median(np.abs(ratios - factor)) <= _SCATTER * abs(factor):
                return factor
        # Predictions that cannot be told from zero still rule out labels far beyond their errors.
        excesses = np.abs(self.labels) / (np.abs(self.predictions) + _SIGNIFICANT * self.errors)
        if len(excesses) >= fewest and np.quantile(excesses, 1 - _CONSENSUS) > _WRONG_SCALE:
            return float(np.median(excesses))
        return None

    def common_step(self) -> float | None:
        """Return the offset in eV/atom that many of these energy differences have, if the rest have none."""
        misfits = np.abs(self.labels - self.predictions)
        steps = misfits[misfits > np.maximum(_CLEAR_STEP * self.errors, FLOOR_EV_PER_ATOM)]
        if len(steps) < max(_FEWEST_ENERGIES, _LEAST_SHARE * len(misfits)):
            return None
        step = float(np.median(steps))
        n_stepped = np.sum(np.abs(misfits - step) < _STEP_WIDTH * step)
        n_right = np.sum(misfits < _STEP_WIDTH * step)
        is_common = n_stepped >= _CONSENSUS * len(steps) and n_stepped + n_right >= _CONSENSUS * len(misfits)
        return step if is_common else None

    def misfit(self) -> float:
        """Return minus the log-likelihood under Cauchy's distribution, but for a constant."""
        return float(np.log1p(np.square((self.labels - self.predictions) / self.errors)).sum())


def check_energies(frames: Sequence[Labelled], seen: Observations) -> None:
    """Raise InputError if the energies do not change from frame to frame as the forces say."""
    from_forces = fit_robustly(seen, without=(ENERGY_ROWS, STRESS_ROWS))
    from_energies = fit_robustly(seen, without=(STRESS_ROWS, OWN_FORCE_ROWS, FORCE_ROWS))
    for name, members in _groups(frames, np.isfinite(seen.labels[:, ENERGY])):
        first, second = _pairs(members, seen.shares, seen.volumes_A3_per_atom.round(3))
        strains = np.log(seen.volumes_A3_per_atom[first] / seen.volumes_A3_per_atom[second])
        energies = _differences(
            seen.labels, from_forces, ENERGY, first, second, _UNSEEN_PRESSURE_EV * strains
        )
        forces = _values(
            seen.labels, from_energies, OWN_FORCES, members[seen.labels[members, OWN_FORCES] > 0]
        )
        if (factor := energies.wrong_factor(_FEWEST_ENERGIES)) is not None:
            cause = f"the energies change {factor:.2g} times as much as the forces imply"
        elif (factor := forces.wrong_factor(_FEWEST_ENERGIES)) is not None:
            cause = f"the forces are {factor:.2g} times what the energies imply"
        else:
            continue
        raise _disagreement(name, cause)


def check_energies_with_stresses(frames: Sequence[Labelled], seen: Observations, from_slopes: Fit) -> None:
    """Raise InputError as `check_energies` does, once the stresses have passed: they give dE/dV."""
    for name, members in _groups(frames, np.isfinite(seen.labels[:, [ENERGY, VOLUME]]).all(1)):
        energies = _differences(seen.labels, from_slopes, ENERGY, *_pairs(members, seen.shares))
        if (factor := energies.wrong_factor(_FEWEST_ENERGIES)) is not None:
            cause = f"the energies change {factor:.2g} times as much as the forces and stresses imply"
            raise _disagreement(name, cause)


def check_poor_energies(
    frames: Sequence[Labelled], seen: Observations, fit: Fit, from_slopes: Callable[[], Fit]
) -> None:
    """Raise InputError if `fit` misses most energies because they are per atom, or have two zeros.

    Either would pass for noise. Call once the stresses have passed.
    `from_slopes` gives the fit that saw no energy, which few sets need.
    """
    name, members = _groups(frames, np.isfinite(seen.labels[:, ENERGY]))[0]
    misfits_eV = np.abs(seen.labels - fit.predictions)[members, ENERGY]
    if len(members) < _FEWEST_ENERGIES or np.median(misfits_eV) < _POOR_EV_PER_ATOM:
        return
    shares = seen.shares[members]
    per_atom_eV = seen.labels[members, ENERGY]
    as_given_eV = per_atom_eV * seen.n_atoms[members]
    allowed_eV = max(_WRONG_SCALE * _spread_eV(shares, as_given_eV), FLOOR_EV_PER_ATOM)
    if _spread_eV(shares, per_atom_eV) > allowed_eV:
        raise _disagreement(name, "the energies do not grow with the number of atoms, as the forces imply")
    first, second = _pairs(members, seen.shares)
    has_stress = np.isfinite(seen.labels[:, VOLUME])
    slack_eV = np.where(has_stress[first] & has_stress[second], _PULAY_EV, _UNSEEN_PRESSURE_EV)
    strains = np.log(seen.volumes_A3_per_atom[first] / seen.volumes_A3_per_atom[second])
    energies = _differences(seen.labels, from_slopes(), ENERGY, first, second, slack_eV * strains)
    if step_eV := energies.common_step():
        cause = f"the energies fall in two groups, {step_eV:.2g} eV/atom further apart than the forces imply"
        remedy = "Give frames of one program, setup and magnetic state, or pass --no-screen if they are"
        raise InputError(name, cause, remedy)


def _spread_eV(shares: Floats, energies_eV: Floats) -> float:
    """Return the mean distance of the energies from the best sum of one energy for each element."""
    return float(np.abs(energies_eV - shares @ element_energies_eV(shares, energies_eV)).mean())


def _disagreement(name: str, cause: str) -> InputError:
    remedy = (
        "Give energies per cell, and forces rather than gradients. State any other unit than eV and"
        " eV/Å in a key, as in energy-unit=hartree; or pass --energy-key none or --forces-key none"
    )
    return InputError(name, f"{cause}, so the unit or sign of one of them is wrong", remedy)


def check_stresses(frames: Sequence[Labelled], seen: Observations) -> None:
    """Raise InputError if the stresses are not the slopes of the energy that the other labels show."""
    fit = fit_robustly(seen, without=(STRESS_ROWS,))
    has_stress = np.isfinite(seen.labels[:, VOLUME])
    for name, members in _groups(frames, has_stress):
        if cause := _stress_fault(seen.labels, seen, fit, members):
            remedy = "Correct them, and check the forces' sign; or pass --stress-key none"
            if options := _correcting_options(frames, seen, fit, members):
                is_alone = len(members) < has_stress.sum()
                how = "Put this file alone through mlip-collect with" if is_alone else "Pass"
                remedy = f"{how} {options}, which fits them best; or pass --stress-key none"
            raise InputError(name, cause, remedy)


def _groups(frames: Sequence[Labelled], chosen: np.ndarray) -> list[tuple[str, Ints]]:
    """Return the chosen frames as a whole, and then file by file, each with its name."""
    files = defaultdict(list)
    for number in np.flatnonzero(chosen).tolist():
        files[frames[number].source.rpartition(":")[0] or frames[number].source].append(number)
    groups: list[tuple[str, Ints]] = [(name, np.array(members)) for name, members in files.items()]
    if len(groups) == 1:
        return groups
    whole = f"{min(files)} and the other files", np.flatnonzero(chosen)
    return [whole, *(group for group in groups if len(group[1]) >= _FEWEST)]


def _pairs(members: Ints, kinds: Floats, *order: Floats) -> tuple[Ints, Ints]:
    """Pair frames with equal rows of `kinds`, so that what they share cancels: by `order`, else at random."""
    members = np.random.default_rng(0).permutation(members)
    members = members[np.lexsort(np.column_stack([*order, kinds])[members].T)]
    alike = (kinds[members[1:]] == kinds[members[:-1]]).all(1)
    return members[1:][alike], members[:-1][alike]


def _values(labels: Floats, fit: Fit, row: int, frames: Ints, slack: float = 0) -> Evidence:
    errors = np.hypot(fit.errors[frames, row], slack)
    return Evidence(labels[frames, row], fit.predictions[frames, row], errors)


def _differences(
    labels: Floats, fit: Fit, row: int, first: Ints, second: Ints, slack: Floats | float = 0
) -> Evidence:
    def change(array: Floats) -> Floats:
        return np.asarray(array[first, row] - array[second, row])

    noises = np.hypot(fit.noises[first, row], fit.noises[second, row])
    errors = np.sqrt(noises**2 + np.square(change(fit.whitened)).sum(1) + slack**2)
    return Evidence(change(labels), change(fit.predictions), errors)


def _stress_evidence(labels: Floats, fit: Fit, members: Ints) -> Evidence:
    parts = (
        _values(labels, fit, VOLUME, members, _PULAY_EV),
        _values(labels, fit, SHEAR, members),
        _differences(labels, fit, VOLUME, *_pairs(members, np.ones((len(labels), 1)))),
    )
    return Evidence(*np.hstack([[part.labels, part.predictions, part.errors] for part in parts]))


def _stress_fault(labels: Floats, seen: Observations, fit: Fit, members: Ints) -> str | None:
    factor = _stress_evidence(labels, fit, members).wrong_factor()
    if factor is not None:
        fault = "sign" if 1 / _WRONG_SCALE < -factor < _WRONG_SCALE else "unit"
        fault = "sign and unit" if factor < 0 and fault == "unit" else fault
        return f"the stresses have the wrong {fault}: they are {factor:.2g} times what the other labels imply"
    tension_GPa = np.median(labels[members, VOLUME] / seen.volumes_A3_per_atom[members]) / GPA_EV_PER_A3
    if tension_GPa > _STRONGEST_GPA:
        return f"the stresses have the wrong sign or unit: no solid bears a tension of {tension_GPa:.0f} GPa"
    return None


def _correcting_options(
    frames: Sequence[Labelled], seen: Observations, fit: Fit, members: Ints
) -> str | None:
    """Return the unit and sign with which the file's own numbers agree best, if they then do agree."""
    misfits = {}
    # No data tell an atmosphere from a bar.
    for unit, sign in itertools.product((u for u in StressUnit if u is not StressUnit.atm), StressSign):
        labels = seen.labels.copy()
        labels[members] *= [[_change(frames[number], unit, sign)] for number in members]
        if not _stress_fault(labels, seen, fit, members):
            evidence = _stress_evidence(labels, fit, members)
            # Any stress agrees with vague predictions once it is made tiny, so shrinking has its price.
            shrinking = np.log(np.abs(evidence.labels) + 1e-300).sum()
            misfits[f"--stress-unit {unit} --stress-sign {sign}"] = evidence.misfit() - shrinking
    return min(misfits, key=misfits.__getitem__, default=None)


def _change(frame: Labelled, unit: StressUnit, sign: StressSign) -> float:
    """Return the factor by which these options would change the frame's stress."""
    stress = frame.stress_eV_per_A3
    if frame.stress_as_written is None or stress is None:
        return 1
    undone = np.vdot(frame.stress_as_written, stress) / np.vdot(stress, stress)
    return float(undone * stress_factor(unit, sign, frame.volume_A3))
