"""Placing a donor's self-energy on a new structure: which site gets which, and in what orientation."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from libsigio.formats.sigma import Block, Setup, Sigma, full_matrix_components
from libsigio.structure import Structure, frame_axes
from libsigio.units import Floats

from ..fingerprint import assign_sites
from ..geometry.alignment import Site, align
from ..geometry.matching import SiteMap, match_loosely, match_structures
from ..geometry.neighbours import surroundings
from .projection import TransferError, frame_rotation


def map_sites(donor: Sigma, donor_print: Floats, target: Setup, target_print: Floats) -> SiteMap:
    """Return the donor atom and the rotation for each target atom.

    Sites are paired by fingerprint and turned one by one, or else the structure maps as a whole.
    """
    ours = target.structure
    theirs = donor.structure
    if ours is None or theirs is None:
        raise ValueError("both sides need a structure")
    if donor.complete and (donor.spin_polarised or not _can_turn(donor)):
        # Fingerprints know nothing of magnetic order, nor of the orientation of a basis of Wannier functions.
        turnable = _can_turn(donor)
        sites = match_loosely(theirs, ours) or (match_structures(theirs, ours) if turnable else None)
        if sites is None or (not donor.blocks and (sites.atoms != np.arange(len(sites.atoms))).any()):
            kind = "is spin-polarised" if turnable else "is not in real harmonics of known axes"
            raise TransferError(
                f"a donor that {kind} must be a rattled copy, with the same choice of cell vectors"
            )
        return sites
    atoms = assign_sites(ours, target_print, theirs, donor_print)
    default = frame_rotation(donor, target)
    around = surroundings(ours)
    donor_around = surroundings(theirs)
    scale = (ours.volume_A3_per_atom / theirs.volume_A3_per_atom) ** (1 / 3)
    correlated = {block.atoms[0] for block in donor.blocks}
    rotations = [
        align(Site.of(around, atom), Site.of(donor_around, partner, scale), default)
        if partner in correlated
        else default
        for atom, partner in enumerate(atoms.tolist())
    ]
    return SiteMap(atoms, np.array(rotations))


def _can_turn(donor: Sigma) -> bool:
    return bool(donor.blocks) and all(block.harmonics for block in donor.blocks)


def target_blocks(donor: Sigma, target: Setup, sites: SiteMap) -> list[Block]:
    """Return full matrices for the target's sites, in its order, with the orbitals that the donor has."""
    if not (donor.structure and target.structure):
        raise ValueError("both sides need a structure")
    on_atom = defaultdict(list)
    blocks = []
    for block in donor.blocks:
        on_atom[block.atoms[0]].append(block)
    back = {partner: atom for atom, partner in enumerate(sites.atoms.tolist())}
    for atom, partner in enumerate(sites.atoms.tolist()):
        for block in on_atom[partner]:
            axes = _axes(block, donor.structure, donor.orbital_frame, target, sites.rotations[atom])
            blocks.append(
                replace(block, atoms=[atom, *(back[other] for other in block.atoms[1:])], axes=axes)
            )
    maps = full_matrix_components([len(block.orbitals) for block in blocks])
    return [replace(block, components=numbers) for block, numbers in zip(blocks, maps, strict=True)]


def _axes(
    block: Block, structure: Structure, frame: str, target: Setup, rotation: Floats
) -> list[list[float]] | None:
    if not (block.harmonics and block.axes and target.structure):
        return None
    whole_shell = len(block.harmonics) == len(block.harmonics[0])
    if whole_shell and np.allclose(block.axes, frame_axes(structure, frame), atol=1e-5):
        axes = frame_axes(target.structure, target.orbital_frame)
    else:
        # Local axes, and those that pick out part of a shell, belong to the site and turn with it.
        axes = np.array(block.axes) @ rotation.T
    return [list(row) for row in axes.tolist()]
