"""How much of the labels' spread is the correction's error. All energies here are in meV/atom."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from libsigio.formats.lattice_labels import Label
from libsigio.units import Floats, Ints

from .collection import column, group_means, numbered

Mask = NDArray[np.bool_]

MIN_COMPOSITIONS = 5
ONE_DECORATION = "among frames of one decoration"
# Random decorations of fewer atoms differ in energy by as much as orderings do.
LARGE_CELL = 32
WIDEST_CUT_A = 2
_SLOPE_FRAMES = 4
_SLOPE_SPAN_A = 0.05


@dataclass(frozen=True)
class Measure:
    """A figure in meV/atom and the number of compositions behind it. With too few it has no `value`."""

    # Whatever the number of compositions; None only if no frame could be used.
    found: float | None
    compositions: int
    frames: int = 0

    @property
    def value(self) -> float | None:
        """The figure in meV/atom, or None if too few compositions stand behind it."""
        return self.found if self.compositions >= MIN_COMPOSITIONS else None

    def __str__(self) -> str:
        if self.value is None:
            return "unassessable" + ("" if self.found is None else f" ({self.found:.1f})")
        return f"{self.value:.1f}"


@dataclass(frozen=True)
class Table:
    """One entry per label. Groups never join two sets or two lattices."""

    dft_meV: Floats
    label_meV: Floats
    correction_meV: Floats  # its size
    uncertainty_meV: Floats
    a_in_A: Floats
    strain_A: Floats  # its size
    n_atoms: Ints
    ordered: Mask
    random: Mask
    # False for a frame that repeats an earlier one, and so agrees with it for no good reason.
    distinct: Mask
    composition: Ints
    decoration: Ints

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        """Return the columns of these labels, each of shape (n_labels,)."""
        copies = numbered(
            (x.decoration, round(x.e_dft_eV_per_atom or 0, 7), round(x.a_in_A or 0, 5)) for x in labels
        )
        return cls(
            1000 * column(labels, "e_dft_eV_per_atom"),
            1000 * column(labels, "chosen_eV_per_atom"),
            np.abs(column(labels, "chosen_correction_meV_per_atom")),
            column(labels, "chosen_uncertainty_meV_per_atom"),
            column(labels, "a_in_A"),
            np.abs(column(labels, "strain_A")),
            np.array([len(label.symbols) for label in labels], int),
            np.array([label.order == "ordered" for label in labels], bool),
            np.array([label.order == "random" for label in labels], bool),
            np.isin(np.arange(len(labels)), np.unique(copies, return_index=True)[1]),
            numbered((label.set_id, label.lattice, label.fractions) for label in labels),
            numbered((label.set_id, label.decoration) for label in labels),
        )

    def measure(self, value: float, used: Ints) -> Measure:
        """Return `value`, in meV/atom, with the number of compositions among the `used` entries."""
        return Measure(float(value) if len(used) else None, len(np.unique(self.composition[used])), len(used))


def _in_groups(table: Table, groups: Ints, chosen: Mask, least: int) -> Ints:
    """Return the chosen entries whose group has at least `least` chosen ones."""
    chosen = chosen & table.distinct
    return np.flatnonzero(chosen & (np.bincount(groups, chosen)[groups] >= least))


def _pooled_sd(table: Table, groups: Ints, used: Ints) -> Measure:
    deviations = table.label_meV[used] - group_means(table.label_meV[used], groups[used])
    freedom = len(used) - len(np.unique(groups[used]))
    return table.measure(np.sqrt(np.square(deviations).sum() / max(freedom, 1)), used)


def random_noise(table: Table, chosen: Mask, least_atoms: int = LARGE_CELL) -> Measure:
    """The standard deviation among random decorations of one composition, which should be nearly alike."""
    used = _in_groups(table, table.composition, chosen & table.random & (table.n_atoms >= least_atoms), 3)
    return _pooled_sd(table, table.composition, used)


def agreement(table: Table, chosen: Mask) -> Measure:
    """The standard deviation among frames of one decoration, which should be exactly alike."""
    return _pooled_sd(table, table.decoration, _in_groups(table, table.decoration, chosen, 2))


def noise(table: Table, chosen: Mask) -> tuple[Measure, str]:
    """The estimate of the labels' noise that decides a verdict, and what it rests on."""
    sound = [
        (random_noise(table, chosen), "among random decorations"),
        (agreement(table, chosen), ONE_DECORATION),
    ]
    if assessed := [entry for entry in sound if entry[0].value is not None]:
        return max(assessed, key=lambda entry: entry[0].value or 0)
    small = random_noise(table, chosen, 0)
    if small.value is not None:
        return small, "among random decorations of small cells, their true spread included"
    compositions = max(small.compositions, sound[1][0].compositions)
    return Measure(None, compositions), f"testable compositions: {compositions}, of {MIN_COMPOSITIONS} needed"


def volume_dependence(table: Table, chosen: Mask) -> tuple[Measure, Measure]:
    """The median change of the energy over 0.1 Å of input lattice constant, before and after the correction.

    A slope is taken within one decoration, or within the large random ones of one composition. Across others
    it would read the ordering energy as strain.
    """
    alike = table.random & (table.n_atoms >= LARGE_CELL)
    groups = np.where(alike, table.composition, table.decoration + len(alike))
    used = _in_groups(table, groups, chosen, _SLOPE_FRAMES)
    highest, lowest = np.full((2, 2 * len(alike)), [[-np.inf], [np.inf]])
    np.maximum.at(highest, groups[used], table.a_in_A[used])
    np.minimum.at(lowest, groups[used], table.a_in_A[used])
    used = used[(highest - lowest)[groups[used]] > _SLOPE_SPAN_A]
    if not len(used):
        return Measure(None, 0), Measure(None, 0)
    members = numbered(groups[used])
    offsets_A = table.a_in_A[used] - group_means(table.a_in_A[used], members)
    before, after = (
        np.median(
            np.abs(0.1 * np.bincount(members, offsets_A * meV[used]) / np.bincount(members, offsets_A**2))
        )
        for meV in (table.dft_meV, table.label_meV)
    )
    return table.measure(before, used), table.measure(after, used)


def spread(table: Table, chosen: Mask) -> Measure:
    """The mean distance of a label from its composition's mean: ordering energy and error together."""
    used = _in_groups(table, table.composition, chosen, 2)
    deviations = table.label_meV[used] - group_means(table.label_meV[used], table.composition[used])
    return table.measure(np.abs(deviations).sum() / max(len(used), 1), used)


def widest_strain_cut_A(table: Table, chosen: Mask, limit_meV: float) -> float | None:
    """Return the widest cut, in steps of 0.01 Å, at which the noise is assessable and within the limit."""
    for step in range(int(100 * min(float(table.strain_A.max(initial=0)), WIDEST_CUT_A)) + 1, 0, -1):
        found = noise(table, chosen & (table.strain_A <= step / 100))[0].value
        if found is not None and found <= limit_meV:
            return step / 100
    return None
