"""Laying a self-energy that came without a structure on one that the user supplies."""

from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers
from msgspec.structs import replace

from libsigio.codes.registry import default_orbitals
from libsigio.dmft.orbitals import REAL_HARMONICS
from libsigio.errors import InputError
from libsigio.formats.sigma import Block, OrbitalFrame, Setup
from libsigio.state import BETA_TOLERANCE
from libsigio.structure import Structure, frame_axes

from ..geometry.matching import match_structures

# Elements whose d or f shell is partly filled in compounds.
_OPEN_D = {*range(22, 30), *range(40, 48), *range(72, 80)}
_OPEN_F = {*range(58, 71), *range(90, 103)}


@dataclass(frozen=True)
class Supplied:
    """What the user states about sources that do not state it themselves."""

    structure: Structure | None = None
    orbital_frame: OrbitalFrame | None = None
    elements: tuple[str, ...] = ()
    beta_per_eV: float | None = None
    U_eV: float | None = None
    J_eV: float | None = None
    batch: str | None = None


def correlated_atoms(
    structure: Structure, n_sites: int | None, elements: tuple[str, ...]
) -> list[int] | None:
    """Return the one choice of whole elements that has `n_sites` atoms, or None if there is not just one."""
    candidates = [s for s in structure.composition if atomic_numbers[s] in _OPEN_D | _OPEN_F]
    choices = [elements] if elements else [candidates or structure.symbols, *([s] for s in candidates)]
    found = {tuple(k for k, s in enumerate(structure.symbols) if s in choice) for choice in choices}
    fitting = [atoms for atoms in found if atoms and n_sites in (None, len(atoms))]
    return list(fitting[0]) if len(fitting) == 1 else None


def complete_setup(setup: Setup, n_components: int | None, given: Supplied, where: str) -> Setup:
    """Add what is `given` to what a source states. A contradiction between the two is an error."""
    if setup.structure:
        if given.structure and not match_structures(setup.structure, given.structure):
            raise InputError(where, "the run has another structure than the one given", "Check the pairing")
        if given.orbital_frame not in (None, setup.orbital_frame):
            cause = f"the run states its orbital frame, which is {setup.orbital_frame}"
            raise InputError(where, cause, "Leave out --orbital-frame")
    else:
        setup = replace(
            setup, structure=given.structure, orbital_frame=given.orbital_frame or setup.orbital_frame
        )
        if given.structure:
            place = _place_blocks if setup.blocks else _new_blocks
            setup.blocks = place(setup, given.structure, n_components, given.elements, where)
    blocks = [
        replace(
            block,
            U_eV=_agreed("U", block.U_eV, given.U_eV, where),
            J_eV=_agreed("J", block.J_eV, given.J_eV, where),
        )
        for block in setup.blocks
    ]
    return replace(
        setup, blocks=blocks, beta_per_eV=_agreed("β", setup.beta_per_eV, given.beta_per_eV, where)
    )


def _agreed(name: str, stated: float | None, given: float | None, where: str) -> float | None:
    if stated is not None and given is not None and abs(stated - given) > BETA_TOLERANCE * abs(stated):
        cause = f"it has {name} = {stated:g}, and the command line gives {given:g}"
        raise InputError(where, cause, "Leave out the option, which is for sources that lack the value")
    return given if stated is None else stated


def _place_blocks(
    setup: Setup, structure: Structure, _: int | None, elements: tuple[str, ...], where: str
) -> list[Block]:
    n_sites = 1 + max(max(block.atoms) for block in setup.blocks)
    if (atoms := correlated_atoms(structure, n_sites, elements)) is None:
        cause = f"it has {n_sites} correlated sites, and the structure does not show which atoms they are"
        raise InputError(where, cause, "Check the structure, or name the correlated elements with --element")
    axes = frame_axes(structure, setup.orbital_frame).tolist()
    return [
        replace(
            block,
            atoms=[atoms[rank] for rank in block.atoms],
            element=structure.symbols[atoms[block.atoms[0]]],
            axes=axes if block.harmonics else block.axes,
        )
        for block in setup.blocks
    ]


def _new_blocks(
    setup: Setup, structure: Structure, n_components: int | None, elements: tuple[str, ...], where: str
) -> list[Block]:
    """Read bare columns as whole d shells, atom by atom, in the code's usual order. Else leave them bare."""
    names = default_orbitals(setup.code)
    n_sites, rest = divmod(n_components, 5) if n_components else (None, 0)
    atoms = None if rest or not names else correlated_atoms(structure, n_sites, elements)
    if not atoms or any(atomic_numbers[structure.symbols[atom]] in _OPEN_F for atom in atoms):
        return []
    axes = frame_axes(structure, setup.orbital_frame).tolist()
    harmonics = np.eye(5)[[REAL_HARMONICS[2].index(name) for name in names]].tolist()
    return [
        Block(
            atoms=[atom],
            orbitals=names,
            components=np.diag(5 * rank + np.arange(1, 6)).tolist(),
            element=structure.symbols[atom],
            angular_momentum=2,
            harmonics=harmonics,
            axes=axes,
        )
        for rank, atom in enumerate(atoms)
    ]
