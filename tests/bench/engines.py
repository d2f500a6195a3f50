"""The engines against nequip and LAMMPS. Each timing runs in a process of its own, one after another."""

import json
import re
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import units
from ase.md.verlet import VelocityVerlet

from commands import shell
from potential_fixtures import hcp_iron, write_package
from sigmelt.mlip.fit.settings import PAPER_SHAPE
from sigmelt.potentials.eam_table import read_eam_table
from sigmelt.potentials.loading import load_potential

from .common import SHARED, best_seconds, table
from .engine_models import FOLDER, IRON_EAM, compiled_package, trained_package

REPEATS = {4: (1, 1, 1), 48: (3, 2, 2), 512: (8, 4, 4), 9216: (12, 6, 32), 100_352: (49, 16, 32)}
STEEL_EAM = SHARED / "potentials" / "Fe-C-Bec07.eam"
LAMMPS_SKINS_A = (0.5, 1.0)


def structure(n_atoms, second=None, seed=0):
    """With a `second` element on every tenth site. Carbon's table is for ordinary density."""
    atoms = hcp_iron(REPEATS[n_atoms], seed)
    if second:
        atoms.symbols[::10] = second
    if second == "C":
        atoms.set_cell(atoms.cell * 1.16, scale_atoms=True)
    sigma = np.sqrt(units.kB * (1000 if second == "C" else 6000) / atoms.get_masses())[:, None]
    atoms.set_velocities(np.random.default_rng(seed).normal(0, sigma, (n_atoms, 3)))
    return atoms


def time_network(package, engine, n_atoms, second, repeats):
    """Every call has new positions, too far from the last for any engine to reuse its neighbour list."""
    if engine == "compiled":
        from nequip.integrations.ase import NequIPCalculator

        calculator = NequIPCalculator.from_compiled_model(package, chemical_species_to_atom_type_map=True)
    else:
        calculator = load_potential(package, engine)
    frames = [structure(n_atoms, second, seed) for seed in range(repeats + 1)]
    for atoms in frames[::2]:
        atoms.translate(1.0)
    calculator.get_forces(frames.pop())
    return best_seconds(lambda: calculator.get_forces(frames.pop()), repeats)


