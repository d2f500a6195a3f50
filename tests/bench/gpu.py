"""Every path of --device, checked against the processor's numbers and timed beside it: `make gpu`."""

import os
import re
import shutil
import sys
import time
from functools import cache

import ase.io
import numpy as np
import torch
from ase import units
from ase.md.verlet import VelocityVerlet

from commands import EXAMPLE, read_records, shell
from potential_fixtures import alloy, hcp_iron, write_package
from sigmelt.mlip.fit.settings import FAST_FEATURES, FAST_SHAPE, PAPER_SHAPE
from sigmelt.potentials.loading import load_potential
from sigmelt.potentials.nequip.gpu.calculator import GpuCalculator

from .common import best_seconds, run_parts, table, workdir

DEVICE = os.environ.get("DEVICE", "cuda")
DEVICES = "cpu", DEVICE
FOLDER = workdir("gpu")
IRON = EXAMPLE.parent / "abinitio" / "iron"
NETWORK = IRON / "network.nequip.zip"
ALLOY_FRAMES = EXAMPLE.parent / "labels" / "frames.extxyz"
REPEATS = {144: (4, 3, 3), 9216: (12, 6, 32), 100_352: (49, 16, 32)}
# Of the largest value. Both engines run the network in single precision, and sum in different orders.
ROUNDING = 2e-5
# Random weights fade from layer to layer. Claiming few neighbours amplifies them, so that every path matters.
SHAPES = {
    "the paper's": PAPER_SHAPE | {"r_max": 5.0, "avg_num_neighbors": 1.0},
    "the fast preset": FAST_SHAPE | {"num_features": list(FAST_FEATURES), "avg_num_neighbors": 0.3},
    "parity, 3 features": {"num_layers": 4, "l_max": 2, "num_features": 3, "avg_num_neighbors": 0.05},
    "70 features, no ZBL": {"num_layers": 2, "l_max": 1, "num_features": 70, "zbl": False},
}
failures = []


def require(passed, what):
    if not passed:
        failures.append(what)
    return "yes" if passed else "NO"


def timed(command, ok=(0,)):
    start = time.perf_counter()
    done = shell(command, FOLDER, ok)
    return time.perf_counter() - start, done


def row(name, seconds, what, passed):
    print(
        f"| `{name}` | {seconds[0]:.1f} | {seconds[1]:.1f} | {what} | {require(passed, name)} |", flush=True
    )


@cache
def package(name):
    return str(write_package(FOLDER / f"{list(SHAPES).index(name)}.nequip.zip", ["Fe", "O"], **SHAPES[name]))


def agreement():
    cluster = alloy((2, 2, 1))
    cluster.pbc = False
    rows = []
    for name in SHAPES:
        fused, stock = (load_potential(package(name), engine, DEVICE) for engine in ("fused", "stock"))
        require(isinstance(fused, GpuCalculator), f"{name} runs fused")
        cpu, differences = load_potential(package(name)), []
        for calculator in fused, stock:
            errors = [
                abs(calculator.get_property(key, atoms) - (expected := cpu.get_property(key, atoms))).max()
                / abs(expected).max()
                for atoms in (alloy(1), cluster, alloy((5, 3, 3)))
                for key in ["energies", "forces", "stress"][: 2 + atoms.pbc.all()]
            ]
            differences.append(max(errors))
        rows.append([name, *(f"{x:.0e}" for x in differences), require(max(differences) < ROUNDING, name)])
    table(["Network", "Fused, relative difference from the processor", "Stock", "Agrees"], rows)


def step_ms(calculator, n_atoms, seconds=0.5):
    """Whole steps of ASE's dynamics in hot iron, new neighbour lists included."""
    atoms = hcp_iron(REPEATS[n_atoms])
    sigma = np.sqrt(units.kB * 6000 / atoms.get_masses())[:, None]
    atoms.set_velocities(np.random.default_rng(0).normal(0, sigma, (n_atoms, 3)))
    atoms.calc = calculator
    dynamics = VelocityVerlet(atoms, units.fs)
    dynamics.run(2)
    steps = int(np.clip(seconds / best_seconds(lambda: dynamics.run(1), 1), 2, 200))
    return 1000 * best_seconds(lambda: dynamics.run(steps), 1) / steps


def dynamics():
    paper = FOLDER / "paper.nequip.zip"
    write_package(paper, ["Fe"], **PAPER_SHAPE | {"r_max": 5.0, "avg_num_neighbors": 69.0})
    rows, threads = [], os.process_cpu_count()
    for name, path in ("the paper's", str(paper)), ("the iron example's", str(NETWORK)):
        one, every = load_potential(path), load_potential(path)
        one.neighbours.threads = 1
        fused, stock = (load_potential(path, engine, DEVICE) for engine in ("fused", "stock"))
        for n_atoms in REPEATS:
            times = [step_ms(calculator, n_atoms) for calculator in (one, every, fused)]
            # At the largest size the stock model fits on no GPU.
            times += [step_ms(stock, n_atoms)] if n_atoms < 10_000 else []
            rows.append([name, n_atoms, *[*(f"{ms:.3g}" for ms in times), ""][:4]])
    columns = ["One core, ms per step", f"{threads} cores", "GPU, fused", "GPU, stock"]
    table(["Network", "Atoms", *columns], rows)


