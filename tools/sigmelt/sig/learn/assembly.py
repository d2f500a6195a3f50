"""From a model's estimates to sigma records, on the orbitals and axes of the code that will run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from libsigio.formats.sigma import Block, OrbitalFrame, Sigma, coefficient_fields, full_matrix_components
from libsigio.structure import frame_axes
from libsigio.units import Floats

from ..geometry.alignment import Site, align
from ..geometry.neighbours import surroundings
from ..transfer.projection import orbitals_of
from .base import Estimate, Estimates
from .causal import causal_layer
from .descriptors.features import Described
from .descriptors.metric import metric_of
from .examples import COUNTED, DYNAMIC, LEVEL, MU, SPLITTINGS
from .model import Fitted

_component_maps = lru_cache(maxsize=4)(full_matrix_components)


@dataclass(frozen=True)
class Prediction:
    """A start, and its errors in eV before they are calibrated."""

    record: Sigma
    deviations: dict[str, float]  # the fits' own standard deviations, by field of `Uncertainty`


@dataclass(frozen=True)
class _SiteResult:
    table_eV: Floats  # (n_orbitals², 1 + n_legendre)
    counted_eV: float | None
    band_variance: float
    static_variance: float | None  # None if the labels had no static part


def assemble(
    fitted: Fitted, cells: Sequence[Described], found: Estimates, orbital_frame: OrbitalFrame
) -> list[Prediction]:
    """Return one record per cell, with no id yet."""
    blocks = [_blocks(fitted, cell, orbital_frame) for cell in cells]
    results = {
        element: _site_results(
            _by_spin(own, cells, element), [b for row in blocks for b in row if b.element == element]
        )
        for element, own in found.sites.items()
    }
    predictions = []
    for k, (cell, row) in enumerate(zip(cells, blocks, strict=True)):
        sites = [next(results[b.element]) for b in row if b.element in results]
        deviations = {}
        mu_eV = None
        # Another material's labels say nothing about this one.
        learned = fitted.base.learned.get(cell.system, [])
        sites = sites if DYNAMIC in learned and len(sites) == len(row) else []
        sites = [
            s if LEVEL in learned else _SiteResult(s.table_eV, None, s.band_variance, None) for s in sites
        ]
        for name, variances in (
            ("band_eV", [site.band_variance for site in sites]),
            ("sigma_inf_eV", [site.static_variance for site in sites]),
        ):
            if variances and None not in variances:
                deviations[name] = float(np.array(variances).mean()) ** 0.5
        if MU in learned and found.mu_eV is not None and found.mu_variance is not None:
            mu_eV = float(found.mu_eV[k])
            deviations["mu_eV"] = float(found.mu_variance[k]) ** 0.5
        predictions.append(Prediction(_record(fitted, cell, orbital_frame, row, sites, mu_eV), deviations))
    return predictions


def _by_spin(own: dict[str, Estimate], cells: Sequence[Described], element: str) -> dict[str, Estimate]:
    """Return the estimates with a row for each block: up, then down, if the sites are spin-polarised."""
    spins = [
        cell.spins[cell.atoms[element]] for cell in cells if cell.spins is not None and element in cell.atoms
    ]
    if not spins:
        return own
    # The majority spin lies lower.
    signs = np.outer(np.concatenate(spins), [-1, 1]).ravel()
    rows = np.arange(len(signs)) // 2
    found = {}
    for name in own.keys() & SPLITTINGS.keys():
        mean = own[name]
        # It has not been learned if no training site had a moment.
        half = own.get(SPLITTINGS[name], mean)
        shares = signs * (SPLITTINGS[name] in own)
        found[name] = Estimate(
            mean.isotropic[rows] + shares[:, None] * half.isotropic[rows],
            mean.traceless[rows] + shares[:, None, None] * half.traceless[rows],
            mean.variance[rows] + shares**2 * half.variance[rows],
        )
    return found


def _site_results(own: dict[str, Estimate], blocks: Sequence[Block]) -> Iterator[_SiteResult]:
    for row, values_eV in enumerate(_coefficients_eV(own, _orbitals(blocks))):
        yield _SiteResult(
            values_eV.reshape(-1, values_eV.shape[2]),
            float(own[COUNTED].isotropic[row, 0]) if COUNTED in own else None,
            own[DYNAMIC].variance[row],
            sum(own[name].variance[row] for name in (LEVEL, COUNTED) if name in own)
            if LEVEL in own
            else None,
        )


def _blocks(fitted: Fitted, cell: Described, orbital_frame: OrbitalFrame) -> list[Block]:
    structure = cell.structure
    shells = fitted.scope.shells
    atoms = [atom for atom, symbol in enumerate(structure.symbols) if symbol in shells]
    spins = (None,) if cell.spins is None else ("up", "down")
    sizes = [len(shells[structure.symbols[atom]].block.orbitals) for atom in atoms for _ in spins]
    maps = iter(_component_maps(tuple(sizes)))
    whole = frame_axes(structure, orbital_frame).tolist()
    around = None
    blocks = []
    for atom in atoms:
        shell = shells[structure.symbols[atom]]
        axes = whole
        if shell.site:
            around = around or surroundings(structure)
            scale = structure.volume_A3_per_atom ** (1 / 3)
            reference = Site(scale * shell.site.vectors_A, shell.site.numbers, shell.site.amplitudes)
            axes = (
                np.array(shell.block.axes) @ align(Site.of(around, atom), reference, np.eye(3)).T
            ).tolist()
        blocks += [
            replace(shell.block, atoms=[atom], components=next(maps), spin=s, axes=axes) for s in spins
        ]
    return blocks


def _orbitals(blocks: Sequence[Block]) -> Floats:
    # The sites of a cell mostly share one list of axes.
    distinct = {id(block.axes): block for block in blocks}
    rows = {key: orbitals_of(block, np.eye(3)) for key, block in distinct.items()}
    return np.array([rows[id(block.axes)] for block in blocks])


def _on_orbitals(found: Estimate, orbitals: Floats) -> Floats:
    """Return (n_sites, n_outputs, n_orbitals, n_orbitals), whose mean diagonal is the isotropic estimate."""
    count, size, whole = orbitals.shape
    matrices = orbitals[:, None] @ found.traceless.mT.reshape(count, -1, whole, whole) @ orbitals[:, None].mT
    shift = found.isotropic - np.trace(matrices, axis1=2, axis2=3) / size
    return np.asarray((matrices + matrices.mT) / 2 + shift[..., None, None] * np.eye(size))


def _coefficients_eV(own: dict[str, Estimate], orbitals: Floats) -> Floats:
    """Return Σ(∞) then S_l, shape (n_sites, n_orbitals, n_orbitals, 1 + n_legendre)."""
    found = own[DYNAMIC]
    metric = metric_of(found.isotropic.shape[1])
    guard = causal_layer(found.isotropic.shape[1])
    series = Estimate(found.isotropic @ metric.to_series, found.traceless @ metric.to_series, found.variance)
    series_eV = guard(_on_orbitals(series, orbitals)).transpose(0, 2, 3, 1)
    values_eV = np.concatenate([-series_eV @ metric.to_level[:, None], series_eV], axis=3)
    if LEVEL in own:
        values_eV[..., 0] += _on_orbitals(own[LEVEL], orbitals)[:, 0]
    if COUNTED in own:
        values_eV[..., 0] += own[COUNTED].isotropic[..., None] * np.eye(orbitals.shape[1])
    return np.asarray(values_eV)


def _record(
    fitted: Fitted,
    cell: Described,
    orbital_frame: OrbitalFrame,
    blocks: list[Block],
    sites: Sequence[_SiteResult],
    mu_eV: float | None,
) -> Sigma:
    state = fitted.scope.state
    fields = dict[str, Any](sigma_inf_eV=None, legendre_eV=None)
    static = bool(sites) and all(site.static_variance is not None for site in sites)
    if sites:
        order = np.argsort([number for block in blocks for row in block.components for number in row])
        counted_eV = [
            site.counted_eV for site, block in zip(sites, blocks, strict=True) for _ in block.orbitals
        ]
        fields = coefficient_fields(
            np.concatenate([site.table_eV for site in sites])[order], len(counted_eV), static
        )
        fields["double_counting_eV"] = None if None in counted_eV else counted_eV
    lacking = ["static part" if sites else "self-energy"] * (not static) + ["μ"] * (mu_eV is None)
    return Sigma(
        **fields,
        id="",
        source="",
        code=state.code,
        beta_per_eV=state.beta_per_eV,
        structure=cell.structure,
        orbital_frame=orbital_frame,
        blocks=blocks,
        spin_polarised=state.spin_polarised,
        subspace=state.subspace,
        interaction=state.interaction,
        double_counting=state.double_counting,
        converged=False,
        convergence_reason="this is a start, not the result of a run",
        mu_eV=mu_eV,
        mu_method=None if mu_eV is None else "predicted",
        missing_reason=f"the model's labels for these elements had no {' and no '.join(lacking)}"
        if lacking
        else None,
    )
