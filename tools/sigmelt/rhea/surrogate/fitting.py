"""Cross-fitting: one model per fold, each blind to the energies of its fold's frames and their near copies.

Every model is fitted to all the forces and stresses, and to the frames that are on no lattice.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.structure import MAX_ATOMS
from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import in_threads, thread_count
from sigmelt.potentials.linear.basis import Basis
from sigmelt.potentials.linear.design import MAX_ELEMENTS, choose_basis
from sigmelt.potentials.neighbours import find_pairs

from ..analysis.collection import numbered
from ..correction.calculators import BasePotential
from ..correction.endpoints import shown_gain_eV
from ..lattice.mapping import Mapped, Rejection
from ..lattice.samples import Sample
from .equations import Equations
from .folds import N_FOLDS, assign_folds
from .kriging import Misfits, noises_of
from .model import Fit, check_frame
from .observations import ENERGY, N_SHEARS, RATTLE, VOLUME, Rows, observe, roughness
from .regression import FIRST_PENALTY, Member, Posterior
from .uncertainty import Calibration, calibrate, pressure_trust, softening_of
from .volumes import Volumes, shares_of

# With fewer, held-out labels of pure metals were wrong by 30 meV/atom.
MIN_TRAINING_FRAMES = 20
# The rows of forces in a whole set, and their limit per frame. More cost time and gain little.
_FORCE_ROWS = 100_000
_MOST_DIRECTIONS = 191
# A row costs time as the square of its frame's elements. In a set of over so many frames, which has rows to
# spare, a frame's shears and directions are at most the next number over that square.
_LARGE_SET = 4000
_ROWS_TIMES_SQUARE = 100
_LARGE_SET_ROWS = 2, 11
# Such a set has more to tell than a model can hold, and the labels gain if its pressures weigh more.
_LARGE_SET_PRESSURE = 1.5
# Its misfits grow as the square of the roughness, since few coefficients go to the roughest frames. A frame
# of this roughness keeps its weight.
_USUAL_ROUGHNESS = 1.35
# Dropping up to so many rows from a solution costs far less than solving again.
_MOST_DROPPED_ROWS = 200
# The features that are held at once: 200 MB.
_CHUNK_NUMBERS = 2.5e7
_CALIBRATION_FRAMES = 1000
_MOST_PASSES = 5
# The labels hardly change with the penalty within this factor of the best.
_PENALTY_SLACK = 6
# A training frame is set aside if it is this many typical misfits off, and more than its weight expects.
_OUTLIER = 20
# The standard deviation of a normal distribution, over the median of its absolute values.
_SD_PER_MEDIAN = 1.48
# In neighbour distances. A frame off the lattice with a closer pair is outside the radial functions.
_CLOSEST = 0.6


class TooLittleData(InputError):
    """The frames cannot support a fit."""


class _Training(NamedTuple):
    frame: Labelled
    mapped: Mapped | None
    base_frame: Labelled | None

    def counts(self, n_frames: int) -> tuple[int, int]:
        """Return how many directions of its forces are fitted, and how many shears, in a set of this size."""
        if n_frames <= _LARGE_SET:
            return min(_FORCE_ROWS // n_frames, _MOST_DIRECTIONS), N_SHEARS
        n_rows = int(np.clip(_ROWS_TIMES_SQUARE // len(np.unique(self.frame.numbers)) ** 2, *_LARGE_SET_ROWS))
        n_shears = int(n_rows > 3)
        return n_rows - n_shears, n_shears

    def rows(self, basis: Basis, n_frames: int) -> Rows:
        rows = observe(basis, self.frame, self.mapped, self.base_frame, *self.counts(n_frames))
        if n_frames > _LARGE_SET:
            rows.weights[VOLUME] *= _LARGE_SET_PRESSURE
            rows.weights[:] *= _USUAL_ROUGHNESS / roughness(self.frame, self.mapped)
        return rows


def cross_fit(
    samples: Sequence[Sample],
    others: Sequence[Labelled],
    name: str,
    base: BasePotential,
    say: Callable[[str], None],
) -> Fit:
    """Return the fit, which is called `name`. `others` are frames on no lattice, such as liquids."""
    samples = [sample for sample in samples if _base_takes(base, sample.frame)]
    elements = np.unique(np.concatenate([np.zeros(0, int), *(sample.frame.numbers for sample in samples)]))
    spacing_A = float(np.median([sample.mapped.spacing_A for sample in samples] or [1]))
    others = [
        frame for frame in others if _can_teach(frame, elements, spacing_A) and _base_takes(base, frame)
    ]
    training = [_Training(s.frame, s.mapped, base.labelled(s.frame)) for s in samples]
    training += [_Training(frame, None, base.labelled(frame)) for frame in others]
    folds, hidden = assign_folds(samples)
    seen = (np.pad(hidden, (0, len(others))) >> np.arange(N_FOLDS)[:, None] & 1) == 0
    _check_amount(samples, int(seen.sum(1).min()), len(elements))
    n_rows = np.array([_count_rows(item.frame, *item.counts(len(training))) for item in training])
    n_present = np.array([len(np.unique(item.frame.numbers)) for item in training])
    basis = choose_basis(elements, spacing_A, int(n_rows.sum()), n_present.max() > 1)
    off_lattice = f", {len(others)} of them not on the lattice" * bool(others)
    say(f"fitting {len(elements) * basis.n_features} coefficients to {len(training)} frames{off_lattice}")

    def rows_of(numbers: Ints) -> list[Rows]:
        shares = np.array_split(numbers, thread_count())
        parts = in_threads(lambda share: [training[n].rows(basis, len(training)) for n in share], shares)
        return [rows for part in parts for rows in part]

    # Every model's XᵀX is this one less a few rows. The edge has no energy.
    shared = Equations(len(elements), basis.n_features)
    briefs: list[Rows] = []
    sizes = basis.n_features * (n_rows + 1) * n_present
    for chunk in np.array_split(range(len(sizes)), min(len(sizes), int(sizes.sum() // _CHUNK_NUMBERS) + 1)):
        rows = rows_of(chunk)
        briefs += map(_brief, rows)
        shared.add_products(rows)
        shared.add_edge([_without_energy(one) for one in rows])
    members = []
    residuals_eV = []
    for sees_energy in seen:
        member, misfits_eV = _robust_member(shared, basis, briefs, sees_energy, rows_of)
        members.append(replace(member, pressure_trust=_trust(samples, briefs, misfits_eV, elements)))
        residuals_eV.append(_volume_residuals_eV(samples, misfits_eV))
    fit = Fit(name, base.identity, basis, folds, members, calibrate([], np.zeros(0, int)), {})
    lattices = np.array([sample.mapped.decoration.lattice.name for sample in samples])
    for parent in np.unique(lattices).tolist():
        own = list(itertools.compress(samples, lattices == parent))
        fit.volumes[parent] = Volumes.of(own, elements)
        noises = np.array([noises_of(sample) for sample in own])
        fit.misfits[parent] = Misfits(np.array(residuals_eV)[:, lattices == parent], noises)
    return replace(fit, calibration=_calibration(fit, samples, base))


def _base_takes(base: BasePotential, frame: Labelled) -> bool:
    try:
        base.labelled(frame)
    except Rejection:
        return False
    return True


def _can_teach(frame: Labelled, elements: Ints, spacing_A: float) -> bool:
    """Whether a frame that is on no lattice is within what the crystals' features describe."""
    if len(frame.numbers) > MAX_ATOMS or not np.isin(frame.numbers, elements).all():
        return False
    try:
        return not len(find_pairs(frame.positions_A, frame.cell_A, _CLOSEST * spacing_A, half=True).centres)
    except InputError:
        return False


