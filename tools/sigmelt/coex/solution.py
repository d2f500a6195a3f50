"""Whether two elements of an ordered crystal would rather share their sites, as in a solid solution.

Dynamics is too short for a solid to diffuse, so an ordered cell of a solution would keep its order, and melt
at a temperature that no real sample has.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from ase.data import chemical_symbols
from scipy.stats import entropy

from libsigio.errors import InputError
from libsigio.units import BOLTZMANN_EV_PER_K, Floats
from sigmelt.md.barostat import Barostat
from sigmelt.md.cells import Cell, supercell
from sigmelt.md.dynamics import Conditions
from sigmelt.md.material import NoResult, atoms_with
from sigmelt.md.phases import SOLID_ABOVE, equilibrate
from sigmelt.md.simulation import Simulation
from sigmelt.md.superheating import SMALL_CRYSTAL_ATOMS
from sigmelt.numerics.series import mean_difference
from sigmelt.potentials.labelling import failures_as_errors

from .latent_heat import enthalpies_eV
from .pilot import Pilot

_BLOCKS = 16
# Over T ΔS. No relaxation takes away a static energy of mixing that is this large, as a salt's ions have.
_HOPELESS = 10


def check_order_is_stable(simulation: Simulation, pilot: Pilot, pressure_GPa: float) -> None:
    """Raise NoResult if shuffling any two elements costs less enthalpy than their entropy of mixing gives."""
    cell = supercell(pilot.crystal, SMALL_CRYSTAL_ATOMS)
    conditions = Conditions(pilot.guess_K, Barostat.ANISOTROPIC, pressure_GPa)
    for pair in combinations(np.unique(cell.numbers).tolist(), 2):
        mixed, entropy_k = shuffled(cell, pair)
        gain_eV = BOLTZMANN_EV_PER_K * pilot.guess_K * entropy_k
        names = " and ".join(chemical_symbols[number] for number in pair)
        try:
            if _static_eV(simulation, mixed) - _static_eV(simulation, cell) > _HOPELESS * gain_eV:
                continue
            mixed_eV = _solid_enthalpies_eV(simulation, f"{names} shuffled", mixed, conditions)
            # One name for every pair, so that this stage is computed once.
            ordered_eV = _solid_enthalpies_eV(simulation, "in order", cell, conditions)
        except NoResult, InputError:  # a compound's potential need not survive its sites being shuffled
            continue
        cost_eV, error_eV = mean_difference(ordered_eV, mixed_eV)
        if cost_eV + 2 * error_eV < gain_eV:
            near = f"near {pilot.guess_K:.0f} K"
            cause = f"{near} its {names} would not stay in order, and a solid solution melts over a range"
            cost = f"to shuffle them costs {1000 * cost_eV:z.0f} ± {1000 * error_eV:.0f} meV/atom"
            raise NoResult("disordered", f"{cause}: {cost}, and their entropy gives {1000 * gain_eV:.0f}")


def shuffled(cell: Cell, pair: tuple[int, int]) -> tuple[Cell, float]:
    """Return the cell with the two elements at random on their sites, and their entropy in k per atom."""
    is_shared = np.isin(cell.numbers, pair)
    numbers = cell.numbers.copy()
    numbers[is_shared] = np.random.default_rng(0).permutation(numbers[is_shared])
    counts = [np.sum(numbers == number) for number in pair]
    return replace(cell, numbers=numbers), float(is_shared.mean() * entropy(counts))


def _static_eV(simulation: Simulation, cell: Cell) -> float:
    calculator = simulation.material.calculator
    with failures_as_errors(calculator, "--potential", NoResult):
        return float(atoms_with(cell, calculator).get_potential_energy() / len(cell))


def _solid_enthalpies_eV(simulation: Simulation, name: str, cell: Cell, conditions: Conditions) -> Floats:
    """Return each block's enthalpy per atom, or raise NoResult."""
    stage = simulation.stage(name, cell)
    equilibrate(stage, conditions)
    run = stage.run(conditions, _BLOCKS)
    if run.solid_fraction.mean() < SOLID_ABOVE:
        raise NoResult("unstable", "the cell melts")
    return enthalpies_eV(run, conditions.temperature_K or 0, conditions.pressure_GPa)
