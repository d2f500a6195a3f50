"""Melting points against published values, their errors against their scatter, and the audit against both.

Every run is kept, so the parts can be run one by one, or again after a stop.
"""

import re
import time

import ase.io
import numpy as np
from scipy.stats import chi2

from bench.common import SHARED, run_parts, table, workdir
from commands import read_records, shell
from sigmelt.md.barostat import Barostat
from sigmelt.md.cells import named_lattice, supercell
from sigmelt.md.dynamics import Conditions
from sigmelt.md.material import material_at
from sigmelt.md.simulation import Simulation
from sigmelt.potentials.loading import load_potential

FOLDER, POTENTIALS = workdir("melting"), SHARED / "potentials"
CORE, HCP = POTENTIALS / "Fe_Earth_core.eam.fs", "--element Fe --lattice hcp"
# As the part `core` measured it.
CORE_MELTS_K = 5892.3
ALUMINIUM = f"--potential {POTENTIALS}/Al1.eam.fs --element Al --lattice fcc --pressure 0"


def timed(name, command, threads=1, ok=(0,)):
    """Run the command unless that is done. Return the minutes of all its sittings: CPU, and on the clock."""
    sittings, done = FOLDER / f"{name}.minutes", FOLDER / f"{name}.done"
    if not done.exists():
        timer = f"TIMEFORMAT='%U %S %R'; {{ time {command} 2>> {name}.log; }} 2>> {sittings.name}"
        shell(f"export OMP_NUM_THREADS={threads}; {timer}", FOLDER, ok)
        done.touch()
    user, system, clock = np.loadtxt(sittings, ndmin=2).sum(axis=0) / 60
    return user + system, clock


def record(name):
    return read_records((FOLDER / f"{name}.jsonl").read_text())[0]


def melt(name, options, threads=1, ok=(0,)):
    minutes = timed(name, f"coex-run {options} --workdir {name} -o {name}.jsonl", threads, ok)
    return record(name), minutes


def kelvin(fields, key="tm"):
    return f"{fields[f'{key}_K']:.1f} ± {fields[f'{key}_error_K']:.1f}"


def compare(name, options, expected_K, threads=1):
    point, (cpu, clock) = melt(name, options, threads)
    off = f"{point['tm_K'] - expected_K:+.1f} K, {point['tm_K'] / expected_K - 1:+.2%}"
    run = [point[key] for key in ("n_atoms", "timestep_fs", "duration_ps", "latent_heat_eV_per_atom")]
    return [name, expected_K, kelvin(point), off, *run, f"{cpu:.1f}", f"{clock:.1f}" if threads > 1 else ""]


HEADER = ["", "expected", "found", "off", "atoms", "fs", "ps", "L, eV", "CPU min", "min on two cores"]


def core():
    table(HEADER, [compare("core", f"--potential {CORE} {HCP} --pressure 323", 5920, threads=2)])


def published():
    iron = f"--potential {POTENTIALS}/Fe-C-Bec07.eam --element Fe --lattice bcc --pressure 0"
    table(HEADER, [compare("aluminium", ALUMINIUM, 927), compare("iron", iron, 1793)])


def seeds(count=12):
    points = [melt(f"seed-{n}", f"{ALUMINIUM} --atoms 1000 --error 5 --seed {n}")[0] for n in range(count)]
    tm_K, errors_K = (
        np.array([point[key] for point in points]) for key in ("tm_K", "tm_statistical_error_K")
    )
    squares = (((tm_K - np.average(tm_K, weights=errors_K**-2)) / errors_K) ** 2).sum()
    figures = [
        tm_K.mean(),
        tm_K.std(ddof=1),
        np.sqrt((errors_K**2).mean()),
        squares,
        chi2.sf(squares, count - 1),
    ]
    header = ["seeds", "mean, K", "scatter", "stated error", "χ²", "chance of more"]
    table(header, [[count, *(f"{figure:.2f}" for figure in figures)]])