def _volume_residuals_eV(samples: Sequence[Sample], misfits_eV: Floats) -> Floats:
    """Return one model's `Misfits.residuals_eV`, from its misfits per cell (n_frames, 3)."""
    per_atom_eV = misfits_eV[: len(samples)] / [[len(sample.frame.numbers)] for sample in samples]
    rough = [roughness(sample.frame, sample.mapped) for sample in samples]
    rattle_eV = np.nan_to_num(per_atom_eV[:, RATTLE]) / 2 / rough
    return np.column_stack([per_atom_eV[:, ENERGY] - rattle_eV, per_atom_eV[:, VOLUME]])


def _trust(samples: Sequence[Sample], briefs: Sequence[Rows], misfits_eV: Floats, elements: Ints) -> float:
    """Return `pressure_trust` of one model, from its misfits (n_frames, 3), NaN where it is blind."""
    used = np.flatnonzero(np.isfinite(misfits_eV[: len(samples), [ENERGY, VOLUME]]).all(1)).tolist()
    if not used:
        return 1
    n_atoms = np.array([len(samples[n].frame.numbers) for n in used])
    shares = np.array([shares_of(samples[n].frame.numbers, elements) for n in used])
    logs = np.log([samples[n].mapped.volume_A3_per_atom for n in used])
    # The volume at which the pressure vanishes, linear in the composition, stands for the relaxed one.
    slopes_eV = np.array([briefs[n].targets[VOLUME] + briefs[n].base[VOLUME] for n in used]) / n_atoms
    trend = np.linalg.lstsq(np.column_stack([shares, slopes_eV, slopes_eV**2]), logs, 1e-9)[0]
    weights = np.array([briefs[n].weights[ENERGY] for n in used])
    energies, pressures = misfits_eV[used][:, [ENERGY, VOLUME]].T * weights
    return pressure_trust(energies, pressures, logs - shares @ trend[:-2])


