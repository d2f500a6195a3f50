"""What a small cell can tell before the large one is built: roughly where it melts, and the time step."""

from typing import NamedTuple

import numpy as np

from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.md.cells import Cell, supercell
from sigmelt.md.dynamics import Conditions, Piston, State
from sigmelt.md.material import NoResult
from sigmelt.md.phases import WHOLE, has_changed, liquid_cube, settle, structure_changed
from sigmelt.md.simulation import LONGEST_STEP, Lab
from sigmelt.md.superheating import SMALL_CRYSTAL_ATOMS, melting_guess_K

# In kT per atom and block. The release takes the gain out again, up to the second limit.
_SMALL_DRIFT, _MOST_DRIFT = 2e-4, 1e-2
_SHORTEST_STEP = LONGEST_STEP / 5


class Survey(NamedTuple):
    guess_K: float
    # The crystal at that temperature, and the liquid's volume over its own.
    crystal: Cell
    expansion: float
    liquid: State
    step_fs: float


def survey(lab: Lab, pressure_GPa: float) -> Survey:
    lab.announce("looking for the temperature at which a small crystal gives way")
    cell = supercell(lab.material.crystal, SMALL_CRYSTAL_ATOMS)
    guess_K, solid_A3 = _standing(lab, cell, pressure_GPa, melting_guess_K(lab, pressure_GPa))
    leg = lab.leg("small liquid", liquid_cube(lab, "small melt", len(cell), guess_K))
    # A little warmer, lest a liquid below its melting point freeze.
    settle(leg, conditions := Conditions(1.05 * guess_K, Piston.VOLUME, pressure_GPa))
    liquid = leg.run(conditions, 6)
    longest_fs = LONGEST_STEP / liquid.frequency_per_fs.mean()
    step_fs = _step_fs(lab, leg.state, pressure_GPa, lab.step_fs or longest_fs)
    crystal = lab.material.crystal.stretched((solid_A3 / cell.volume_A3_per_atom) ** (1 / 3))
    return Survey(guess_K, crystal, liquid.volume_A3.mean() / solid_A3, leg.state, step_fs)


def _standing(lab: Lab, cell: Cell, pressure_GPa: float, guess_K: float) -> tuple[float, float]:
    """Return a temperature near the guess at which the crystal lasts, and its volume per atom."""
    changed = False
    for factor in (1, 1.1, 0.9):
        leg = lab.leg(f"small solid {factor}", cell)
        solid = leg.run(Conditions(factor * guess_K, Piston.LENGTHS, pressure_GPa), 16)
        changed |= has_changed(leg.blocks)
        if solid.solid[-1] > WHOLE and not has_changed(leg.blocks):
            return factor * guess_K, float(solid.volume_A3[6:].mean())
    if changed:
        raise structure_changed(guess_K)
    raise NoResult("no_coexistence", f"the crystal does not last near {guess_K:.0f} K")


def _step_fs(lab: Lab, liquid: State, pressure_GPa: float, longest_fs: float) -> float:
    """Shorten the step while the liquid's enthalpy drifts, and shortening helps."""
    best_fs = longest_fs
    least = np.inf
    for number in range(5):
        step_fs = longest_fs * 0.7**number
        leg = lab.leg(f"drift {number}", liquid)
        try:
            run = leg.run(Conditions(None, Piston.VOLUME, pressure_GPa, step_fs=step_fs), 16)
        except NoResult:  # it blew up
            continue
        slope_eV = np.polyfit(range(16), run.conserved_eV, 1)[0]
        drift = abs(slope_eV) / (BOLTZMANN_EV_PER_K * run.temperature_K.mean())
        # A table that jumps at its cutoff drifts at any step.
        if drift > 0.8 * least or (number and step_fs * run.frequency_per_fs.mean() < _SHORTEST_STEP):
            break
        best_fs = step_fs
        least = drift
        if drift < _SMALL_DRIFT:
            break
    if least > _MOST_DRIFT:
        raise NoResult("unstable", "no time step conserves energy: the forces may not be its gradient")
    return best_fs
