"""Faults of a whole set or file: labels of one kind that are a wrong multiple of what the others imply."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from libsigio.frame_options import StressSign, StressUnit
from libsigio.label_keys import stress_factor

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.units import Floats, Ints

from .observations import ENERGY, SHEAR, VOLUME, Observations
from .regression import ENERGY_ROWS, STRESS_ROWS, Fit, fit_robustly

# A prediction tells of a sign or a scale if it is this many errors from zero.
_TELLING = 3
# A fault needs so many rows that tell, and this share of them must show it.
_FEWEST, _CONSENSUS = 5, 0.8
# The nearest mistaken unit, the rydberg, is 13.6 times off.
_WRONG_SCALE = 5
# Stress times volume per atom that a basis which is not converged adds to every frame (Pulay stress).
_PULAY_EV = 0.2


@dataclass(frozen=True)
class Evidence:
    """Labels beside predictions that were made without any label of their kind. All have shape (n,)."""

    labels: Floats
    predictions: Floats
    errors: Floats

    def wrong_factor(self) -> float | None:
        """Return the median of label over prediction, if nearly all agree that it is far from 1."""
        telling = np.abs(self.predictions) > _TELLING * self.errors
        ratios = self.labels[telling] / self.predictions[telling]
        if (
            len(ratios) >= _FEWEST
            and np.mean((ratios < 1 / _WRONG_SCALE) | (ratios > _WRONG_SCALE)) >= _CONSENSUS
        ):
            return float(np.median(ratios))
        # Predictions that cannot be told from zero still rule out labels far beyond their errors.
        bounds = np.abs(self.predictions) + _TELLING * self.errors
        if len(bounds) >= _FEWEST and np.mean(np.abs(self.labels) > _WRONG_SCALE * bounds) > 0.5:
            return float(np.median(np.abs(self.labels) / bounds))
        return None

    def misfit(self) -> float:
        """Minus the log-likelihood of a Cauchy distribution."""
        return float(np.log1p(np.square((self.labels - self.predictions) / self.errors)).sum())


def _evidence(
    labels: Floats, fit: Fit, row: int, first: Ints, second: Ints | None = None, floor: float = 0
) -> Evidence:
    """Take one row of the frames `first`, less that of the frames `second`."""

    def taken(array: Floats) -> Floats:
        return array[first, row] if second is None else array[first, row] - array[second, row]

    noises = np.hypot(fit.noises[first, row], floor if second is None else fit.noises[second, row])
    errors = np.hypot(noises, np.linalg.norm(taken(fit.whitened), axis=1))
    return Evidence(taken(labels), taken(fit.predictions), errors)


def _pairs(members: Ints, shares: Floats) -> tuple[Ints, Ints]:
    """Pair frames at random within each composition, so that what they share cancels."""
    members = np.random.default_rng(0).permutation(members)
    members = members[np.lexsort(shares[members].T)]
    alike = (shares[members[1:]] == shares[members[:-1]]).all(1)
    return members[1:][alike], members[:-1][alike]


def _groups(frames: Sequence[Labelled], chosen: Ints) -> list[tuple[str, Ints]]:
    """Return the chosen frames as a whole, and then file by file, each with its name."""
    files = defaultdict(list)
    for number in chosen:
        files[frames[number].source.rpartition(":")[0] or frames[number].source].append(number)
    groups = [(name, np.array(members)) for name, members in files.items()]
    return [(f"{min(files)} and the other files", chosen), *groups] if len(files) > 1 else groups


def check_energies(frames: Sequence[Labelled], seen: Observations) -> None:
    """Raise InputError if the energies do not change from frame to frame as the forces say."""
    fit = fit_robustly(seen, without=(ENERGY_ROWS, STRESS_ROWS))
    for name, members in _groups(frames, np.flatnonzero(np.isfinite(seen.labels[:, ENERGY]))):
        factor = _evidence(seen.labels, fit, ENERGY, *_pairs(members, seen.shares)).wrong_factor()
        if factor is not None:
            cause = (
                f"the energies change about {factor:.2g} times as much as the forces imply, so the unit or"
                " sign of one of them is wrong"
            )
            remedy = (
                "Give energies per cell and forces, not gradients, and state any unit but eV and eV/Å in a key"
                " such as energy-unit=hartree; or leave one out with --energy-key none or --forces-key none"
            )
            raise InputError(name, cause, remedy)


def check_stresses(frames: Sequence[Labelled], seen: Observations) -> None:
    """Raise InputError if the stresses are not the slopes of the energy that the other labels show."""
    fit = fit_robustly(seen, without=(STRESS_ROWS,))
    for name, members in _groups(frames, np.flatnonzero(np.isfinite(seen.labels[:, VOLUME]))):
        factor = _stress_evidence(seen.labels, fit, members).wrong_factor()
        if factor is not None:
            fault = "sign" if 1 / _WRONG_SCALE < -factor < _WRONG_SCALE else "sign or unit"
            cause = f"the stresses are about {factor:.2g} times what the energies and forces imply, so their {fault} is wrong"
            remedy = "Correct them, or pass --stress-key none"
            if options := _correcting_options(frames, seen, fit, members):
                alone = len(members) < np.isfinite(seen.labels[:, VOLUME]).sum()
                how = "Put this file alone through mlip-collect with" if alone else "Pass"
                remedy = f"{how} {options}, which makes them agree; or pass --stress-key none"
            raise InputError(name, cause, remedy)


def _stress_evidence(labels: Floats, fit: Fit, members: Ints) -> Evidence:
    parts = (
        _evidence(labels, fit, VOLUME, members, floor=_PULAY_EV),
        _evidence(labels, fit, VOLUME, *_pairs(members, np.ones((len(labels), 1)))),
        _evidence(labels, fit, SHEAR, members),
    )
    return Evidence(*np.hstack([[part.labels, part.predictions, part.errors] for part in parts]))


def _correcting_options(
    frames: Sequence[Labelled], seen: Observations, fit: Fit, members: Ints
) -> str | None:
    """Return the unit and sign with which the file's own numbers agree best, if they then do agree."""
    misfits = {}
    for unit in StressUnit:
        for sign in StressSign:
            labels = seen.labels.copy()
            for number in members:
                labels[number] *= _change(frames[number], unit, sign)
            evidence = _stress_evidence(labels, fit, members)
            # No data tell an atmosphere from a bar.
            if unit is not StressUnit.atm and evidence.wrong_factor() is None:
                misfits[f"--stress-unit {unit} --stress-sign {sign}"] = evidence.misfit()
    return min(misfits, key=misfits.__getitem__, default=None)


def _change(frame: Labelled, unit: StressUnit, sign: StressSign) -> float:
    """Return the factor by which these options would change the frame's stress."""
    if frame.stress_as_written is None or frame.stress_eV_per_A3 is None:
        return 1
    stress = frame.stress_eV_per_A3
    undone = np.vdot(frame.stress_as_written, stress) / np.vdot(stress, stress)
    return float(undone * stress_factor(unit, sign, frame.volume_A3))