def _calibration(fit: Fit, samples: Sequence[Sample], base: BasePotential) -> Calibration:
    """Check a spread of frames, in pairs of one decoration where there are such."""
    usable = (sample for sample in samples if sample.frame.energy_eV is not None and fit.covers(sample))
    ordered = sorted(usable, key=lambda s: (s.pattern.key, s.frame.structure_hash))
    stride = 2 * (len(ordered) // _CALIBRATION_FRAMES + 1)
    checked = [sample for number, sample in enumerate(ordered) if number % stride < 2]
    misfits = []
    relaxation_eV = shown_eV = 0.0
    for sample in checked:
        found = check_frame(fit, sample, base)
        misfits.append(found.misfit)
        if sample.frame.has_forces.all():
            decoration = sample.mapped.decoration
            cell = decoration.ideal_A(sample.mapped.a_A, sample.mapped.c_over_a)
            drop_eV = found.model.energy_eV(decoration.numbers, *cell) - found.energies_eV[0]
            relaxation_eV += max(drop_eV, 0) / len(decoration.numbers)
            shown_eV += shown_gain_eV(sample.frame, at_its_volume=True)
    decorations = numbered(sample.pattern.key for sample in checked)
    return calibrate(misfits, decorations, softening_of(relaxation_eV, shown_eV))


def _check_amount(samples: Sequence[Sample], fewest: int, n_elements: int) -> None:
    where = samples[0].frame.source.rpartition(":")[0] if samples else "the input"
    if fewest < MIN_TRAINING_FRAMES:
        cause = (
            f"there is too little data for a fit: of {len(samples)} frames on a lattice, a fold has {fewest}"
            f" that are no near copies of its own, and needs {MIN_TRAINING_FRAMES}"
        )
        remedy = "Add more frames of these elements, or give --surrogate a saved fit or a potential"
        raise TooLittleData(where, cause, remedy)
    if n_elements > MAX_ELEMENTS:
        cause = f"the frames hold {n_elements} elements, and a fit takes up to {MAX_ELEMENTS}"
        raise InputError(
            where, cause, "Correct each chemical system by itself, or give --surrogate a potential"
        )


def _count_rows(frame: Labelled, n_directions: int, n_shears: int) -> int:
    n_forces = 0 if frame.forces_eV_per_A is None else 1 + min(n_directions, frame.forces_eV_per_A.size)
    return 1 + (1 + n_shears) * (frame.stress_eV_per_A3 is not None) + n_forces


def _first(rows: Rows, count: int) -> Rows:
    return Rows(
        rows.blocks, rows.features[:, :count], rows.base[:count], rows.targets[:count], rows.weights[:count]
    )


def _brief(rows: Rows) -> Rows:
    """The few rows by which an outlier is told, as copies, so that the rest can be freed."""
    return Rows(*(array.copy() for array in vars(_first(rows, RATTLE + 1)).values()))


def _without_energy(rows: Rows) -> Rows:
    is_slope = np.arange(len(rows.weights)) != ENERGY
    return replace(rows, targets=rows.targets * is_slope, weights=rows.weights * is_slope)


def _robust_member(
    shared: Equations,
    basis: Basis,
    briefs: Sequence[Rows],
    sees_energy: np.ndarray,
    rows_of: Callable[[Ints], list[Rows]],
) -> tuple[Member, Floats]:
    """Fit until the penalty and the outliers settle. No energy that is hidden from it decides either.

    Also return the misfits (n_frames, 3) of the `briefs` in eV, NaN for a row that was not fitted.
    """
    equations = copy.deepcopy(shared)
    equations.add_products([_first(rows, 1) for rows in itertools.compress(briefs, ~sees_energy)], -1)
    equations.add_edge([_first(rows, 1) for rows in itertools.compress(briefs, sees_energy)])
    weights = np.array([rows.weights for rows in briefs])
    weights[:, ENERGY] *= sees_energy
    # A pair of elements is known only through frames with an energy.
    present = np.array([np.bincount(rows.blocks, minlength=len(basis.elements)) for rows in briefs])
    present *= weights[:, [ENERGY]] > 0
    penalty = FIRST_PENALTY
    out = np.zeros(len(briefs), bool)
    posterior = None
    dropped: list[Rows] = []
    for passes in range(1, _MOST_PASSES + 1):
        with threadpool_limits(thread_count()):
            posterior = posterior or Posterior(equations, basis, penalty)
            member, suggested = posterior.member(equations, dropped, present[~out].T @ present[~out])
        best = replace(member, coefficients=member.coefficients[:, :, :1].copy())
        misfits_eV = np.array(
            [r.targets - best.answers(r.blocks, r.features, r.base, slice(1))[:, 0] for r in briefs]
        )
        now_out = _outliers(np.abs(misfits_eV * weights), out)
        is_settled = (now_out == out).all()
        if passes == _MOST_PASSES or (
            is_settled and 1 / _PENALTY_SLACK < suggested / penalty < _PENALTY_SLACK
        ):
            break
        if is_settled:
            penalty = suggested
            posterior = None
            dropped = []
        for changed, sign in ((now_out & ~out, -1), (out & ~now_out, 1)):
            for batch in itertools.batched(np.flatnonzero(changed), 100, strict=False):
                pairs = zip(rows_of(np.array(batch)), sees_energy[list(batch)], strict=True)
                rows = [one if sees else _without_energy(one) for one, sees in pairs]
                equations.add_products(rows, sign)
                equations.add_edge(rows, sign)
                dropped += rows
                if sign > 0 or sum(len(one.weights) for one in dropped) > _MOST_DROPPED_ROWS:
                    posterior = None
                dropped = dropped if posterior else []
        out = now_out
    return member, np.where((weights > 0) & ~out[:, None], misfits_eV, np.nan)


def _outliers(misfits: Floats, out: np.ndarray) -> np.ndarray:
    """misfits: (n_frames, 3), weighted, and 0 where there is no label. `out` are those that were left out."""
    medians = np.array([np.median(column[column > 0]) if column.any() else 1 for column in misfits.T])
    scores = (misfits / np.maximum(_SD_PER_MEDIAN * medians, 0.5)).max(1)
    # A gross one drags its like along, so the worst go first.
    return np.asarray(scores > np.where(out, _OUTLIER, max(_OUTLIER, scores[~out].max() / 3)))
