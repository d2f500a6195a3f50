"""Starts against finished runs, beside a baseline (`sigma-score/1`)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from libsigio.errors import InputError
from libsigio.formats.jsonl import OnError, raise_error
from libsigio.formats.sigma import Sigma
from libsigio.state import mismatch, state_of
from libsigio.structure import structure_hash

from .scoring import (
    Errors,
    compare,
    compare_mean,
    error_table,
    largest_imaginary_eV,
    mean_of,
    summarise_errors,
)
from .transfer.projection import TransferError

# Rounding alone leaves a zero eigenvalue this far above zero.
_CAUSAL_EV = 1e-9


class Scored(Struct):
    """One start's errors, and those of the baseline for the same reference."""

    id: str
    structure_hash: str | None
    reference: str
    predicted: Errors
    baseline: Errors
    largest_imaginary_eV: float | None
    coverage: float | None


class Audit(Struct, kw_only=True):
    """The errors of a set of starts: their summaries, and each one under `structures`."""

    format: Literal["sigma-score/1"] = "sigma-score/1"
    predicted: dict[str, Mapping[str, float] | None]
    baseline: dict[str, Mapping[str, float] | None]
    baseline_kind: Literal["training mean", "reference mean"]
    causal: int
    audited: int
    structures: list[Scored]
    history: list[dict[str, Any]] = []


def _key(record: Sigma) -> str:
    return structure_hash(record.structure) if record.structure else f"id {record.id}"


def _of_state(records: Sequence[Sigma], start: Sigma) -> list[Sigma]:
    wanted = state_of(start)
    return [r for r in records if not r.beta_per_eV or not mismatch(state_of(r), wanted, trust_unknown=True)]


def audit(
    starts: Sequence[Sigma],
    references: Sequence[Sigma],
    training: Sequence[Sigma] | None = None,
    on_error: OnError = raise_error,
) -> Audit:
    """Return the errors of `starts` against the `references` of the same structure and state.

    The baseline is the mean of `training`, or that which the starts carry, or else that of the references.
    """
    by_key = defaultdict(list)
    means = {}
    scored = []
    for record in references:
        by_key[_key(record)].append(record)
    carried = training is None and all(start.training_mean for start in starts)
    for start in starts:
        where = start.where
        state = state_of(start)
        if not carried and state not in means:
            if not (fitting := _of_state(training or references, start)) and training:
                raise InputError(
                    "--training", f"it has no record of the state of {where}", "Give the right one"
                )
            means[state] = mean_of(fitting)
        mean = start.training_mean if carried and start.training_mean else means[state]
        try:
            truth = _reference(start, by_key[_key(start)], where)
            errors = compare(start, truth), compare_mean(mean, truth)
        except TransferError as error:
            on_error(InputError(where, str(error), "Predict for the reference's orbitals, with --like"))
        except InputError as error:
            on_error(error)
        else:
            largest_eV = largest_imaginary_eV(start)
            scored.append(
                Scored(start.id, start.structure_hash, truth.source, *errors, largest_eV, start.coverage)
            )
    audited = [one.largest_imaginary_eV for one in scored if one.largest_imaginary_eV is not None]
    return Audit(
        predicted=summarise_errors([one.predicted for one in scored]),
        baseline=summarise_errors([one.baseline for one in scored]),
        baseline_kind="training mean" if carried or training else "reference mean",
        causal=sum(value <= _CAUSAL_EV for value in audited),
        audited=len(audited),
        structures=scored,
    )


def _reference(start: Sigma, candidates: Sequence[Sigma], where: str) -> Sigma:
    if not candidates:
        raise InputError(where, "no reference has this structure", "Give the runs of the same structures")
    if not (fitting := _of_state(candidates, start)):
        rule = mismatch(state_of(candidates[0]), state_of(start), trust_unknown=True)
        raise InputError(where, f"its reference does not fit: {rule}", "Give runs of the same state")
    # Among repeats and branches: the most complete, then the one with the same id, then the first.
    return max(
        fitting, key=lambda r: (r.converged is not False, r.complete, bool(r.legendre_eV), r.id == start.id)
    )


def summary_lines(found: Audit) -> list[str]:
    """Return lines for people: the count of causal starts, then the median errors."""
    table = error_table({"predicted": found.predicted, found.baseline_kind: found.baseline})
    return [f"{len(found.structures)} structures; {found.causal} of {found.audited} are causal", *table]
