"""A finished cross-fit, its file (`lattice-surrogate/1`), and its use on one frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from libsigio.units import Floats
from sigmelt.potentials.linear.basis import Basis

from ..lattice.mapping import Rejection
from ..lattice.samples import Sample
from .folds import N_FOLDS, Folds
from .observations import ENERGY, observe
from .regression import Member
from .uncertainty import Calibration, Misfit, misfit_of
from .volumes import Volumes

FIT_FORMAT = "lattice-surrogate/1"
_FEWEST_OF_A_PAIR = 3
_CHECKED_DIRECTIONS = 7


@dataclass
class Fit:
    name: str
    # The base potential's identity. It is only compared, never loaded.
    base: str | None
    basis: Basis
    folds: Folds
    members: list[Member]
    calibration: Calibration
    volumes: dict[str, Volumes]

    def __post_init__(self) -> None:
        # All of this may come from a file.
        n, split = len(self.basis.elements), self.folds.split.values()
        shapes = []
        for member in self.members:
            shapes += [(member.coefficients, (n, self.basis.n_features, *member.base_weight.shape))]
            shapes += [(member.pair_counts, (n, n))]
        for seen in self.volumes.values():
            shapes += [(seen.shares, (*seen.offsets.shape, n)), (seen.trend, (n,))]
            shapes += [(seen.offsets, (len(seen.shares),))]
        for part in split:
            known = part.shapes
            count = part.hidden.shape
            shapes += [
                (known.layouts, count),
                (known.least_correlations, count),
                (known.invariants, (*count, 8)),
            ]
            shapes += [(known.rattles, (*count, known.rattles.shape[-1]))]
        if len(self.members) != N_FOLDS or any(array.shape != shape for array, shape in shapes):
            raise ValueError("its arrays do not fit the basis")
        weights = self.calibration.weights
        if weights.shape != (4, 3) or (weights < 0).any() or not all(np.isfinite(a).all() for a, _ in shapes):
            raise ValueError("its numbers are damaged")
        if not {*self.folds.by_frame.values(), *self.folds.by_decoration.values()} <= set(range(N_FOLDS)):
            raise ValueError("it names a fold that it does not have")

    def fold_for(self, sample: Sample) -> int:
        """Raise Rejection unless the fold's model has seen every pair of the frame's elements."""
        own = np.unique(sample.frame.numbers)
        if len(unknown := np.setdiff1d(own, self.basis.elements)):
            raise Rejection(f"the surrogate was fitted without {chemical_symbols[unknown[0]]}")
        if (lattice := sample.mapped.decoration.lattice.name) not in self.volumes:
            raise Rejection(f"the surrogate was fitted without any {lattice} frame")
        fold = self.folds.fold_of(sample)
        kinds = np.searchsorted(self.basis.elements, own)
        counts = self.members[fold].pair_counts[np.ix_(kinds, kinds)]
        if counts.min() < _FEWEST_OF_A_PAIR:
            pair = "-".join(chemical_symbols[own[n]] for n in np.unravel_index(counts.argmin(), counts.shape))
            raise Rejection(
                f"the surrogate cannot bridge it: only {counts.min()} training frames hold {pair}"
            )
        return fold

    def covers(self, sample: Sample) -> bool:
        try:
            self.fold_for(sample)
        except Rejection:
            return False
        return True


def write_fit(path: Path, fit: Fit) -> None:
    from libsigio.storage.bundle import write_bundle

    write_bundle(path, FIT_FORMAT, fit)


def read_fit(path: str | Path) -> Fit:
    from libsigio.storage.bundle import read_bundle

    return read_bundle(path, FIT_FORMAT, Fit, "Give a file that rhea-correct --save wrote")


@dataclass(frozen=True)
class Checked:
    fold: int
    energies_eV: Floats  # (1 + n_draws,): the frame's energy, then draws of that energy's error
    misfit: Misfit


def check_frame(fit: Fit, sample: Sample) -> Checked:
    fold = fit.fold_for(sample)
    rows = observe(fit.basis, sample, _CHECKED_DIRECTIONS)
    answers = fit.members[fold].answers(rows.blocks, rows.features, rows.base)
    misfit = misfit_of(sample, rows, answers)
    answers[ENERGY, 0] += rows.base[ENERGY]
    return Checked(fold, answers[ENERGY], misfit)
