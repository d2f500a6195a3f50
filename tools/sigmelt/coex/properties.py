"""Each phase alone at the melting point: its volume, and the latent heat between them."""

from typing import NamedTuple

import numpy as np

from libsigio.units import GPA_EV_PER_A3, Floats
from sigmelt.md.cells import supercell
from sigmelt.md.dynamics import Conditions, Piston
from sigmelt.md.phases import MOLTEN, WHOLE, has_changed, liquid_cube, settle
from sigmelt.md.simulation import Block, Lab, columns
from sigmelt.numerics.series import standard_error

from .scouting import Survey

_MEASURED = 40


class Jump(NamedTuple):
    """Per atom."""

    solid_A3: float
    liquid_A3: float
    latent_eV: float
    latent_error_eV: float

    def slope_K_per_GPa(self, tm_K: float) -> float:
        """By the Clausius-Clapeyron relation."""
        return tm_K * (self.liquid_A3 - self.solid_A3) * GPA_EV_PER_A3 / self.latent_eV


def jump_at(lab: Lab, survey: Survey, tm_K: float, pressure_GPa: float, n_atoms: int) -> Jump | None:
    """Return None if either phase does not last on its own."""
    lab.announce("measuring the volumes and the latent heat")
    cell = supercell(survey.crystal, int(np.clip(n_atoms / 4, 250, 2000)))
    runs = []
    starts = {Piston.LENGTHS: cell, Piston.VOLUME: liquid_cube(lab, "pure melt", len(cell), tm_K)}
    for piston, start in starts.items():
        leg = lab.leg(f"pure {piston.name.lower()} at {tm_K:.6f} K", start)  # type: ignore[arg-type]
        settle(leg, conditions := Conditions(tm_K, piston, pressure_GPa))
        runs.append([leg.advance(conditions) for _ in range(_MEASURED)])
    solid, liquid = map(columns, runs)
    if solid.solid.mean() < WHOLE or has_changed(runs[0]) or liquid.solid.mean() > MOLTEN:
        return None
    heats_eV = [
        _at(run.potential_eV + pressure_GPa * GPA_EV_PER_A3 * run.volume_A3, run, tm_K)
        for run in (solid, liquid)
    ]
    solid_A3, liquid_A3 = (float(_at(run.volume_A3, run, tm_K).mean()) for run in (solid, liquid))
    error_eV = float(np.linalg.norm([standard_error(heat_eV) for heat_eV in heats_eV]))
    return Jump(solid_A3, liquid_A3, float(heats_eV[1].mean() - heats_eV[0].mean()), error_eV)


def _at(values: Floats, run: Block, temperature_K: float) -> Floats:
    """Most of the noise follows the block's own temperature, whose true mean is known."""
    offsets_K = run.temperature_K - temperature_K
    corrected: Floats = values - np.polyfit(offsets_K, values, 1)[0] * offsets_K
    return corrected
