"""mlip-train: its speed against nequip-train, its EAM fits, and its errors on the Mo test set.

Name the parts to run, as in `python -m bench.training epoch eam`. Trained networks and their checkpoints are
kept in build/bench/training, and resumed or reused; delete them to train again.
"""

import json
import multiprocessing
import re
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin
from ase.md.nptberendsen import NPTBerendsen
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

from commands import shell
from libsigio.labelled import read_labelled
from potential_fixtures import hcp_iron
from sigmelt.mlip.fit.settings import Preset, Training
from sigmelt.mlip.fit.split import split_frames
from sigmelt.potentials.loading import load_potential
from sigmelt.potentials.neighbours import find_pairs
from training_fixtures import atoms_of, frame_of, reported, rmse, write_frames

from .common import NEQUIP_TRAIN, SHARED, best_seconds, measured, run_parts, table, workdir

IRON, STEEL = (str(SHARED / "potentials" / name) for name in ("Fe_Earth_core.eam.fs", "Fe-C-Bec07.eam"))
MELTING_K, MELTING_GPA = 5920, 323
QUADRATIC_SNAP = 4.04, 0.333
STEP = 2 * units.fs


def trained(arguments, name, folder):
    """Train unless that is done, and return the CPU time of the last sitting, in words."""
    record = folder / f"{name}.json"
    if not (record.exists() and (folder / name).exists()):
        resumed = (folder / f"{name}.checkpoint").exists()
        record.write_text(json.dumps([resumed, *measured(f"mlip-train {arguments} -o {name}", folder)]))
    resumed, seconds, *_ = json.loads(record.read_text())
    return f"{seconds / 60:.1f} min" + " after resuming" * resumed


def stock_config(sets, batch_size, epochs, folder):
    """Give nequip-train the model that mlip-train builds, and the same frames for training and validation."""
    from sigmelt.mlip.fit.nequip.config import recipe_for

    model, loader = recipe_for(sets.training, Training()).model, {"_target_": "torch.utils.data.DataLoader"}
    transforms = [
        {"_target_": "nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper", "model_type_names": ["Fe"]},
        {"_target_": "nequip.data.transforms.NeighborListTransform", "r_max": model["r_max"]},
    ]
    data = {
        "_target_": "nequip.data.datamodule.ASEDataModule",
        "seed": 0,
        "train_file_path": write_frames(folder / "training.extxyz", sets.training),
        "val_file_path": write_frames(folder / "validation.extxyz", sets.validation),
        "transforms": transforms,
        "train_dataloader": {**loader, "batch_size": batch_size, "shuffle": True},
        "val_dataloader": {**loader, "batch_size": batch_size},
    }
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = {"_target_": "lightning.Trainer", "max_epochs": epochs, "num_sanity_val_steps": 0, **quiet}
    loss = {"_target_": "nequip.train.EnergyForceStressLoss"}
    module = {
        "_target_": "nequip.train.EMALightningModule",
        "model": model,
        "loss": loss,
        "val_metrics": loss,
    }
    module["optimizer"] = {"_target_": "torch.optim.Adam", "lr": 0.01}
    config = {"run": ["train"], "data": data, "trainer": trainer, "training_module": module}
    (folder / "stock.yaml").write_text(json.dumps(config))
    return f"{NEQUIP_TRAIN} -cp {folder} -cn stock.yaml"


def epoch(folder):
    """An epoch is the difference between two whole runs, so it includes validation and excludes starting."""
    rows, rng = [], np.random.default_rng(0)
    for repeats, count, batch_size in (((1, 1, 1), 240, 8), ((4, 2, 2), 10, 2)):
        frames = [frame_of(hcp_iron(repeats, seed)) for seed in range(count)]
        frames = [
            replace(f, forces_eV_per_A=rng.normal(size=f.positions_A.shape), stress_eV_per_A3=-2 * np.eye(3))
            for f in frames
        ]
        path = write_frames(folder / "timing.extxyz", frames)
        sets = split_frames(frames, (0.8, 0.1, 0.1), 0.1, np.random.default_rng(0), lambda _: None)
        ours = f"mlip-train {path} -o timing.nequip.zip --batch-size {batch_size} --epochs"
        if not rows:
            measured(f"{ours} 1", folder)  # fills the cache of kernels
        theirs = [measured(stock_config(sets, batch_size, n, folder), folder) for n in (1, 3)]
        ours = [measured(f"{ours} {n}", folder) for n in (1, 21)]
        their_s, our_s = (theirs[1][0] - theirs[0][0]) / 2, (ours[1][0] - ours[0][0]) / 20
        case = f"{len(sets.training)} frames of {len(frames[0].numbers)} atoms, batches of {batch_size}"
        memory = f"{theirs[1][1]:.1f} / {ours[1][1]:.1f}"
        rows.append([case, f"{their_s:.1f}", f"{our_s:.2f}", f"{their_s / our_s:.0f}x", memory])
    table(["one epoch", "nequip-train, CPU s", "mlip-train, CPU s", "ratio", "peak memory, GB"], rows)


