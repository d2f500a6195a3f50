"""Each phase alone at the melting point: its volume, and the latent heat between them."""

from typing import NamedTuple

import numpy as np

from libsigio.units import GPA_EV_PER_A3, Floats
from sigmelt.md.barostat import Barostat
from sigmelt.md.cells import supercell
from sigmelt.md.dynamics import Conditions, State
from sigmelt.md.phases import LIQUID_BELOW, SOLID_ABOVE, equilibrate, has_transformed, liquid_cube
from sigmelt.md.simulation import Block, Simulation, columns
from sigmelt.numerics.series import mean_difference

from .pilot import Pilot

# Blocks of each phase, after equilibration.
_NPT_BLOCKS = 40


class Melting(NamedTuple):
    """The two phases' volumes and the latent heat, per atom."""

    solid_A3: float
    liquid_A3: float
    latent_eV: float
    latent_error_eV: float

    def slope_K_per_GPa(self, tm_K: float) -> float:
        """Return the melting curve's slope by the Clausius-Clapeyron relation, dT/dP = T ΔV / L."""
        return tm_K * (self.liquid_A3 - self.solid_A3) * GPA_EV_PER_A3 / self.latent_eV


def melting_at(
    simulation: Simulation, pilot: Pilot, tm_K: float, pressure_GPa: float, n_atoms: int
) -> Melting | None:
    """Return the volumes and latent heat from an NPT run of each phase, or None if either does not last."""
    cell = supercell(pilot.crystal, int(np.clip(n_atoms / 4, 250, 2000)))
    simulation.announce("measuring the volumes and the latent heat", 3 * _NPT_BLOCKS, len(cell))
    runs = []
    melt = liquid_cube(simulation, "pure melt", len(cell), tm_K)
    starts = ("lengths", Barostat.ANISOTROPIC, State.at_rest(cell)), ("volume", Barostat.ISOTROPIC, melt)
    for name, barostat, start in starts:
        stage = simulation.stage(f"pure {name} at {tm_K:.6f} K", start)
        equilibrate(stage, conditions := Conditions(tm_K, barostat, pressure_GPa))
        runs.append([stage.advance(conditions) for _ in range(_NPT_BLOCKS)])
    solid, liquid = map(columns, runs)
    is_solid = solid.solid_fraction.mean() >= SOLID_ABOVE and not has_transformed(runs[0])
    if not is_solid or liquid.solid_fraction.mean() > LIQUID_BELOW:
        return None
    solid_A3, liquid_A3 = (float(_at(run.volume_A3, run, tm_K).mean()) for run in (solid, liquid))
    latent = mean_difference(*(enthalpies_eV(run, tm_K, pressure_GPa) for run in (solid, liquid)))
    return Melting(solid_A3, liquid_A3, *latent)


def enthalpies_eV(run: Block, temperature_K: float, pressure_GPa: float) -> Floats:
    """Return each block's U + PV per atom, regressed to the thermostat's temperature."""
    return _at(run.potential_eV + pressure_GPa * GPA_EV_PER_A3 * run.volume_A3, run, temperature_K)


def _at(values: Floats, run: Block, temperature_K: float) -> Floats:
    """Return the values regressed to the thermostat's temperature. Most of their noise follows a block's."""
    offsets_K = run.temperature_K - temperature_K
    corrected: Floats = values - np.polyfit(offsets_K, values, 1)[0] * offsets_K
    return corrected