def evaluation():
    for engine in "fused", "stock":
        command = f"mlip-eval {IRON}/training.extxyz.gz --potential {NETWORK} --engine {engine}"
        seconds = [timed(f"{command} --device {device} > {device}.extxyz")[0] for device in DEVICES]
        cpu, gpu = (
            np.concatenate([atoms.get_forces() for atoms in ase.io.read(FOLDER / f"{device}.extxyz", ":")])
            for device in DEVICES
        )
        difference = abs(gpu - cpu).max()
        passed = difference < ROUNDING * abs(cpu).max()
        row(f"mlip-eval --engine {engine}", seconds, f"forces differ by {difference:.0e} eV/Å", passed)


def training():
    """The same batches from the same weights. Rounding grows, so the fits are alike and not equal."""
    seconds, errors = [], []
    labels = np.concatenate([atoms.get_forces() for atoms in ase.io.read(ALLOY_FRAMES, ":")])
    for device in DEVICES:
        name = f"{device.replace(':', '')}.nequip.zip"
        seconds.append(timed(f"mlip-train {ALLOY_FRAMES} --epochs 20 --device {device} -o {name}")[0])
        timed(f"mlip-eval {ALLOY_FRAMES} --potential {name} > trained.extxyz")
        forces = np.concatenate([atoms.get_forces() for atoms in ase.io.read(FOLDER / "trained.extxyz", ":")])
        errors.append(np.sqrt(np.mean((forces - labels) ** 2)))
    what = f"force RMSE {errors[0]:.4f} and {errors[1]:.4f} eV/Å"
    row("mlip-train", seconds, what, abs(errors[1] / errors[0] - 1) < 0.2)


def sampling():
    state = "--element Fe --lattice hcp --phase solid --temperature 6000 --pressure 330 --atoms 400 -n 10"
    seconds, volumes_A3 = [], []
    for device in DEVICES:
        elapsed, _ = timed(f"mlip-sample --potential {NETWORK} {state} --device {device} > sampled.extxyz")
        seconds.append(elapsed)
        frames = ase.io.read(FOLDER / "sampled.extxyz", ":")
        volumes_A3.append(np.mean([atoms.get_volume() / len(atoms) for atoms in frames]))
    # The mean volume of so short a run is good to about 0.05%.
    passed = abs(volumes_A3[1] / volumes_A3[0] - 1) < 0.003
    row("mlip-sample", seconds, "{:.4f} and {:.4f} Å³/atom".format(*volumes_A3), passed)


def audit():
    frames = f"{IRON}/solid.extxyz.gz {IRON}/liquid.extxyz.gz"
    command = f"fep-audit {frames} --sampled {NETWORK} --temperature 6553.21"
    seconds, done = zip(*(timed(f"{command} --device {device}") for device in DEVICES), strict=True)
    shifts_K = [read_records(run.stdout)[0]["delta_tm_K"] for run in done]
    row("fep-audit", seconds, "{:.2f} and {:.2f} K".format(*shifts_K), abs(shifts_K[1] - shifts_K[0]) < 0.1)


def melting():
    command = (
        f"coex-run --potential {NETWORK} --element Fe --lattice hcp --pressure 330 --atoms 1500 --error 50"
    )
    seconds, points = [], []
    for device in DEVICES:
        shutil.rmtree(FOLDER / "coex", ignore_errors=True)
        elapsed, done = timed(f"{command} --workdir coex --device {device}")
        seconds.append(elapsed)
        points += [(point["tm_K"], point["tm_error_K"]) for point in read_records(done.stdout)]
    (cpu_K, cpu_error_K), (gpu_K, gpu_error_K) = points
    what = " and ".join(f"{tm_K:.0f} ± {error_K:.0f}" for tm_K, error_K in points) + " K"
    row("coex-run", seconds, what, abs(gpu_K - cpu_K) < 3 * np.hypot(cpu_error_K, gpu_error_K))


def self_energies():
    train = f"sig-train {EXAMPLE}/corpus/feo.jsonl.gz --network always --epochs 30"
    seconds = [timed(f"{train} --device {device} -o {device}.model")[0] for device in DEVICES]

    def predicted(model, device):
        elapsed, done = timed(f"sig-predict {EXAMPLE}/new.extxyz --model {model}.model --device {device}")
        numbers = re.search(r'"legendre_eV": ?(\[[^"]*\])', done.stdout)[1]
        return elapsed, np.array(re.findall(r"-?\d[\d.e+-]*", numbers), float)

    (cpu_s, cpu), (gpu_s, gpu), (_, trained_there) = (
        predicted(*pair) for pair in (("cpu", "cpu"), ("cpu", DEVICE), (DEVICE, "cpu"))
    )
    for name, times, other, tolerance in [
        ("sig-train", seconds, trained_there, 1e-2),
        ("sig-predict", (cpu_s, gpu_s), gpu, ROUNDING),
    ]:
        difference = abs(other - cpu).max() / abs(cpu).max()
        row(name, times, f"Σ differs by {difference:.0e} of its largest coefficient", difference < tolerance)


if __name__ == "__main__":
    if DEVICE != "cpu":
        if not torch.cuda.is_available():
            sys.exit("torch finds no GPU.")
        print(f"{torch.cuda.get_device_name(DEVICE)}, torch {torch.__version__}\n")
    print(
        "A command's row has its seconds on the processor and on the GPU, and whether their results agree.\n"
    )
    parts = agreement, dynamics, evaluation, training, sampling, audit, melting, self_energies
    run_parts({part.__name__: part for part in parts})
    sys.exit(f"The GPU disagrees: {'; '.join(failures)}" if failures else 0)
