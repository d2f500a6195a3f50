"""A step through lammps:FILE against one of LAMMPS alone: hot crystals of 4000 atoms at constant enthalpy.

Both run in this process, by turns and from the same state, with the same time step and skin.
"""

import time
from contextlib import chdir

import numpy as np
from ase import units
from ase.build import bulk

from bench.common import run_parts, table, workdir
from sigmelt.md.barostat import Barostat
from sigmelt.md.cells import Cell
from sigmelt.md.dynamics import Conditions, State, Timing, advance
from sigmelt.md.material import atoms_with
from sigmelt.potentials.external.lammps import new_instance
from sigmelt.potentials.loading import load_potential

FOLDER = workdir("lammps_steps")
# Lewis and Catlow's, with formal charges.
MAGNESIA = """pair_style buck/coul/long 8
pair_coeff 1 1 0 1 0
pair_coeff 1 2 821.6 0.3242 0
pair_coeff 2 2 22764 0.149 27.88
set type 1 charge 2
set type 2 charge -2
kspace_style pppm 1e-4"""
# The commands, the crystal, the temperature in K, and how many blocks are timed.
CASES = {
    "sw": ("pair_style sw\npair_coeff * * Si.sw Si", bulk("Si", a=5.45, cubic=True).repeat(8), 1600, 20),
    "eam": ("pair_style eam\npair_coeff 1 1 Cu_u3.eam", bulk("Cu", a=3.68, cubic=True).repeat(10), 1200, 20),
    "meam": (
        "pair_style meam\npair_coeff * * library.meam Cu NULL Cu",
        bulk("Cu", a=3.68, cubic=True).repeat(10),
        1200,
        4,
    ),
    "pppm": (MAGNESIA, bulk("MgO", "rocksalt", 4.3, cubic=True).repeat(8), 2500, 4),
}
# A block of coex-run, after which the lists are made anew.
STEPS = 60
STEP_FS = 2.0


def alone(field, state):
    """Return LAMMPS, set up to run from that state."""
    cell = state.cell
    symbols = list(cell.atoms().symbols)
    lammps = new_instance()
    charged = any(command.words[0] == "set" for command in field.commands)
    box = " ".join(f"0 {length}" for length in cell.extents_A)
    lammps.commands_list(["units metal", f"atom_style {'charge' if charged else 'atomic'}"])
    lammps.commands_list([f"region box block {box}", f"create_box {len(field.elements)} box"])
    velocities = state.momenta / cell.masses[:, None] * 1000 * units.fs
    types = [field.elements.index(symbol) + 1 for symbol in symbols]
    lammps.create_atoms(len(cell), None, types, cell.wrapped_A.ravel().tolist(), velocities.ravel().tolist())
    with chdir(field.folder):
        lammps.commands_list([" ".join(command.words) for command in field.commands])
    lammps.commands_list(
        [f"mass {n} {cell.masses[symbols.index(e)]}" for n, e in enumerate(field.elements, 1)]
    )
    lammps.commands_list(["neighbor 1 bin", "neigh_modify every 1 delay 0 check yes"])
    lammps.commands_list([f"timestep {STEP_FS / 1000}", "fix 1 all nph aniso 0 0 2", "run 0 post no"])
    return lammps


def compare(name):
    text, crystal, temperature_K, n_blocks = CASES[name]
    (FOLDER / name).write_text(text)
    calculator = load_potential(f"lammps:{FOLDER / name}:{','.join(dict.fromkeys(crystal.symbols))}")
    rng = np.random.default_rng(0)
    timing = Timing(STEPS, STEP_FS, 100, 1e5)

    def block(state, conditions, timing=timing):
        return advance(atoms_with(state.cell, calculator), state, conditions, timing, rng)[0]

    start = State.at_rest(Cell(crystal.cell.array, crystal.positions, crystal.numbers))
    state = block(start, Conditions(temperature_K, Barostat.ANISOTROPIC), timing._replace(steps=20))
    lammps = alone(calculator.field, state)
    clocks = []
    for _ in range(n_blocks):
        started = time.process_time()
        state = block(state, Conditions(None, Barostat.ANISOTROPIC))
        between = time.process_time()
        lammps.command(f"run {STEPS} pre no post no")
        clocks.append([between - started, time.process_time() - between])
    ours, theirs = 1e6 * np.mean(clocks, axis=0) / STEPS / len(crystal)
    row = [name, len(crystal), f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"]
    table(["style", "atoms", "sigmelt, µs per atom-step", "LAMMPS alone", "ratio"], [row])


if __name__ == "__main__":
    run_parts({name: lambda name=name: compare(name) for name in CASES})
