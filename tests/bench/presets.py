"""`mlip-train --preset fast` beside LAMMPS's POD, fitted to the same frames, and a published SNAP.

Name the data sets to run, as in `python -m bench.presets tantalum`. Fits are kept in build/bench/presets.
"""

import re
import time
from dataclasses import replace
from importlib import metadata

import ase.io
import numpy as np
from ase import units
from ase.data import atomic_masses

from commands import shell
from libsigio.labelled import LabelKeys, read_labelled
from sigmelt.md.cells import Cell
from sigmelt.md.dynamics import Conditions, State, Timing, advance
from sigmelt.mlip.fit.dataset import elements_of
from sigmelt.potentials.loading import load_potential
from training_fixtures import atoms_of, rmse, write_frames

from .common import SHARED, measured, run_parts, table, workdir

SEEDS = range(3)
# Radial functions for two bodies, then radial functions and angular degree for three and for four.
POD_SIZES = {"one element": (9, 8, 6, 8, 3), "four elements": (8, 6, 4, 3, 2)}
POD_KEYS = [
    "twobody_number_radial_basis_functions",
    *(
        f"{n}body_{key}"
        for n in ("three", "four")
        for key in ("number_radial_basis_functions", "angular_degree")
    ),
]
# Both programs are timed on copies of the hottest test frame, in about this many atoms.
COPIES = (3, 3, 2)
STEP_FS = 2


def fit_pod(training, folder):
    """Return the file of commands for a POD with the network's cutoff, and its descriptors per atom."""
    elements = " ".join(elements_of(training))
    sizes = POD_SIZES["four elements" if " " in elements else "one element"]
    lines = [f"species {elements}", "rin 1.0", "rcut 5.0", *map("{} {}".format, POD_KEYS, sizes, strict=True)]
    (folder / "param.pod").write_text("\n".join(lines) + "\n")
    (folder / "data.pod").write_text('path_to_training_data_set "xyz"\nbasename_for_output_files fitted\n')
    (folder / "xyz").mkdir(exist_ok=True)
    write_frames(folder / "xyz" / "all.xyz", [replace(f, info={}, stress_eV_per_A3=None) for f in training])
    fitted = folder / "fitted_coefficients.pod"
    if not fitted.exists():
        shell("OMP_NUM_THREADS=1 lmp", folder, stdin="units metal\nfitpod param.pod data.pod\n")
    (folder / "pod.in").write_text(f"pair_style pod\npair_coeff * * param.pod {fitted.name} {elements}\n")
    return folder / "pod.in", int(fitted.read_text().split()[1]) // len(elements.split())


def hot_cell(test):
    atoms = atoms_of(max(test, key=lambda frame: np.square(frame.forces_eV_per_A).mean())).repeat(COPIES)
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    sigma = np.sqrt(units.kB * 2000 * atomic_masses[atoms.numbers])[:, None]
    atoms.set_momenta(np.random.default_rng(0).normal(0, sigma, (len(atoms), 3)))
    return atoms


def lammps_us(force_field, atoms, elements, steps=20):
    """CPU time of LAMMPS's own dynamics, per atom-step."""
    data = force_field.with_name("start.data")
    ase.io.write(data, atoms, "lammps-data", specorder=elements, velocities=True, masses=True)
    commands = [f"read_data {data}", f"include {force_field}", "neighbor 0.5 bin", "fix 1 all nve"]
    script = "\n".join(["units metal", *commands, f"timestep {STEP_FS / 1000}", f"run {steps}\n"])
    log = shell("OMP_NUM_THREADS=1 lmp -log none", force_field.parent, stdin=script).stdout
    seconds, share = (float(re.search(text, log)[1]) for text in (r"Loop time of (\S+)", r"(\S+)% CPU"))
    return 1e6 * seconds * share / 100 / steps / len(atoms)


