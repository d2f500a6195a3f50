"""Labels that may be compared with each other, as columns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from ase.data import atomic_numbers

from libsigio import cli
from libsigio.errors import InputError
from libsigio.formats.lattice_labels import Label
from libsigio.storage.files import display_name
from libsigio.units import Floats, Ints

from ..lattice.parents import LATTICES, Decoration
from .completeness import read_census


def read_comparable(
    paths: list[str] | None, lattice: str | None, pool: bool, tally: cli.Tally
) -> list[Label]:
    """Return the labels whose status is ok. They share one lattice and, unless pooled, one set."""
    name = display_name((paths or ["-"])[0])
    census = read_census(paths, tally.fail, pool)
    records = census.records
    for gap in census.faults:
        cli.say(f"warning: {gap.where}: {gap.cause}")
    labels = [label for label in records if label.status == "ok" and lattice in (None, label.lattice)]
    # A gate has already decided on those that it passed.
    usable, labels = len(labels), trusted(labels, keep_outliers=all(map(_was_gated, labels)))
    if not labels:
        cause = f"none of the {len(records)} records is a label" + (f" on {lattice}" if lattice else "")
        raise InputError(name, cause, "Read the `reason` of the rejected ones, and check the gate's cuts")
    if len(lattices := Counter(label.lattice for label in labels)) > 1:
        counts = ", ".join(f"{count} on {found}" for found, count in lattices.items())
        raise InputError(name, f"the labels are on several lattices: {counts}", "Choose one with --lattice")
    if not pool and len({(label.set_id, label.surrogate) for label in labels}) > 1:
        cause = "the labels come from several sets of frames or several surrogates"
        raise InputError(name, cause, "Pass --pool if their DFT settings are the same")
    if usable < len(records):
        cli.say(f"left out {len(records) - usable} records that are rejected or on another lattice")
    return labels


def _was_gated(label: Label) -> bool:
    return any(entry.get("tool") == "rhea-gate" for entry in label.history)


def trusted(labels: list[Label], keep_outliers: bool) -> list[Label]:
    kept = [label for label in labels if keep_outliers or not label.outlier]
    if len(kept) < len(labels):
        cli.say(f"left out {len(labels) - len(kept)} outliers, which `rhea-gate --keep-outliers` would pass")
    return kept


def decoration_of(label: Label) -> Decoration:
    numbers = np.array([atomic_numbers[symbol] for symbol in label.symbols])
    found = Decoration(
        LATTICES[str(label.lattice)], np.array(label.supercell), np.array(label.sites), numbers
    )
    if not (0.5 < np.linalg.det(found.supercell) < len(numbers) + 0.5 and found.is_one_to_one):
        raise InputError(label.where, "its sites do not fill its supercell", "Run rhea-correct again")
    return found


def column(labels: Sequence[Label], name: str) -> Floats:
    """Null becomes NaN."""
    return np.array([getattr(label, name) for label in labels], float)


def numbered(keys: Iterable[Hashable]) -> Ints:
    """Number equal keys alike, from 0 in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def group_means(values: Floats, groups: Ints, weights: Floats | None = None) -> Floats:
    """Return the mean of each value's group."""
    weights = np.ones(len(values)) if weights is None else weights
    return np.bincount(groups, values * weights)[groups] / np.bincount(groups, weights)[groups]


def label_weights(labels: Sequence[Label]) -> Floats:
    """Inverse variances in 1/meV². Where none is stated, a twentieth of the correction is the error."""
    stated = column(labels, "uncertainty_meV_per_atom")
    rough = np.hypot(1, column(labels, "correction_meV_per_atom") / 20)
    return np.asarray(np.maximum(np.where(np.isnan(stated), rough, stated), 0.1) ** -2)


def merged_by_decoration(labels: Sequence[Label], name: str) -> tuple[Ints, Floats]:
    """Return where each decoration's first label is, and the weighted mean of a field over its labels."""
    groups = numbered(label.decoration for label in labels)
    _, first = np.unique(groups, return_index=True)
    return first, group_means(column(labels, name), groups, label_weights(labels))[first]
