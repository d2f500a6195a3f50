"""Holding out groups of similar structures, and what that says about errors, coverage and donors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from libsigio.archive import Archive, Group, write_archive
from libsigio.errors import InputError
from libsigio.frames import Frame
from libsigio.units import Floats, Ints

from ..collection import entry_of
from ..fingerprint import SAME
from ..retrieval import Query, Retriever
from ..scoring import Errors, compare, compare_mean, mean_of, summarise_errors
from .base import Estimates, estimate, fit_base
from .design import squared_distances
from .examples import Example
from .model import Calibration, Fitted
from .prediction import novelties, predict, site_positions

FOLDS = 5
_GROUPS, _CLUSTERED = 15, 2000
# Enough to fix a quantile.
_MOST_SCORED = 60


@dataclass(frozen=True)
class Trial:
    """A structure as predicted by a fit that did not see it."""

    errors: Errors
    deviations: dict[str, float]
    novelty: float


def similar_groups(fitted: Fitted, examples: Sequence[Example], random: np.random.Generator) -> Ints:
    """Cluster the structures, nearest first, so that near copies and neighbouring frames stay together."""
    points = []
    for positions, owners in site_positions(fitted, [example.described for example in examples]).values():
        points.append(np.zeros((len(examples), positions.shape[1])))
        np.add.at(points[-1], owners, positions / np.bincount(owners)[owners, None])
    cells = np.hstack(points)
    sample = cells[random.permutation(len(cells))[:_CLUSTERED]]
    tree = linkage(sample, "ward")
    count = min(max(len(cells) // 5, FOLDS), _GROUPS, 1 + int((tree[:, 2] > 1e-4).sum()))
    return np.asarray(fcluster(tree, count, "maxclust")[squared_distances(cells, sample).argmin(axis=1)])


def folds_of(groups: Ints) -> Ints:
    """Deal whole groups, largest first, to the fold that has the fewest structures."""
    names, sizes = np.unique(groups, return_counts=True)
    loads, folds = np.zeros(FOLDS), np.zeros(len(groups), int)
    for k in np.argsort(-sizes, kind="stable"):
        folds[groups == names[k]] = fold = loads.argmin()
        loads[fold] += sizes[k]
    return folds


def refitted(fitted: Fitted, examples: Sequence[Example]) -> Fitted:
    scope = fitted.scope
    return Fitted(scope, fit_base(examples, list(scope.shells), len(scope.elements)))


def known_positions(fitted: Fitted, examples: Sequence[Example]) -> dict[str, Floats]:
    """Return where the sites with a self-energy are or, in a model of μ alone, where all are."""
    cells = [e.described for e in examples if e.labels] or [e.described for e in examples]
    return {element: positions for element, (positions, _) in site_positions(fitted, cells).items()}


def try_on(
    fitted: Fitted, seen: Sequence[Example], unseen: Sequence[Example], correction: Estimates | None = None
) -> list[Trial]:
    """Score `unseen` with a model that was fitted to `seen`."""
    cells, known = [example.described for example in unseen], known_positions(fitted, seen)
    found = estimate(fitted.base, cells)
    predictions = predict(
        fitted, cells, found + correction if correction else found, fitted.scope.orbital_frame
    )
    return [
        Trial(
            compare(one.record, example.record),
            one.deviations,
            novelty if example.labels or not fitted.base.shells else 0,
        )
        for one, example, novelty in zip(
            predictions, unseen, novelties(fitted, known, cells).tolist(), strict=True
        )
    ]


def split(examples: Sequence[Example], out: Ints) -> tuple[list[Example], list[Example]]:
    """Return the examples that train, and an even sample of those that the mask holds out."""
    unseen = [example for example, held in zip(examples, out, strict=True) if held]
    seen = [example for example, held in zip(examples, out, strict=True) if not held]
    return seen, unseen[:: 1 + len(unseen) // _MOST_SCORED]


def within(seen: Sequence[Example], unseen: Sequence[Example]) -> list[Example]:
    """Leave out those with an element that the rest could not teach."""
    labelled = {element for example in seen for element in example.labels}
    known = labelled or {element for example in seen for element in example.described.atoms}
    return [example for example in unseen if example.described.atoms.keys() <= known]


def calibrate(trials: Sequence[Trial], baseline: Sequence[Errors], switch_distance: float) -> Calibration:
    scales = {}
    for name, metric in (("band_eV", "band_eV"), ("sigma_inf_eV", "sigma_inf_eV"), ("mu_eV", "mu_error_eV")):
        errors = [(getattr(trial.errors, metric), trial.deviations.get(name)) for trial in trials]
        if (
            len(
                ratios := [
                    error / deviation for error, deviation in errors if error is not None and deviation
                ]
            )
            > 2
        ):
            scales[name] = float(np.quantile(ratios, 0.68, method="higher"))
    # Held-out groups at the ends of the range are far from the rest, and must not set what counts as inside.
    reach = float(np.median([trial.novelty for trial in trials if trial.novelty > 0] or [0]))
    scores = {
        "model": summarise_errors([t.errors for t in trials]),
        "training mean": summarise_errors(baseline),
    }
    return Calibration(scales, max(1.5 * reach, 1e-3), switch_distance, scores)


def baseline_errors(seen: Sequence[Example], unseen: Sequence[Example]) -> list[Errors]:
    mean = mean_of(example.record for example in seen)
    return [compare_mean(mean, example.record) for example in unseen]


def donor_switch(fitted: Fitted, examples: Sequence[Example], random: np.random.Generator) -> float:
    """Return the fingerprint distance below which taking the nearest donor gives the least summed error.

    Structures are held out singly here, not in groups: it is their near neighbours that are in question.
    """
    donors = [example for example in examples if example.record.complete]
    if len(donors) < 2 * FOLDS:
        return SAME
    folds, gains = random.permutation(len(donors)) % FOLDS, []
    with TemporaryDirectory() as folder:
        write_archive(path := Path(folder) / "donors.h5", [entry_of(example.record) for example in donors])
        with Archive(path) as archive:
            for fold in range(FOLDS):

                def admitted(group: Group, fold: int = fold) -> Ints:
                    return np.asarray(folds[group.rows] != fold)

                seen, unseen = split(donors, folds == fold)
                seen += [example for example in examples if not example.record.complete]
                if not (unseen := within(seen, unseen)):
                    continue
                retrieve = Retriever(archive, Query(correct_mu=False, admitted=admitted))
                for example, trial in zip(unseen, try_on(refitted(fitted, seen), seen, unseen), strict=True):
                    try:
                        start = retrieve(Frame(example.described.structure, "", ""))
                    except InputError:
                        continue
                    ours, theirs = trial.errors.start_eV, compare(start, example.record).start_eV
                    if start.donors and ours is not None and theirs is not None:
                        gains.append((start.donors[0].distance, ours - theirs))
    distances, gained = np.array(sorted([(0, 0), *gains])).T
    return max(float(distances[np.cumsum(gained).argmax()]), SAME)
