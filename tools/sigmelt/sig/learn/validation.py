"""What held-out structures say about a model's errors, and about when a donor is better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from libsigio.archive import Archive, Group, write_archive
from libsigio.errors import InputError
from libsigio.frames import Frame
from libsigio.units import Ints

from ..collection import entry_of
from ..fingerprint import SAME
from ..retrieval import Query, Retriever
from ..scoring import Errors, compare, compare_mean, mean_of, summarise_errors
from .assembly import assemble
from .base import Estimates, estimate, fit_base
from .examples import Example
from .folds import FOLDS
from .model import Calibration, Fitted

# Enough to fix a quantile.
_MOST_SCORED = 60
# The share of a normal distribution that is within one standard deviation.
_ONE_SIGMA = 0.68


@dataclass(frozen=True)
class Trial:
    """A structure as predicted by a fit that did not see it."""

    errors: Errors
    deviations: dict[str, float]


def refitted(fitted: Fitted, examples: Sequence[Example]) -> Fitted:
    """Return the ridge fit to `examples` in the scope of `fitted`, without a network."""
    scope = fitted.scope
    return Fitted(scope, fit_base(examples, list(scope.shells), scope.n_kinds))


def validation_errors(
    fitted: Fitted, unseen: Sequence[Example], correction: Estimates | None = None
) -> list[Trial]:
    """Return the errors of the fit, plus the network's `correction`, on each of `unseen`."""
    cells = [example.described for example in unseen]
    found = estimate(fitted.base, cells)
    found = found + correction if correction else found
    pairs = zip(assemble(fitted, cells, found, fitted.scope.orbital_frame), unseen, strict=True)
    return [Trial(compare(one.record, example.record), one.deviations) for one, example in pairs]


def split(examples: Sequence[Example], out: Ints) -> tuple[list[Example], list[Example]]:
    """Return the examples that train, and an even sample of those that the mask holds out."""
    unseen = [example for example, held in zip(examples, out, strict=True) if held]
    seen = [example for example, held in zip(examples, out, strict=True) if not held]
    return seen, unseen[:: 1 + len(unseen) // _MOST_SCORED]


def calibrate(trials: Sequence[Trial], baseline: Sequence[Errors], switch_distance: float) -> Calibration:
    """Return the factors that put 68% of the trials' errors within their deviations, and their scores."""
    scales = {}
    for name, metric in (("band_eV", "band_eV"), ("sigma_inf_eV", "sigma_inf_eV"), ("mu_eV", "mu_error_eV")):
        errors = [(getattr(trial.errors, metric), trial.deviations.get(name)) for trial in trials]
        ratios = [error / deviation for error, deviation in errors if error is not None and deviation]
        if len(ratios) > 2:
            scales[name] = float(np.quantile(ratios, _ONE_SIGMA, method="higher"))
    scores = {
        "model": summarise_errors([t.errors for t in trials]),
        "training mean": summarise_errors(baseline),
    }
    return Calibration(scales, switch_distance, scores)


def baseline_errors(seen: Sequence[Example], unseen: Sequence[Example]) -> list[Errors]:
    """Return the errors on `unseen` of the mean label of `seen`."""
    mean = mean_of(example.record for example in seen)
    return [compare_mean(mean, example.record) for example in unseen]


def donor_switch(fitted: Fitted, examples: Sequence[Example], random: np.random.Generator) -> float:
    """Return the fingerprint distance below which taking the nearest donor gives the least summed error.

    Structures are held out singly here, not in groups: it is their near neighbours that are in question.
    """
    # Only Σ is compared, so the fits need not include μ.
    examples = [replace(example, mu_eV=None) for example in examples if example.labels]
    donors = [example for example in examples if example.record.complete]
    if len(donors) < 2 * FOLDS:
        return SAME
    folds = random.permutation(len(donors)) % FOLDS
    gains = []
    with TemporaryDirectory() as folder:
        write_archive(path := Path(folder) / "donors.h5", [entry_of(example.record) for example in donors])
        with Archive(path) as archive:
            for fold in range(FOLDS):

                def admitted(group: Group, fold: int = fold) -> Ints:
                    return np.asarray(folds[group.rows] != fold)

                seen, unseen = split(donors, folds == fold)
                seen += [example for example in examples if not example.record.complete]
                retrieve = Retriever(archive, Query(correct_mu=False, admitted=admitted))
                for example, trial in zip(
                    unseen, validation_errors(refitted(fitted, seen), unseen), strict=True
                ):
                    try:
                        start = retrieve(Frame(example.described.structure, "", ""))
                    except InputError:
                        continue
                    ours = trial.errors.start_eV
                    theirs = compare(start, example.record).start_eV
                    if start.donors and ours is not None and theirs is not None:
                        gains.append((start.donors[0].distance, ours - theirs))
    distances, gained = np.array(sorted([(0, 0), *gains])).T
    return max(float(distances[np.cumsum(gained).argmax()]), SAME)
