"""Carrying a self-energy onto other sites, orbitals and axes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from libsigio.dmft.orbitals import harmonics_of_axes
from libsigio.formats.sigma import Block, Setup, Sigma, coefficients_eV, component_count
from libsigio.structure import frame_axes
from libsigio.units import Floats

from ..geometry.alignment import nearest_orthogonal
from ..geometry.matching import SiteMap

# The trace of a rotation by 15°, which strain can account for.
_LEAST_TRACE = 2.93
# Two parts of a shell are the same one if they share half of every orbital's weight.
_LEAST_OVERLAP = 0.7


class TransferError(Exception):
    """The orbitals of a record do not give those of a target. The text says why."""


@dataclass(frozen=True)
class Functions:
    """A self-energy numbered as a target's blocks are."""

    coefficients_eV: Floats  # (n_functions, 1 + n_legendre)
    double_counting_eV: Floats | None  # (n_functions,), zero off the diagonal
    occupancies: list[float] | None = None  # per impurity

    @classmethod
    def as_stored(cls, record: Sigma) -> Self:
        """Return the functions as they are stored, for a record that does not say whose its columns are."""
        counted_eV = None if record.double_counting_eV is None else np.array(record.double_counting_eV)
        return cls(coefficients_eV(record), counted_eV, record.occupancies)


def frame_rotation(source: Setup, target: Setup) -> Floats:
    """Return the rotation that takes the axes of the source's named frame to those of the target's."""
    ours, theirs = (
        frame_axes(s.structure, s.orbital_frame) if s.structure else np.eye(3) for s in (source, target)
    )
    return theirs.T @ ours


def orbitals_of(block: Block, rotation: Floats) -> Floats:
    """Return a block's orbitals, turned by `rotation`, as rows over the harmonics of the Cartesian axes."""
    axes = np.array(block.axes) @ rotation.T
    return np.asarray(np.array(block.harmonics) @ harmonics_of_axes(block.angular_momentum or 0, axes))


def transfer(record: Sigma, target: Setup, sites: SiteMap) -> Functions:
    """Return a complete record projected on the blocks of `target`, with degenerate elements averaged."""
    rows = coefficients_eV(record)
    # The double counting rides along as a last column, and row 0 stands for an absent element.
    table = np.zeros((1 + len(rows), rows.shape[1] + 1))
    table[1:, :-1] = rows
    table[1 : 1 + len(record.double_counting_eV or []), -1] = record.double_counting_eV or []
    sums = np.zeros((1 + component_count(target.blocks), table.shape[1]))
    counts = np.zeros(len(sums))
    default = frame_rotation(record, target)
    offered = defaultdict(list)
    taken = defaultdict[object, int](int)
    for block in record.blocks:
        offered[tuple(block.atoms)].append(block)
    for block in target.blocks:
        atoms = tuple(sites.atoms[block.atoms].tolist())
        rotation = sites.rotations[block.atoms[0]]
        usable = [b for b in offered[atoms] if _serves(b, block)]
        if not usable:
            raise TransferError(f"the record has no such shell for atom {block.atoms[0] + 1}")
        matrices = []
        for spin in {b.spin for b in usable}:
            own = [b for b in usable if b.spin == spin]
            if block.harmonics and all(b.harmonics for b in own):
                matrices.append(_rotated(table, own, block, rotation))
            else:
                if np.trace(rotation @ default.T) < _LEAST_TRACE:
                    raise TransferError(
                        "the structure is turned, and the record's orbitals are in a basis that cannot be"
                    )
                key = tuple(block.atoms), block.spin, block.angular_momentum, spin
                matrices.append(_copied(table, own[min(taken[key], len(own) - 1)], block))
                taken[key] += 1
        matrix = np.mean(matrices, axis=0)
        off = ~np.eye(len(block.orbitals), dtype=bool)
        # Codes hold a diagonal double counting, and the lattice sees only Σ minus it.
        matrix[off, 0] -= matrix[off, -1]
        matrix[off, -1] = 0
        np.add.at(sums, np.array(block.components), matrix)
        np.add.at(counts, np.array(block.components), 1)
    means = sums[1:] / np.maximum(counts[1:, None], 1)
    counted_eV = None if record.double_counting_eV is None else means[:, -1]
    return Functions(means[:, :-1], counted_eV, _occupancies(record, target, sites))


def _impurities(blocks: Sequence[Block]) -> list[list[int]]:
    """Return the atoms of each impurity problem: those whose blocks have the same components."""
    numbers = defaultdict[int, set[int]](set)
    atoms = defaultdict(list)
    for block in blocks:
        numbers[block.atoms[0]].update(*block.components)
    for atom, own in numbers.items():
        atoms[frozenset(own)].append(atom)
    return sorted(atoms.values(), key=lambda group: max(numbers[group[0]]))


def _occupancies(record: Sigma, target: Setup, sites: SiteMap) -> list[float] | None:
    groups = _impurities(record.blocks)
    if not record.occupancies or len(groups) != len(record.occupancies):
        return None
    on_atom = {atom: value for group, value in zip(groups, record.occupancies, strict=True) for atom in group}
    return [float(np.mean([on_atom[sites.atoms[a]] for a in group])) for group in _impurities(target.blocks)]


def _serves(source: Block, wanted: Block) -> bool:
    pairs = (source.spin, wanted.spin), (source.angular_momentum, wanted.angular_momentum)
    return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)


def _rotated(table: Floats, sources: Sequence[Block], wanted: Block, rotation: Floats) -> Floats:
    overlap = orbitals_of(wanted, np.eye(3)) @ np.vstack([orbitals_of(b, rotation) for b in sources]).T
    if len(overlap) > overlap.shape[1] or np.linalg.svd(overlap, compute_uv=False).min() < _LEAST_OVERLAP:
        raise TransferError(
            f"the record's orbitals on atom {wanted.atoms[0] + 1} span another part of the shell"
        )
    # Part of a shell is not closed under rotation, and a plain projection would shrink Σ(∞).
    parts = np.split(nearest_orthogonal(overlap), np.cumsum([len(b.orbitals) for b in sources])[:-1], axis=1)
    turned = [
        part @ table[np.array(b.components)].transpose(2, 0, 1) @ part.T
        for part, b in zip(parts, sources, strict=True)
    ]
    return np.asarray(np.sum(turned, axis=0).transpose(1, 2, 0))


def _copied(table: Floats, source: Block, wanted: Block) -> Floats:
    order = list(range(len(source.orbitals)))
    if source.orbitals != wanted.orbitals:
        if sorted(source.orbitals) != sorted(wanted.orbitals) or len(set(source.orbitals)) < len(order):
            have, want = (" ".join(block.orbitals) for block in (source, wanted))
            raise TransferError(f"the record's orbitals ({have}) cannot be turned into the target's ({want})")
        order = [source.orbitals.index(name) for name in wanted.orbitals]
    return np.asarray(table[np.array(source.components)[np.ix_(order, order)]])