def our_us(calculator, atoms, steps=200):
    calculator.neighbours.threads = 1
    moving = atoms.copy()
    moving.calc = calculator
    state = State(Cell(atoms.cell.array, atoms.positions, atoms.numbers), atoms.get_momenta(), np.zeros(3))
    start = time.process_time()
    advance(moving, state, Conditions(), Timing(steps, STEP_FS, 1, 1), np.random.default_rng(0))
    return 1e6 * (time.process_time() - start) / steps / len(atoms)


def compare(name, training, test, published=None):
    folder = workdir(f"presets/{name}")
    elements = elements_of(training)
    pod, descriptors = fit_pod(training, folder)
    peers = {f"POD, {descriptors} descriptors": pod}
    if published:
        potentials = metadata.distribution("lammps").locate_file("lammps/share/lammps/potentials")
        files = f"{potentials}/{published}.snapcoeff {potentials}/{published}.snapparam"
        (folder / "snap.in").write_text(f"pair_style snap\npair_coeff * * {files} {name}\n")
        peers["quadratic SNAP, as published"] = folder / "snap.in"
    frames = write_frames(folder / "training.extxyz", training)
    packages = [folder / f"seed-{seed}.nequip.zip" for seed in SEEDS]
    for seed, package in zip(SEEDS, packages, strict=True):
        if not package.exists():
            measured(f"mlip-train {frames} --preset fast --seed {seed} -o {package}", folder)
    networks = [load_potential(str(package)) for package in packages]
    atoms = hot_cell(test)
    our_us(networks[0], atoms, 2)
    # In turns, so that a busy machine slows all alike.
    ours_us, *theirs_us = np.median(
        [
            [our_us(network, atoms), *(lammps_us(peer, atoms, elements) for peer in peers.values())]
            for network in networks
        ],
        axis=0,
    )
    rows = [
        [name, peer, *(f"{error:.3g}" for error in rmse(test, load_potential(f"lammps:{file}"))), cost]
        for (peer, file), us in zip(peers.items(), theirs_us, strict=True)
        for cost in [f"{us:.0f} ({us / ours_us:.0f}x)"]
    ]
    by_seed = zip(*(rmse(test, network) for network in networks), strict=True)
    errors = [", ".join(f"{error:.3g}" for error in kind) for kind in by_seed]
    rows.append([name, "`--preset fast`, three seeds", *errors, f"{ours_us:.1f}"])
    table(["Frames", "Model", "meV/atom", "eV/Å", "µs per atom-step"], rows)


def molybdenum():
    files = (SHARED / "mlip" / f"mo_mlearn_{part}.extxyz" for part in ("train", "test"))
    compare("Mo", *(list(read_labelled(file)) for file in files), "Mo_Zuo_JPCA2020.quadratic")


def of_five_runs(element):
    """The last fifth of each of five runs is the test set."""
    frames = read_labelled(SHARED / "alloys" / "nbmotaw_pure_md.extxyz.gz")
    frames = [frame for frame in frames if element in frame.symbols]
    runs = {}
    for frame in sorted(frames, key=lambda frame: int(frame.key("snapshot").rpartition("-")[2])):
        runs.setdefault(frame.key("snapshot").rpartition("-")[0], []).append(frame)
    training = [frame for run in runs.values() for frame in run[: len(run) * 4 // 5]]
    compare(element, training, [frame for run in runs.values() for frame in run[len(run) * 4 // 5 :]])


def tantalum():
    of_five_runs("Ta")


def tungsten():
    of_five_runs("W")


def niobium():
    of_five_runs("Nb")


def alloy():
    """Of 720 frames, every fourth is for training, and those halfway between are the test set."""
    keys = LabelKeys(elements=("Mo", "Nb", "Ti", "Ta"))
    frames = read_labelled(SHARED / "alloys" / "monbtita.cfg.gz", keys)
    frames = [replace(frame, stress_eV_per_A3=None, info={}) for frame in frames]
    compare("MoNbTiTa", frames[::4], frames[2::4])


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (molybdenum, tantalum, tungsten, niobium, alloy)})
