"""A finished cross-fit, its file (`lattice-surrogate/1`), and its use on one frame."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from libsigio.labelled import Labelled
from libsigio.units import Floats, Ints
from sigmelt.potentials.linear.basis import Basis
from sigmelt.potentials.linear.gradient import Evaluation, LinearPotential

from ..correction.calculators import BasePotential
from ..lattice.mapping import Rejection, reduced_cell_A
from ..lattice.samples import Sample
from .folds import N_FOLDS, Folds
from .kriging import Misfits
from .observations import ENERGY, N_SHEARS, observe, slope_misfit
from .regression import Member
from .uncertainty import Calibration, Misfit, misfit_of
from .volumes import Volumes

FIT_FORMAT = "lattice-surrogate/1"
# An element pair that a fit has not seen costs 50 to 120 meV/atom.
_FEWEST_OF_A_PAIR = 3
# By these and the six stresses, a fit of sigmelt 0.5 or earlier tells how well a frame is fitted.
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
    # Empty in a fit of sigmelt 0.5 or earlier.
    misfits: dict[str, Misfits] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # All of this may come from a file.
        n = len(self.basis.elements)
        shapes = []
        for member in self.members:
            shapes += [(member.coefficients, (n, self.basis.n_features, *member.base_weight.shape))]
            shapes += [(member.pair_counts, (n, n))]
        for seen in self.volumes.values():
            shapes += [(seen.shares, (*seen.offsets.shape, n)), (seen.trend, (n,))]
            shapes += [(seen.offsets, (len(seen.shares),))]
        for lattice, misfits in self.misfits.items():
            count = self.volumes[lattice].offsets.shape
            shapes += [(misfits.noises, (*count, 2)), (np.isinf(misfits.residuals_eV), (N_FOLDS, *count, 2))]
            if np.isinf(misfits.residuals_eV).any() or (misfits.noises <= 0).any():
                raise ValueError("its numbers are damaged")
        if self.misfits and self.misfits.keys() != self.volumes.keys():
            raise ValueError("it lacks the misfits of a lattice")
        for part in self.folds.split.values():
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
        if (self.calibration.most_variance or 0) < 0 or not all(
            0 <= x <= 1 for x in (self.calibration.softening, *(m.pressure_trust for m in self.members))
        ):
            raise ValueError("its numbers are damaged")
        if not {*self.folds.by_frame.values(), *self.folds.by_decoration.values()} <= set(range(N_FOLDS)):
            raise ValueError("it names a fold that it does not have")

    def fold_for(self, sample: Sample) -> int:
        """Return the frame's fold. Raises Rejection unless its model has seen each pair of the elements."""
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
            raise Rejection(f"it is an extrapolation: only {counts.min()} training frames hold {pair}")
        return fold

    def covers(self, sample: Sample) -> bool:
        """Whether some model of the fit may correct the frame."""
        try:
            self.fold_for(sample)
        except Rejection:
            return False
        return True


def write_fit(path: Path, fit: Fit) -> None:
    """Save the fit atomically, as `lattice-surrogate/1`."""
    from libsigio.storage.bundle import write_bundle

    write_bundle(path, FIT_FORMAT, fit)


def read_fit(path: str | Path) -> Fit:
    """Return a saved fit, or raise InputError."""
    from libsigio.storage.bundle import read_bundle

    return read_bundle(path, FIT_FORMAT, Fit, "Give a file that rhea-correct --save wrote")


