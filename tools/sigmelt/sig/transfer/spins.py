"""Giving a start the magnetic order of its run."""

import numpy as np
from msgspec.structs import replace

from libsigio.dmft.runs import Target
from libsigio.formats.sigma import LEAST_SPLITTING_EV, Sigma, splittings_eV
from libsigio.units import Floats

from ..geometry.matching import SiteMap
from .projection import Functions, TransferError, transfer

# Of a site's splitting. Averaging sites of like spin keeps more than this, and opposite ones keep less.
_LEAST_SHARE = 0.5


def transfer_with_spins(record: Sigma, target: Target, sites: SiteMap, notes: list[str]) -> Functions:
    """As `transfer`, but with the two spins exchanged on each site whose moment opposes the input's."""
    if not target.setup.spin_polarised:
        return transfer(record, target.setup, sites)
    stored_eV = splittings_eV(np.array(record.sigma_inf_eV), record.blocks)
    atoms = sorted({block.atoms[0] for block in target.setup.blocks})
    ours_eV = {atom: stored_eV.get(int(sites.atoms[atom]), 0.0) for atom in atoms}
    ours_eV = {atom: eV for atom, eV in ours_eV.items() if abs(eV) > LEAST_SPLITTING_EV}
    ordered = [atom for atom in ours_eV if atom in target.spins]
    opposed = [atom for atom in ordered if ours_eV[atom] * target.spins[atom] < 0]
    if target.spins_relative and 2 * len(opposed) > len(ordered):
        opposed = [atom for atom in ordered if atom not in opposed]
    if opposed:
        notes.append(f"the spins of {_named(opposed)} are exchanged, to follow the input's magnetic order")
    if without := [atom for atom in target.spins if atom not in ours_eV]:
        notes.append(f"the start has no moment on {_named(without)}, so the run may miss the input's order")
    turned = {int(sites.atoms[atom]) for atom in opposed}
    blocks = [
        replace(block, spin="up" if block.spin == "down" else "down")
        if block.spin and block.atoms[0] in turned
        else block
        for block in record.blocks
    ]
    functions = transfer(replace(record, blocks=blocks), target.setup, sites)
    wanted_eV = {atom: -eV if atom in opposed else eV for atom, eV in ours_eV.items()}
    _check_order(functions.coefficients_eV[:, 0], wanted_eV, target)
    return functions


def _check_order(static_eV: Floats, wanted_eV: dict[int, float], target: Target) -> None:
    """Sites that share their columns are averaged, which cancels moments of another order."""
    found_eV = splittings_eV(static_eV, target.setup.blocks)
    for atom in wanted_eV.keys() & found_eV.keys():
        if found_eV[atom] / wanted_eV[atom] < _LEAST_SHARE:
            raise TransferError(
                f"the run makes {_named([atom])} equivalent to a site with another spin in the record, "
                "so its magnetic order is not the record's"
            )


def _named(atoms: list[int]) -> str:
    return f"atom{'s' * (len(atoms) > 1)} {', '.join(str(atom + 1) for atom in atoms)}"