@contextmanager
def beside(trainer):
    """Keep a forked copy of the trainer going."""
    steps = (trainer.advance() for _ in range(10**9))
    other = multiprocessing.get_context("fork").Process(target=list, args=[steps])
    other.start()
    yield
    other.kill()


def threads(_, steps=15, rounds=5):
    """Steps of one thread, of two, and of one beside a second training, in turns and on the clock."""
    import torch

    from sigmelt.mlip.fit.nequip import run

    rng = np.random.default_rng(0)
    iron = [frame_of(hcp_iron((4, 2, 2), seed)) for seed in range(20)]
    sets = {
        "Mo, 54 atoms": list(read_labelled(SHARED / "mlip" / "mo_mlearn_train.extxyz")),
        "iron, 64 atoms": [replace(f, forces_eV_per_A=rng.normal(size=(64, 3))) for f in iron],
    }
    rows = []
    with run.nequip_state():
        torch.set_num_threads(1)
        for (name, frames), preset in product(sets.items(), Preset):
            settings = Training(preset=preset)
            recipe = run.recipe_for(frames, settings)
            network, _ = run._network(recipe, settings)
            graphs = network.graphs(frames)
            network.accelerate(graphs, print)
            one, two = (run._trainer(network, [graphs, [], []], recipe, settings, False) for _ in range(2))
            two.use_threads(2)
            seconds = []
            for _ in range(rounds):
                for trainer, company in (two, nullcontext()), (one, beside(one)), (one, nullcontext()):
                    with company:
                        times = [best_seconds(trainer.advance, 1) for _ in range(4 + steps)]
                    seconds.append(np.mean(times[4:]))
            shared, apart, alone = np.reshape(seconds, (rounds, 3)).T
            ratios = alone / shared, 2 * alone / apart
            gains = (f"{np.median(x):.2f}x ± {np.std(x) / rounds**0.5:.2f}" for x in ratios)
            rows.append([name, f"`{preset}`", f"{1000 * np.median(alone):.1f}", *gains])
    table(["Frames", "Preset", "One core, ms per step", "Gain of two", "Of two separate trainings"], rows)


def molybdenum(folder):
    cost = trained(SHARED / "mlip" / "mo_mlearn_train.extxyz", "mo.nequip.zip", folder)
    seconds, *_ = measured(
        f"mlip-train {SHARED}/mlip/mo_mlearn_train.extxyz --model eam -o mo.eam.fs", folder
    )
    test = list(read_labelled(SHARED / "mlip" / "mo_mlearn_test.extxyz"))
    rows = [["quadratic SNAP, as published", *QUADRATIC_SNAP, ""]]
    for name, cpu in (("mo.nequip.zip", cost), ("mo.eam.fs", f"{seconds:.0f} s")):
        energy, force = rmse(test, load_potential(str(folder / name), "stock"))
        rows.append([f"`{name}`", f"{energy:.2f}", f"{force:.3f}", cpu])
    table(["Mo test set", "energy RMSE, meV/atom", "force RMSE, eV/Å", "CPU time to fit"], rows)


def thermostat(atoms, temperature_K, rng):
    return Langevin(atoms, STEP, temperature_K=temperature_K, friction=0.01 / units.fs, fixcm=False, rng=rng)