class FoldModel:
    """One fold's model with its base, for one list of atoms."""

    def __init__(self, fit: Fit, fold: int, base: BasePotential, numbers: Ints) -> None:
        self._basis = fit.basis
        self._member = fit.members[fold]
        self._base = base
        self._base_weight = 1 + self._member.base_weight[0]
        self._linear = LinearPotential(fit.basis, self._member.coefficients[:, :, 0], numbers)
        self._last: tuple[Floats, Floats, Evaluation] | None = None

    def forget(self) -> None:
        """Make the last digits of what follows independent of the cells before."""
        self._linear.forget()

    def _own(self, cell_A: Floats, positions_A: Floats, slopes: bool) -> Evaluation:
        # The draws are asked for where a scan or a relaxation has just ended.
        last = self._last
        if slopes or not (last and np.array_equal(last[0], cell_A) and np.array_equal(last[1], positions_A)):
            last = self._last = cell_A, positions_A, self._linear(cell_A, positions_A, slopes)
        return last[2]

    def energy_eV(self, numbers: Ints, cell_A: Floats, positions_A: Floats) -> float:
        """Return the whole cell's energy. Calling the model also gives its forces and virial."""
        own_eV = self._own(cell_A, positions_A, slopes=False).energy_eV
        return float(own_eV + self._base_weight * self._base.energy_eV(numbers, cell_A, positions_A))

    def __call__(self, numbers: Ints, cell_A: Floats, positions_A: Floats) -> tuple[float, Floats, Floats]:
        energy_eV, forces, virial_eV, _ = self._own(cell_A, positions_A, slopes=True)
        if self._base.potential:
            base = self._base.potential(numbers, cell_A, positions_A)
            energy_eV += self._base_weight * base[0]
            forces += self._base_weight * base[1]
            virial_eV += self._base_weight * base[2]
        return energy_eV, forces, virial_eV

    def draws_eV(self, numbers: Ints, cell_A: Floats, positions_A: Floats) -> Floats:
        """Return draws of the energy's error per atom, shape (n_draws,)."""
        base_eV = np.array([self._base.energy_eV(numbers, cell_A, positions_A)], float)
        present = np.searchsorted(self._basis.elements, np.unique(numbers))
        features = self._own(cell_A, positions_A, slopes=False).features
        answers = self._member.answers(present, features[present, None], base_eV)
        return answers[0, 1:] / len(numbers)

    def slope_misfits(self, frame: Labelled) -> tuple[Floats, Floats]:
        """Return the frame's forces in eV/Å and virial in eV, less the model's. NaN marks a missing label."""
        _, forces, virial_eV, _ = self._own(reduced_cell_A(frame.cell_A), frame.positions_A, slopes=True)

        def slopes_of(one: Labelled) -> tuple[Floats | float, Floats | float]:
            stress = np.nan if one.stress_eV_per_A3 is None else one.stress_eV_per_A3
            return np.nan if one.forces_eV_per_A is None else one.forces_eV_per_A, stress * frame.volume_A3

        if base := self._base.labelled(frame):
            forces += self._base_weight * slopes_of(base)[0]
            virial_eV += self._base_weight * slopes_of(base)[1]
        return slopes_of(frame)[0] - forces, slopes_of(frame)[1] - virial_eV


@dataclass(frozen=True)
class Checked:
    """What a frame's own model makes of it."""

    sample: Sample
    fold: int
    model: FoldModel
    energies_eV: Floats  # (1 + n_draws,): the frame's energy, then draws of that energy's error
    misfit: Misfit
    # From `FoldModel.slope_misfits`.
    force_misfits_eV_per_A: Floats
    virial_misfit_eV: Floats


def check_frame(fit: Fit, sample: Sample, base: BasePotential) -> Checked:
    """Return the frame as its own model sees it, or raise Rejection."""
    frame = sample.frame
    fold = fit.fold_for(sample)
    model = FoldModel(fit, fold, base, frame.numbers)
    counts = (0, 0) if fit.misfits else (_CHECKED_DIRECTIONS, N_SHEARS)
    rows = observe(fit.basis, frame, sample.mapped, base.labelled(frame), *counts)
    answers = fit.members[fold].answers(rows.blocks, rows.features, rows.base)
    slopes = model.slope_misfits(frame)
    misfit = misfit_of(
        sample, rows, answers, slope_misfit(frame, sample.mapped, *slopes) if fit.misfits else None
    )
    answers[ENERGY, 0] += rows.base[ENERGY]
    return Checked(sample, fold, model, answers[ENERGY], misfit, *slopes)
