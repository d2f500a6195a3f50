"""Labels that may be compared with each other, as columns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from ase.data import atomic_numbers

from libsigio import cli
from libsigio.errors import InputError
from libsigio.formats.lattice_labels import Label, LabelKind
from libsigio.storage.files import display_name
from libsigio.units import Floats, Ints

from ..lattice.parents import LATTICES, Decoration
from .completeness import read_counts, stamp


def read_comparable(
    paths: list[str] | None, lattice: str | None, kind: str | None, pool: bool, tally: cli.Tally
) -> list[Label]:
    """Return the labels that have an energy of that `kind`, on one lattice and, unless pooled, of one set."""
    name = display_name((paths or ["-"])[0])
    label_counts = read_counts(paths, tally.fail, pool)
    records = label_counts.records
    for gap in label_counts.faults:
        cli.say(f"warning: {gap.where}: {gap.cause}")
    labels = [label for label in records if label.status == "ok" and lattice in (None, label.lattice)]
    # A gate has already decided on those that it passed.
    usable = len(labels)
    labels = without_outliers(labels, keep_outliers=all(map(_was_gated, labels)))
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
    if not (labels := with_energy(labels, kind)):
        raise InputError(name, "no label has a relaxed energy", "Read `relaxed_note`, or use --label lattice")
    if len(labels) < len(records):
        stamp(labels, label_counts.whole)
    return labels


def with_energy(labels: list[Label], kind: str | None) -> list[Label]:
    """Choose each label's energy, and return those that have it. No `kind` keeps an earlier choice."""
    kinds = {kind} if kind else {label.label_kind or "lattice" for label in labels}
    if len(kinds) > 1:
        cause = "earlier commands chose the lattice energy for some labels, and the relaxed one for others"
        raise InputError(labels[0].where, cause, "Choose one with --label")
    chosen: LabelKind = "relaxed" if "relaxed" in kinds else "lattice"
    for label in labels:
        label.choose(chosen)
    if lacking := [label for label in labels if label.chosen_eV_per_atom is None]:
        note = lacking[0].relaxed_note or "an older release wrote it; run rhea-correct again"
        cli.say(f"left out {len(lacking)} labels that have no relaxed energy, as in: {note}")
    return [label for label in labels if label.chosen_eV_per_atom is not None]


def _was_gated(label: Label) -> bool:
    return any(entry.get("tool") == "rhea-gate" for entry in label.history)


def without_outliers(labels: list[Label], keep_outliers: bool) -> list[Label]:
    """Return the labels that are not marked as outliers, and say how many were."""
    kept = [label for label in labels if keep_outliers or not label.outlier]
    if len(kept) < len(labels):
        cli.say(f"left out {len(labels) - len(kept)} outliers, which `rhea-gate --keep-outliers` would pass")
    return kept


def decoration_of(label: Label) -> Decoration:
    """Return the elements on the sites that a record lists. Raises InputError if they make no crystal."""
    numbers = np.array([atomic_numbers[symbol] for symbol in label.symbols])
    found = Decoration(
        LATTICES[str(label.lattice)], np.array(label.supercell), np.array(label.sites), numbers
    )
    if not (0.5 < np.linalg.det(found.supercell) < len(numbers) + 0.5 and found.is_one_to_one):
        raise InputError(label.where, "its sites do not fill its supercell", "Run rhea-correct again")
    return found


def column(labels: Sequence[Label], name: str) -> Floats:
    """Return one field of every label, shape (n_labels,). Null becomes NaN."""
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
    """Return inverse variances in 1/meV². Where none is stated, the error is 5% of the correction."""
    stated = column(labels, "chosen_uncertainty_meV_per_atom")
    rough = np.hypot(1, column(labels, "chosen_correction_meV_per_atom") / 20)
    return np.asarray(np.maximum(np.where(np.isnan(stated), rough, stated), 0.1) ** -2)


def merged_by_decoration(labels: Sequence[Label], name: str) -> tuple[Ints, Floats]:
    """Return where each decoration's first label is, and the weighted mean of a field over its labels."""
    groups = numbered(label.decoration for label in labels)
    _, first = np.unique(groups, return_index=True)
    return first, group_means(column(labels, name), groups, label_weights(labels))[first]