def sampled(atoms, temperature_K, count, rng):
    """Return frames 0.2 ps apart."""
    dynamics, frames = thermostat(atoms, temperature_K, rng), []
    for _ in range(count):
        dynamics.run(100)
        frames.append(frame_of(atoms.copy(), atoms.calc))
    return frames


def hot_iron(repeats, liquid, temperature_K, pressure_GPa, count, seed):
    atoms, rng = hcp_iron(repeats, shift_A=0), np.random.default_rng(seed)
    atoms.calc = load_potential(IRON)
    thermalize_momenta(atoms, temperature_K, rng=rng)
    if liquid:
        thermostat(atoms, 14000, rng).run(500)
    settings = {"pressure_au": pressure_GPa * units.GPa, "compressibility_au": 1 / (1300 * units.GPa)}
    NPTBerendsen(atoms, STEP, temperature_K=temperature_K, taut=20 * STEP, taup=100 * STEP, **settings).run(
        600
    )
    return sampled(atoms, temperature_K, count, rng)


def kept(path, make):
    if not path.exists():
        write_frames(path, make())
    return list(read_labelled(path))


def iron_frames(folder):
    """Write frames to learn from. Return others, larger and at the melting point: solid, and liquid."""
    states = [(liquid, t, p) for liquid in (False, True) for t, p in ((5400, 300), (5900, 323), (6300, 350))]
    kept(
        folder / "iron.extxyz",
        lambda: [f for n, s in enumerate(states) for f in hot_iron((4, 2, 3), *s, 20, n)],
    )
    return [
        kept(
            folder / f"{name}.extxyz", lambda n=n: hot_iron((6, 3, 4), n, MELTING_K, MELTING_GPA, 30, 10 + n)
        )
        for n, name in enumerate(("solid", "liquid"))
    ]


def melting_row(label, potential, phases, cost):
    """To first order, Tm moves by Tm (ΔU_liquid - ΔU_solid) / latent heat, with ΔU student minus teacher."""
    calculator, n_atoms = load_potential(str(potential)), len(phases[0][0].numbers)
    gaps_eV = [[atoms_of(f, calculator).get_potential_energy() - f.energy_eV for f in p] for p in phases]
    enthalpies_eV = [
        np.mean([f.energy_eV + MELTING_GPA * units.GPa * f.volume_A3 for f in p]) for p in phases
    ]
    latent_eV = enthalpies_eV[1] - enthalpies_eV[0]
    shift_K = MELTING_K * (np.mean(gaps_eV[1]) - np.mean(gaps_eV[0])) / latent_eV
    error_K = MELTING_K * np.sqrt(sum(np.var(gaps, ddof=1) / len(gaps) for gaps in gaps_eV)) / latent_eV
    energy, force = rmse([*phases[0], *phases[1]], calculator)
    shift = f"{shift_K:+.1f} ± {error_K:.1f}"
    return [label, cost, f"{energy:.2f}", f"{force:.3f}", shift, f"{latent_eV / n_atoms:.2f}"]


MELTING_HEADER = [
    "student",
    "CPU time",
    "meV/atom",
    "eV/Å",
    "shift of Tm, K",
    "teacher's latent heat, eV/atom",
]


def lammps_gap(potential, atoms, folder):
    """Return how far LAMMPS is from our engine: in eV/atom, and in the worst force component."""
    atoms.calc = load_potential(str(folder / potential))
    elements = atoms.calc.elements
    ase.io.write(folder / "cell.data", atoms, "lammps-data", specorder=elements, masses=True)
    script = f"""units metal
        read_data cell.data
        pair_style eam/fs
        pair_coeff * * {potential} {" ".join(elements)}
        run 0
        print "ENERGY $(pe:%.12f)"
        write_dump all custom forces.dump id fx fy fz modify sort id format float %.12f
    """
    energy_eV = float(
        re.search(r"^ENERGY (\S+)", shell("lmp -log none", folder, stdin=script).stdout, re.M)[1]
    )
    forces = np.loadtxt(folder / "forces.dump", skiprows=9)[:, 1:]
    return abs(energy_eV - atoms.get_potential_energy()) / len(atoms), np.abs(
        forces - atoms.get_forces()
    ).max()


