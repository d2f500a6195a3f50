"""Which labels pass the cuts, and whether those are fit to train on."""

from dataclasses import dataclass

import numpy as np

from libsigio.errors import InputError

from .diagnostics import Mask, Table, noise, volume_dependence


@dataclass(frozen=True)
class Cuts:
    strain_A: float | None = None
    correction_meV: float | None = None
    uncertainty_meV: float | None = None


def passing(table: Table, cuts: Cuts) -> Mask:
    """Return which labels are within every cut, shape (n_labels,)."""
    if cuts.uncertainty_meV is not None and np.isnan(table.uncertainty_meV).any():
        cause = "some labels state no uncertainty, as those made with a potential alone do not"
        raise InputError(
            "--uncertainty", cause, "Cut on --strain or --correction, or give the potential as --base"
        )
    kept = np.ones(len(table.strain_A), bool)
    columns = table.strain_A, table.correction_meV, table.uncertainty_meV
    for values, limit in zip(
        columns, (cuts.strain_A, cuts.correction_meV, cuts.uncertainty_meV), strict=True
    ):
        if limit is not None:
            kept &= values <= limit
    return kept


def check_labels(table: Table, kept: Mask, limit_meV: float) -> str | None:
    """Return why the kept labels do not pass, or None if they do."""
    found, basis = noise(table, kept)
    if found.value is None:
        return f"the noise is unassessable ({basis})"
    if found.value > limit_meV:
        return f"the noise is {found} meV/atom {basis}, over the limit of {limit_meV:g}"
    if ((left := volume_dependence(table, kept)[1]).value or 0) > limit_meV:
        return f"the labels still change by {left} meV/atom over 0.1 Å, over the limit of {limit_meV:g}"
    return None
