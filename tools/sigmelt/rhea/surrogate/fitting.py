"""Cross-fitting: one model per fold, each blind to its fold's frames and their near copies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from libsigio.errors import InputError
from libsigio.units import Ints
from sigmelt.numerics.jit import in_threads, thread_count
from sigmelt.potentials.linear.basis import Basis
from sigmelt.potentials.linear.design import MAX_ELEMENTS, choose_basis

from ..analysis.collection import numbered
from ..lattice.samples import Sample
from .equations import Equations
from .folds import N_FOLDS, deal
from .model import Fit, check_frame
from .observations import ENERGY, FORCES, RATTLE, Rows, observe
from .regression import FIRST_PENALTY, Member, solve
from .uncertainty import Calibration, calibrate
from .volumes import Volumes

MIN_TRAINING_FRAMES = 20
_FORCE_ROWS = 100_000
_FEWEST_DIRECTIONS = 15
_MOST_DIRECTIONS = 191
_CHUNK_NUMBERS = 2.5e7
_CALIBRATION_FRAMES = 1000
_MOST_PASSES = 5
# A training frame is set aside if it is this many typical misfits off, and more than its weight expects.
_OUTLIER = 20


def cross_fit(samples: Sequence[Sample], name: str, base: str | None, say: Callable[[str], None]) -> Fit:
    """`name` and `base` identify the fit and its base potential."""
    folds, hidden = deal(samples)
    seen = (hidden >> np.arange(N_FOLDS)[:, None] & 1) == 0
    elements = np.unique(np.concatenate([np.zeros(0, int), *(sample.frame.numbers for sample in samples)]))
    _check_amount(samples, int(seen.sum(1).min()), len(elements))
    n_directions = int(np.clip(_FORCE_ROWS // len(samples), _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
    n_rows = np.array([_count_rows(sample, n_directions) for sample in samples])
    n_present = np.array([len(np.unique(sample.frame.numbers)) for sample in samples])
    spacing_A = float(np.median([sample.mapped.spacing_A for sample in samples]))
    basis = choose_basis(elements, spacing_A, int(n_rows.sum()), n_present.max() > 1)
    say(f"fitting {len(elements) * basis.n_features} coefficients to {len(samples)} frames")

    def rows_of(numbers: Ints) -> list[Rows]:
        shares = np.array_split(numbers, thread_count())
        parts = in_threads(lambda share: [observe(basis, samples[n], n_directions) for n in share], shares)
        return [rows for part in parts for rows in part]

    equations = [Equations(len(elements), basis.n_features) for _ in range(N_FOLDS)]
    briefs: dict[int, Rows] = {}
    sizes = basis.n_features * (n_rows + FORCES) * n_present
    for chunk in _chunks(hidden, sizes):
        rows = rows_of(chunk)
        briefs |= dict(zip(chunk.tolist(), map(_brief, rows), strict=True))
        with threadpool_limits(thread_count()):
            part = Equations.of(rows, len(elements), basis.n_features)
        for fold in np.flatnonzero(seen[:, chunk[0]]):
            equations[fold].add(part)
    members = []
    for row in seen:
        own = {number: briefs[number] for number in np.flatnonzero(row).tolist()}
        members.append(_robust_member(equations.pop(0), basis, own, rows_of))
    lattices = [sample.mapped.decoration.lattice.name for sample in samples]
    volumes: dict[str, Volumes] = {
        parent: Volumes.of([s for s, own in zip(samples, lattices, strict=True) if own == parent], elements)
        for parent in sorted(set(lattices))
    }
    fit = Fit(name, base, basis, folds, members, calibrate([], np.zeros(0, int)), volumes)
    return replace(fit, calibration=_calibration(fit, samples))


def _calibration(fit: Fit, samples: Sequence[Sample]) -> Calibration:
    """Check a spread of frames, in pairs of one decoration where there are such."""
    usable = (sample for sample in samples if sample.frame.energy_eV is not None and fit.covers(sample))
    ordered = sorted(usable, key=lambda s: (s.pattern.key, s.frame.structure_hash))
    stride = 2 * (len(ordered) // _CALIBRATION_FRAMES + 1)
    checked = [sample for number, sample in enumerate(ordered) if number % stride < 2]
    misfits = [check_frame(fit, sample).misfit for sample in checked]
    return calibrate(misfits, numbered(sample.pattern.key for sample in checked))


def _check_amount(samples: Sequence[Sample], fewest: int, n_elements: int) -> None:
    where = samples[0].frame.source.rpartition(":")[0] if samples else "the input"
    if fewest < MIN_TRAINING_FRAMES:
        cause = (
            f"there is too little data for a fit: of {len(samples)} usable frames, a fold has {fewest}"
            f" that are no near copies of its own, and needs {MIN_TRAINING_FRAMES}"
        )
        remedy = "Add more frames of these elements, or give --surrogate a saved fit or a potential"
        raise InputError(where, cause, remedy)
    if n_elements > MAX_ELEMENTS:
        cause = f"the frames hold {n_elements} elements, and a fit takes up to {MAX_ELEMENTS}"
        raise InputError(
            where, cause, "Correct each chemical system by itself, or give --surrogate a potential"
        )


def _count_rows(sample: Sample, n_directions: int) -> int:
    frame = sample.frame
    n_forces = 0 if frame.forces_eV_per_A is None else 1 + min(n_directions, frame.forces_eV_per_A.size)
    return 1 + 6 * (frame.stress_eV_per_A3 is not None) + n_forces


def _chunks(hidden: Ints, sizes: Ints) -> Iterator[Ints]:
    """Yield frames that the same models see, as many at a time as memory allows."""
    for bits in np.unique(hidden[hidden < 2**N_FOLDS - 1]):
        frames = np.flatnonzero(hidden == bits)
        yield from np.array_split(frames, min(len(frames), int(sizes[frames].sum() // _CHUNK_NUMBERS) + 1))


def _brief(rows: Rows) -> Rows:
    """The few rows by which an outlier is told."""
    first = slice(RATTLE + 1)
    features = rows.features[:, first].astype(np.float32)
    return Rows(
        rows.blocks, features, rows.base[first].copy(), rows.targets[first].copy(), rows.weights[first].copy()
    )


def _robust_member(
    equations: Equations, basis: Basis, briefs: dict[int, Rows], rows_of: Callable[[Ints], list[Rows]]
) -> Member:
    """Fit until the penalty and the outliers settle. Only this fold's training frames decide either."""
    numbers = np.array(list(briefs))
    penalty = FIRST_PENALTY
    # A pair of elements is known only through frames with an energy.
    present = np.array(
        [
            np.bincount(rows.blocks, minlength=len(basis.elements)) * (rows.weights[ENERGY] > 0)
            for rows in briefs.values()
        ]
    )
    out = np.zeros(len(numbers), bool)
    for passes in range(1, _MOST_PASSES + 1):
        with threadpool_limits(thread_count()):
            member, suggested = solve(equations, basis, penalty, present[~out].T @ present[~out])
        now_out = _outliers(member, list(briefs.values()), out)
        if passes == _MOST_PASSES or ((now_out == out).all() and 1 / 6 < suggested / penalty < 6):
            break
        if (now_out == out).all():
            penalty = suggested
        for changed, sign in ((now_out & ~out, -1), (out & ~now_out, 1)):
            for start in range(0, changed.sum(), 100):
                rows = rows_of(numbers[changed][start : start + 100])
                equations.add(Equations.of(rows, len(basis.elements), basis.n_features), sign)
        out = now_out
    return member


def _outliers(member: Member, briefs: Sequence[Rows], out: np.ndarray) -> np.ndarray:
    misfits = np.abs(
        [
            (r.targets - member.answers(r.blocks, r.features, r.base, slice(1))[:, 0]) * r.weights
            for r in briefs
        ]
    )
    typical = np.array([np.median(column[column > 0]) if column.any() else 1 for column in misfits.T]) * 1.48
    scores = (misfits / np.maximum(typical, 0.5)).max(1)
    # A gross one drags its like along, so the worst go first.
    return np.asarray(scores > np.where(out, _OUTLIER, max(_OUTLIER, scores[~out].max() / 3)))