def time_dynamics(potential, n_atoms, second, steps):
    """The whole step, with ASE's integrator."""
    atoms = structure(n_atoms, second)
    atoms.calc = load_potential(potential)
    dynamics = VelocityVerlet(atoms, 2 * units.fs)
    dynamics.run(steps // 2)
    return best_seconds(lambda: dynamics.run(steps), 2) / steps


def measured(function, *arguments, threads=1):
    """Return the seconds that `function` reports, and its process's peak memory in GB."""
    command = f"OMP_NUM_THREADS={threads} python -m bench.engines {function.__name__}"
    return json.loads(shell(command, stdin=json.dumps(arguments, default=str)).stdout.splitlines()[-1])


def lammps(potential, n_atoms, second, steps, skin_A, ranks=1):
    """Return the seconds per step, and the forces on the starting structure."""
    atoms, elements = structure(n_atoms, second), ["Fe", second] if second else ["Fe"]
    ase.io.write(
        FOLDER / "start.data", atoms, "lammps-data", specorder=elements, velocities=True, masses=True
    )
    (FOLDER / "run.in").write_text(f"""
        units metal
        read_data start.data
        pair_style {"eam/fs" if potential.suffix == ".fs" else read_eam_table(potential).style}/opt
        pair_coeff * * {potential} {" ".join(elements)}
        neighbor {skin_A} bin
        neigh_modify every 1 delay 0 check yes
        fix 1 all nve
        timestep 0.002
        run 0
        write_dump all custom forces.txt fx fy fz modify sort id format float %.12g
        run {steps // 2}
        run {steps}
        run {steps}
    """)
    log = shell(f"OMP_NUM_THREADS=1 mpirun -np {ranks} lmp -log none -in run.in", FOLDER).stdout
    seconds = min(map(float, re.findall(r"Loop time of (\S+)", log)[-2:]))
    return seconds / steps, np.loadtxt(FOLDER / "forces.txt", skiprows=9)


def force_difference(package, second):
    from sigmelt.potentials.nequip.stock import StockCalculator, in_double_precision, read_model

    stock, fused = StockCalculator(in_double_precision(read_model(package))), load_potential(str(package))
    frames = [structure(48, second, seed) for seed in range(4)]
    return max(abs(fused.get_forces(atoms) - stock.get_forces(atoms)).max() for atoms in frames)


def per_atom(seconds, n_atoms):
    return f"{float(f'{1e6 * seconds / n_atoms:.3g}'):g}"


def against_nequip():
    iron, alloy, parity = trained_package(), FOLDER / "alloy.nequip.zip", FOLDER / "parity.nequip.zip"
    shape = PAPER_SHAPE | {"r_max": 5.0, "avg_num_neighbors": 69.0}
    write_package(alloy, ["Fe", "Ni"], **shape)
    write_package(parity, ["Fe"], **shape | {"parity": True})
    rows = []
    for name, package, n_atoms, second in [
        ("iron, trained", iron, 512, None),
        ("iron, trained", iron, 4, None),
        ("two species, random weights", alloy, 512, "Ni"),
        ("parity on, random weights", parity, 512, None),
    ]:
        difference, repeats = force_difference(package, second), 2 if n_atoms > 4 else 20
        fused, _ = measured(time_network, package, "fused", n_atoms, second, 10 * repeats)
        stock = [measured(time_network, package, "stock", n_atoms, second, repeats)[0]]
        if package == iron:
            stock += measured(time_network, compiled_package(), "compiled", n_atoms, second, repeats)[:1]
        cells = [f"{per_atom(seconds, n_atoms)} ({seconds / fused:.0f}x)" for seconds in stock]
        rows.append([name, n_atoms, per_atom(fused, n_atoms), *[*cells, ""][:2], f"{difference:.0e}"])
    times = ["Fused, µs per atom", "Stock eager", "AOTInductor"]
    table(["NequIP, one thread", "Atoms", *times, "Largest force difference from float64, eV/Å"], rows)


def large_cells():
    rows = []
    for n_atoms, repeats in (9216, 6), (100_352, 1):
        arguments = trained_package(), "fused", n_atoms, None, repeats
        (one, _), (two, gigabytes) = (measured(time_network, *arguments, threads=n) for n in (1, 2))
        rows.append(
            [n_atoms, per_atom(one, n_atoms), per_atom(two, n_atoms), f"{one / two:.2f}x", f"{gigabytes:.2f}"]
        )
    table(["Fused NequIP, atoms", "One thread, µs per atom", "Two threads", "Gain", "Peak memory, GB"], rows)


def against_lammps():
    rows = []
    for potential, n_atoms, second, steps, cores in [
        (IRON_EAM, 9216, None, 60, 1),
        (IRON_EAM, 9216, None, 100, 2),
        (IRON_EAM, 4, None, 2000, 1),
        (STEEL_EAM, 9216, "C", 100, 1),
        (IRON_EAM, 100_352, None, 10, 2),
    ]:
        ours, _ = measured(time_dynamics, potential, n_atoms, second, steps, threads=cores)
        runs = [lammps(potential, n_atoms, second, steps, skin_A, cores) for skin_A in LAMMPS_SKINS_A]
        theirs, forces = min(seconds for seconds, _ in runs), runs[0][1]
        difference = abs(load_potential(str(potential)).get_forces(structure(n_atoms, second)) - forces).max()
        times = [per_atom(ours, n_atoms), per_atom(theirs, n_atoms), f"{theirs / ours:.2f}x"]
        rows.append([f"`{potential.name}`", n_atoms, cores, *times, f"{difference:.0e}"])
    times = ["sigmelt and ASE, µs per atom-step", "LAMMPS `/opt`", "Gain"]
    table(["EAM dynamics", "Atoms", "Cores", *times, "Largest force difference, eV/Å"], rows)


def start_up():
    ase.io.write(FOLDER / "one.extxyz", structure(4))
    rows = []
    for name, options in [
        ("EAM", IRON_EAM),
        ("NequIP, fused", trained_package()),
        ("NequIP, stock", f"{trained_package()} --engine stock"),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            command = f"SIGMELT_CACHE={cache} mlip-eval one.extxyz --potential {options}"
            seconds = [best_seconds(lambda command=command: shell(command, FOLDER), n) for n in (1, 2)]
        rows.append([name, *(f"{value:.1f}" for value in seconds)])
    table(["`mlip-eval` on one frame", "Empty cache, s", "Afterwards, s"], rows)


def peak_gigabytes():
    """getrusage would count the parent's memory, which a child holds between fork and exec."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


if __name__ == "__main__":
    parts = {part.__name__: part for part in (against_nequip, large_cells, against_lammps, start_up)}
    if sys.argv[1:] and sys.argv[1] not in parts:
        print(json.dumps([globals()[sys.argv[1]](*json.load(sys.stdin)), peak_gigabytes()]))
    elif not IRON_EAM.exists():
        print("The engines' benchmark needs ../shared/data.")
    else:
        for name in sys.argv[1:] or parts:
            parts[name]()
