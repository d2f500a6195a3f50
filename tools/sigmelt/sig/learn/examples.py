"""A record as the fits see it: the features of its sites, and the matrix elements that it knows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.archive import stack_padded
from libsigio.errors import InputError
from libsigio.formats.sigma import Block, Sigma, coefficients_eV
from libsigio.units import Floats

from ..transfer.projection import orbitals_of
from .descriptors.features import Described, describe
from .descriptors.metric import metric_of
from .spins import spins_of_sigma

# What is learned of a site. The level is Σ at low frequency minus the double counting: that is what the
# lattice sees, and it is far better determined than Σ(∞).
DYNAMIC = "dynamic"
LEVEL = "level"
COUNTED = "double_counting"
# With spins, those are means over the two. Half of minority less majority is learned beside each, and is the
# same whichever way the moment points.
SPLITTINGS = {name: f"{name}_splitting" for name in (DYNAMIC, LEVEL, COUNTED)}
# One number per site, with no orbital dependence.
SCALARS = (COUNTED, SPLITTINGS[COUNTED])
MU = "mu"
# The field of `Uncertainty` that goes with each.
BOUNDS = {DYNAMIC: "band_eV", LEVEL: "sigma_inf_eV", MU: "mu_eV"}


@dataclass(frozen=True)
class Label:
    """One site. `mean` and `probes` take a flattened Cartesian matrix to what the label shows of it."""

    probes: Floats  # (n_observed, size²): elements, less the mean of the diagonal
    means: Mapping[str, Floats]  # by quantity, (n_outputs,)
    deviations: Mapping[str, Floats]  # by quantity, (n_observed, n_outputs)


@dataclass(frozen=True)
class Example:
    """One training record."""

    record: Sigma
    described: Described
    labels: Mapping[str, Mapping[int, Label]]  # by element, then by position among its sites
    mu_eV: float | None


def example_of(
    record: Sigma, elements: Sequence[str], shells: Mapping[str, int], n_legendre: int, counted: bool
) -> Example:
    """Return a record's features and labels. `elements` and `shells` are as for `describe`.

    `counted` says that levels are measured from the double counting, so a record without one has none.
    """
    if record.structure is None:
        raise ValueError("an example needs a structure")
    spins = spins_of_sigma(np.array(record.sigma_inf_eV), record.blocks) if record.spin_polarised else None
    described = describe(record.structure, elements, shells, record.where, spins)
    labels: dict[str, dict[int, Label]] = defaultdict(dict)
    if record.legendre_eV:
        table = stack_padded([coefficients_eV(record)], 1 + n_legendre)[0]
        metric = metric_of(n_legendre)
        values = {DYNAMIC: table[:, 1:] @ metric.to_coordinates}
        if record.complete and (record.double_counting_eV or not counted):
            counted_eV = np.zeros((len(table), 1))
            counted_eV[: len(record.double_counting_eV or []), 0] = record.double_counting_eV or []
            values[LEVEL] = table[:, :1] + table[:, 1:] @ metric.to_level[:, None] - counted_eV
            if counted:
                values[COUNTED] = counted_eV
        found = {(block.atoms[0], block.spin): _label(block, values) for block in record.blocks}
        for atom in dict.fromkeys(atom for atom, _ in found):
            if spins is None:
                label = found[atom, None]
            else:
                label = _of_both_spins(
                    found[atom, "up"], found[atom, "down"], spins.get(atom, 0), record.where
                )
            element = record.structure.symbols[atom]
            labels[element][int(np.searchsorted(described.atoms[element], atom))] = label
    return Example(record, described, dict(labels), record.mu_eV)


def labels_by_row(examples: Sequence[Example], element: str) -> dict[int, Label]:
    """Return the labels of one element's sites, by their position when those are put end to end."""
    labels = dict[int, Label]()
    first = 0
    for example in examples:
        labels |= {first + k: label for k, label in example.labels.get(element, {}).items()}
        first += len(example.described.atoms.get(element, ()))
    return labels


def _of_both_spins(up: Label, down: Label, sign: int, where: str) -> Label:
    if up.probes.shape != down.probes.shape or not np.allclose(up.probes, down.probes):
        raise InputError(where, "the two spins of a site have different orbitals", "Leave this run out")

    def combined(ups: Mapping[str, Floats], downs: Mapping[str, Floats]) -> dict[str, Floats]:
        means = {name: (downs[name] + ups[name]) / 2 for name in ups}
        return means | {SPLITTINGS[name]: sign * (downs[name] - ups[name]) / 2 for name in ups if sign}

    return Label(up.probes, combined(up.means, down.means), combined(up.deviations, down.deviations))


def _label(block: Block, values: Mapping[str, Floats]) -> Label:
    numbers = np.array(block.components)
    orbitals = orbitals_of(block, np.eye(3))
    rows, columns = np.nonzero(np.triu((numbers > 0) & (numbers.T > 0)))
    diagonal = rows == columns
    ours = numbers[rows, columns] - 1
    mirrored = numbers[columns, rows] - 1
    # Elements that share a number were averaged by the code. A coupling stands for two elements.
    alike = ours[:, None] == ours
    centre = np.eye(len(rows)) - np.outer(diagonal, diagonal) / diagonal.sum()
    centre *= np.sqrt(2 - diagonal)[:, None]
    dyads = (orbitals[rows, :, None] * orbitals[columns, None]).reshape(len(rows), -1)
    found = {name: (table[ours] + table[mirrored]) / 2 for name, table in values.items()}
    return Label(
        centre @ (alike / alike.sum(axis=1)) @ dyads,
        {name: table[diagonal].mean(axis=0) for name, table in found.items()},
        {name: centre @ table for name, table in found.items() if name != COUNTED},
    )
