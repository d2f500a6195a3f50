"""The covariant ridge fit: the whole model while labels are few, and the network's base after that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.ridge import Ridge, Rows, fit_ridge

from .descriptors.coverage import designs_of
from .descriptors.design import Design, Sites, cell_means
from .descriptors.features import Described
from .examples import MU, SCALARS, SPLITTINGS, Example, labels_by_row


@dataclass(frozen=True)
class Head:
    """One quantity: a multiple of the unit matrix from invariants, plus a traceless part from matrices."""

    mean: Floats  # (n_outputs,)
    isotropic: Ridge
    traceless: Ridge | None = None

    def variance(self, scalars: Floats, tensors: Floats) -> Floats:
        """Return the predictive variance at each site in eV², given the columns of `Design`."""
        variance = self.isotropic.variance(scalars)
        return variance + self.traceless.variance(tensors).mean(axis=1) if self.traceless else variance


@dataclass(frozen=True)
class ShellFit:
    """The fits for one element, by quantity."""

    design: Design
    heads: dict[str, Head]


@dataclass(frozen=True)
class Base:
    """The fits for every correlated element, and for μ."""

    shells: dict[str, ShellFit]
    mu_designs: dict[str, Design]
    mu: Head | None
    learned: dict[str, list[str]]  # by set of elements, the quantities of which it had labels


@dataclass(frozen=True)
class Estimate:
    """One quantity on the sites of one element, over the Cartesian real harmonics."""

    isotropic: Floats  # (n_sites, n_outputs)
    traceless: Floats  # (n_sites, size², n_outputs)
    variance: Floats  # (n_sites,)


@dataclass
class Estimates:
    """For several cells. The sites of an element are end to end, as in `Sites`."""

    sites: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    mu_eV: Floats | None = None
    mu_variance: Floats | None = None

    def __add__(self, correction: Estimates) -> Estimates:
        sites = {element: dict(own) for element, own in self.sites.items()}
        for element, own in sites.items():
            for name in own.keys() & correction.sites.get(element, {}).keys():
                ours = own[name]
                more = correction.sites[element][name]
                own[name] = Estimate(
                    ours.isotropic + more.isotropic, ours.traceless + more.traceless, ours.variance
                )
        mu_eV = (
            self.mu_eV if self.mu_eV is None or correction.mu_eV is None else self.mu_eV + correction.mu_eV
        )
        return Estimates(sites, mu_eV, self.mu_variance)


class _Columns:
    """The regression columns of some cells. Σ and μ mostly have one design, and then share its columns."""

    def __init__(self, cells: Sequence[Described]) -> None:
        self.cells = cells
        self.sites = cache(partial(Sites.of, cells))
        self._latest: dict[str, tuple[Design, tuple[Floats, Ints]]] = {}

    def scalars(self, element: str, design: Design) -> tuple[Floats, Ints]:
        if element not in self._latest or not design.same_as(self._latest[element][0]):
            self._latest[element] = design, design.scalars(self.sites(element))
        return self._latest[element][1]

    def of_cells(self, designs: Mapping[str, Design]) -> tuple[Floats, Ints]:
        """Average the invariants over a cell's correlated sites, which makes μ intensive."""
        counts = np.array([cell.n_sites for cell in self.cells])
        blocks = []
        groups = []
        for element, design in designs.items():
            if any(element in cell.atoms for cell in self.cells):
                owners = self.sites(element).cells
                columns, own = self.scalars(element, design)
            else:
                owners = np.zeros(0, int)
                columns, own = design.scalars(Sites(np.zeros((0, len(design.mean), 1)), owners, np.zeros(0)))
            blocks.append(np.zeros((len(self.cells), len(own))))
            np.add.at(blocks[-1], owners, columns)
            groups.append(own)
        return np.hstack(blocks) / np.maximum(counts, 1)[:, None], np.concatenate(groups)