def overheated(potential, atoms, temperature_K):
    """Return the closest approach in 4 ps at constant energy, and the drift in meV/atom."""
    atoms.calc = load_potential(str(potential))
    atoms.set_cell(atoms.cell * 0.8 ** (1 / 3), scale_atoms=True)
    rng, closest_A = np.random.default_rng(0), np.inf
    Langevin(
        atoms, STEP / 4, temperature_K=temperature_K, friction=0.05 / units.fs, fixcm=False, rng=rng
    ).run(400)
    start_eV, dynamics = atoms.get_total_energy(), VelocityVerlet(atoms, STEP / 4)
    for _ in range(400):
        dynamics.run(20)
        pairs = find_pairs(atoms.positions, atoms.cell.array, 2.5, half=True)
        closest_A = min(closest_A, np.linalg.norm(pairs.vectors_A, axis=1).min())
    return closest_A, 1000 * (atoms.get_total_energy() - start_eV) / len(atoms)


def molten_steel():
    frames, teacher = [], load_potential(STEEL)
    for seed, (carbon, edge_A) in enumerate([(0, 2.95), (5, 2.9), (10, 2.87), (5, 2.8)]):
        atoms, rng = bulk("Fe", a=edge_A, cubic=True).repeat(4), np.random.default_rng(seed)
        atoms.symbols[rng.choice(len(atoms), carbon, replace=False)] = "C"
        atoms.calc = teacher
        frames += sampled(atoms, 3000, 17, rng)[2:]
    return frames


def eam(folder):
    phases = iron_frames(folder)
    kept(folder / "steel.extxyz", molten_steel)
    measured("mlip-train solid.extxyz --model eam -o warm.eam.fs", folder)  # fills the cache of kernels
    cases = {
        "iron": (folder / "iron.extxyz", 30_000),
        "steel": (folder / "steel.extxyz", 10_000),
        "iron-dft": (SHARED / "mlip" / "fe_nikolov2021.extxyz", 10_000),
    }
    rows = []
    for name, (path, hot_K) in cases.items():
        seconds, _, said = measured(f"mlip-train {path} --model eam -o {name}.eam.fs", folder)
        frames = list(read_labelled(path))
        # Of the large cells, the one with most elements and then the highest energy.
        cell = max(
            (f for f in frames if len(f.numbers) > 90),
            key=lambda f: (len(set(f.symbols)), f.energy_eV / len(f.numbers)),
        )
        gaps = lammps_gap(f"{name}.eam.fs", atoms_of(cell), folder)
        closest_A, drift = overheated(folder / f"{name}.eam.fs", atoms_of(cell), hot_K)
        fit = [sum(len(frame.numbers) for frame in frames), f"{seconds:.0f}", *reported(said, "test")]
        rows.append(
            [
                name,
                *fit,
                "{:.0e} / {:.0e}".format(*gaps),
                f"{hot_K} K: {closest_A:.2f} Å, {drift:+.2f} meV/atom",
            ]
        )
    checks = ["from LAMMPS, eV/atom / eV/Å", "compressed and hot: closest atoms, drift"]
    table(["EAM fit", "atoms", "CPU s", "test meV/atom", "test eV/Å", *checks], rows)
    table(MELTING_HEADER, [melting_row("EAM", folder / "iron.eam.fs", phases, f"{rows[0][2]} s")])


def chain(folder):
    """The teacher's frames train a NequIP, whose labels fit an EAM."""
    phases = iron_frames(folder)
    cost = trained("iron.extxyz --epochs 20", "iron.nequip.zip", folder)
    distil = "mlip-eval iron.extxyz --potential iron.nequip.zip | mlip-train --model eam -o distilled.eam.fs"
    seconds, *_ = measured(distil, folder)
    rows = [
        melting_row("NequIP, 20 epochs", folder / "iron.nequip.zip", phases, cost),
        melting_row("EAM of that NequIP", folder / "distilled.eam.fs", phases, f"{seconds:.0f} s"),
    ]
    table(MELTING_HEADER, rows)


PARTS = {part.__name__: part for part in (epoch, threads, eam, chain, molybdenum)}

if __name__ == "__main__":
    if sys.argv[1:] != ["epoch"] and not SHARED.is_dir():
        sys.exit("../shared/data is absent")
    run_parts(PARTS, workdir("training"))