def made(name, arguments, threads=1):
    if not (FOLDER / name / "Makefile").exists():
        shell(f"sigmelt example melting {name}", FOLDER)
    return timed(name, f"make -C {name} TEACHER={CORE} CRYSTAL='{HCP}' {arguments}", threads)


def chain():
    minutes, _ = made("chain", "chain PRESET=paper EPOCHS=20")
    student, found = record("chain/chain/student"), record("chain/chain/audit")
    row = [kelvin(student), kelvin(found, "delta_tm"), kelvin(found), f"{minutes:.0f}"]
    table(["distilled EAM", "ΔTm to the NequIP", "NequIP, audited", "CPU min"], [row])


def direct():
    """The fast preset, melted in 9216 atoms. The audit reaches it from its teacher, as `core` melted that."""
    made("direct", "chain/iron.nequip.zip", threads=2)
    network = "direct/chain/iron.nequip.zip"
    point, minutes = melt("network", f"--potential {network} {HCP} --pressure 323 --error 20", threads=2)
    temperature = f"--temperature {CORE_MELTS_K}"
    for phase in "solid", "liquid":
        state = f"{HCP} --phase {phase} {temperature} --pressure 323"
        timed(phase, f"mlip-sample --potential {CORE} {state} --seed 1 -o {phase}.extxyz")
    potentials = f"--sampled {CORE} --target {network}"
    timed("audit", f"fep-audit solid.extxyz liquid.extxyz {potentials} {temperature} -o audit.jsonl")
    row = [kelvin(point), point["n_atoms"], point["duration_ps"], *(f"{value:.0f}" for value in minutes)]
    header = ["NequIP, direct", "atoms", "ps", "CPU min", "on the clock", "ΔTm from the teacher"]
    table(header, [[*row, kelvin(record("audit"), "delta_tm")]])


def step(blocks=4):
    """The released cell's cost per step on one core, with its bond order, beside LAMMPS's `fix nph`."""
    calculator, rows = load_potential(str(CORE)), []
    calculator.neighbours.threads = 1
    simulation = Simulation(material_at(calculator, named_lattice("hcp", "Fe"), 323), 0)
    for n_atoms, count in ((144, 30 * blocks), (1000, 8 * blocks), (9216, blocks)):
        stage = simulation.stage(
            str(n_atoms), supercell(simulation.material.crystal, n_atoms, 3 if n_atoms > 500 else 1)
        )
        stage.run(Conditions(5900, Barostat.ANISOTROPIC, 323), 6)
        atoms, steps = stage.state.cell.atoms(), count * simulation.steps_of(2.2)
        atoms.set_momenta(stage.state.momenta)
        start = time.process_time()
        stage.run(Conditions(None, Barostat.ANISOTROPIC, 323, step_fs=2.2), count)
        ours = time.process_time() - start
        ase.io.write(FOLDER / "start.data", atoms, "lammps-data", velocities=True, masses=True)
        script = f"""units metal
            read_data start.data
            pair_style eam/fs/opt
            pair_coeff * * {CORE} Fe
            neighbor 1.0 bin
            fix 1 all nph aniso 3230000 3230000 1.0
            timestep 0.0022
            run {steps}
        """
        log = shell("OMP_NUM_THREADS=1 lmp -log none", FOLDER, stdin=script).stdout
        seconds, share = (float(re.search(text, log)[1]) for text in (r"Loop time of (\S+)", r"(\S+)% CPU"))
        costs = [1e6 * total / steps / len(atoms) for total in (ours, seconds * share / 100)]
        rows.append([len(atoms), *(f"{cost:.2f}" for cost in costs), f"{costs[1] / costs[0]:.1f}"])
    table(["atoms", "sigmelt, µs per atom-step", "LAMMPS `/opt`", "gain"], rows)


PARTS = {part.__name__: part for part in (step, core, published, seeds, chain, direct)}

if __name__ == "__main__":
    run_parts(PARTS)