def fit_base(examples: Sequence[Example], shells: Sequence[str], n_kinds: int) -> Base:
    """Fit each quantity to the examples that have it."""
    known = [example for example in examples if example.mu_eV is not None]
    cells = [example.described for example in known]
    mu_eV = np.array([[example.mu_eV] for example in known])
    designs = designs_of(cells, n_kinds)
    with_mu = _Columns(cells)
    fits = {}
    for element in shells:
        own = [example for example in examples if example.labels.get(element)]
        if own and list(map(id, own)) == list(map(id, known)):
            fits[element] = _fit_shell(own, element, designs[element], with_mu)
        elif own:
            alone = _Columns([example.described for example in own])
            fits[element] = _fit_shell(own, element, Design.of(alone.cells, element, n_kinds), alone)
    learned = defaultdict[str, set[str]](set)
    for example in examples:
        names = {
            name for sites in example.labels.values() for label in sites.values() for name in label.means
        }
        learned[example.described.system] |= names | ({MU} if example.mu_eV is not None else set())
    taught = {system: sorted(names) for system, names in learned.items()}
    if not designs:
        return Base(fits, {}, None, taught)
    columns, groups = with_mu.of_cells(designs)
    ridge = fit_ridge([Rows(columns, mu_eV - mu_eV.mean(), len(cells))], groups, robust=True)
    return Base(fits, designs, Head(mu_eV.mean(axis=0), ridge), taught)


def _fit_shell(examples: Sequence[Example], element: str, design: Design, found: _Columns) -> ShellFit:
    sites = found.sites(element)
    scalars, scalar_groups = found.scalars(element, design)
    tensors, tensor_groups = design.tensors(sites)
    labels = labels_by_row(examples, element)
    heads = {}
    for name in (*SPLITTINGS, *SPLITTINGS.values()):
        if not (rows := sorted(row for row, label in labels.items() if name in label.means)):
            continue
        means = np.array([labels[row].means[name] for row in rows])
        owners = sites.cells[rows]
        columns = scalars[rows]
        targets = means - means.mean(axis=0)
        # The sites of one run share much of their error, so cells and sites have a noise each.
        shared = [cell_means(x, owners) for x in (columns, targets)]
        firsts = np.unique(owners, return_index=True)[1]
        strata = [
            Rows(shared[0][firsts], shared[1][firsts], len(firsts)),
            Rows(columns - shared[0], targets - shared[1], len(rows) - len(firsts)),
        ]
        traceless = None
        freedom = sum(len(labels[row].probes) - 1 for row in rows)
        if name not in SCALARS and freedom:
            observed = np.concatenate([labels[row].probes @ tensors[row] for row in rows])
            deviations = np.concatenate([labels[row].deviations[name] for row in rows])
            traceless = fit_ridge([Rows(observed, deviations, freedom)], tensor_groups)
        heads[name] = Head(means.mean(axis=0), fit_ridge(strata, scalar_groups, robust=True), traceless)
    return ShellFit(design, heads)


def estimate(base: Base, cells: Sequence[Described]) -> Estimates:
    """Return every quantity that was fitted, in eV, for these cells."""
    found = Estimates()
    shared = _Columns(cells)
    for element, fit in base.shells.items():
        if any(element in cell.atoms for cell in cells):
            scalars = shared.scalars(element, fit.design)[0]
            tensors = fit.design.tensors(shared.sites(element))[0]
            found.sites[element] = {name: _apply(head, scalars, tensors) for name, head in fit.heads.items()}
    if base.mu:
        columns = shared.of_cells(base.mu_designs)[0]
        found.mu_eV = (base.mu.mean + columns @ base.mu.isotropic.weights)[:, 0]
        found.mu_variance = base.mu.isotropic.variance(columns)
    return found


def _apply(head: Head, scalars: Floats, tensors: Floats) -> Estimate:
    traceless = np.zeros((*tensors.shape[:2], len(head.mean)))
    if head.traceless:
        traceless = tensors @ head.traceless.weights
    return Estimate(head.mean + scalars @ head.isotropic.weights, traceless, head.variance(scalars, tensors))
