"""How often the truth lies within fep-audit's error. Only the `tuning` metals served to design it.

Every simulation is kept, so a second run repeats only the audits.
"""

import json
from functools import cache, partial

import ase.io
import numpy as np

from bench.audit_targets import Coexistence, perturbed, scaled, spread_kT, sutton_chen
from bench.common import SHARED, run_parts, table, workdir
from in_process import records_of, shell
from sigmelt.examples.melting.iron import iron
from sigmelt.potentials.eam_table import read_eam_table, write_eam_table

PHASES = "solid", "liquid"


def published(name):
    return partial(read_eam_table, SHARED / "potentials" / name)


# The table, the element, the lattice and the pressure.
TUNING = {
    "fcc-iron": (iron, "Fe", "fcc", 330),
    "silver": (partial(sutton_chen, "Ag", 2.5415e-3, 4.09, 12, 6, 144.41), "Ag", "fcc", 0),
}
SCORED = {
    "aluminium": (published("Al1.eam.fs"), "Al", "fcc", 0),
    "bcc-iron": (published("Fe-C-Bec07.eam"), "Fe", "bcc", 0),
    "hcp-iron": (published("Fe_Earth_core.eam.fs"), "Fe", "hcp", 323),
    "copper": (partial(sutton_chen, "Cu", 1.2382e-2, 3.61, 9, 6, 39.432), "Cu", "fcc", 30),
}
# Each change has the size at which the liquid's gaps spread by so many kT, in the direction of the sign.
CHANGES = {"core": 1.2, "well": -0.9, "shell": 0.5, "embedding": -0.7}
STRENGTHS = 1.03, 0.97
# The files of each phase, and whether the target's stresses are read.
SAMPLES = {
    "100 frames of 120 atoms": (["main"], True),
    "15 frames of small cells": (["small"], True),
    "no stresses, two volumes": (["main", "wider"], False),
    "no stresses, one volume": (["main"], False),
}


def simulated(name, make, element, lattice, pressure_GPa):
    """Return the folder with the metal's melting point and frames, its table and that point."""
    folder, own = workdir(f"audits/{name}"), make()
    write_eam_table(folder / "own.eam.fs", own)

    def made(file, command):
        if not (folder / file).exists():
            shell(f"{command} --potential own.eam.fs -o {file}", folder, ok=(0, 1))
        return folder / file

    state = f"--element {element} --lattice {lattice} --pressure {pressure_GPa}"
    # The loosest error that a run can have: it stops as soon as it knows that error.
    point = json.loads(
        made("point.jsonl", f"coex-run {state} --atoms 1000 --error 999 --workdir run").read_text()
    )
    for phase in PHASES:
        sample = f"mlip-sample --coex point.jsonl --phase {phase}"
        atoms = ase.io.read(made(f"main-{phase}.xyz", sample))
        # A small liquid freezes where some crystal fits its box.
        for n_atoms in (44, 38, 62, 75, 90):
            made(f"small-{phase}.xyz", f"{sample} --atoms {n_atoms} -n 15 --seed 1")
        made(
            f"wider-{phase}.xyz",
            f"{sample} --volume {1.012 * atoms.get_volume() / len(atoms)} -n 40 --seed 2",
        )
    return folder, own, point


def targets(folder, own, point):
    """Yield each target's name and table, its melting point over the sampled one, and the error of that."""
    frames = ase.io.read(folder / "main-liquid.xyz", ":")
    spacing_A, coexistence = (
        point["liquid_volume_A3_per_atom"] ** (1 / 3),
        cache(lambda: Coexistence(own, point)),
    )
    for strength in STRENGTHS:
        yield f"scaled {strength}", scaled(own, strength), strength, 0
    for number, (kind, wanted_kT) in enumerate(CHANGES.items()):
        amount = wanted_kT / spread_kT(own, perturbed(own, kind, spacing_A, 1), frames, point["tm_K"])

        def path(share, kind=kind, amount=amount):
            return perturbed(own, kind, spacing_A, share * amount)

        if not (file := folder / f"{kind}.json").exists():
            file.write_text(json.dumps(coexistence().ratio(kind, path)))
        ratio, error = json.loads(file.read_text())
        yield kind, path(1), ratio, error
        strength = STRENGTHS[number % 2] ** 0.5
        yield f"{kind}, scaled", scaled(path(1), strength), strength * ratio, strength * error


def audits(name, metal):
    """Yield for each audit its sample, its target, the true shift and the found one, each with its error."""
    folder, own, point = simulated(name, *metal)
    for target, changed, ratio, error in targets(folder, own, point):
        write_eam_table(folder / "target.eam.fs", changed)
        for sample, (parts, stresses) in SAMPLES.items():
            for phase in PHASES:
                files = " ".join(f"{part}-{phase}.xyz" for part in parts)
                shell(f"mlip-eval {files} --potential target.eam.fs -o {phase}.xyz", folder)
            options = "--sampled own.eam.fs --coex point.jsonl" + ("" if stresses else " --stress-key none")
            (found,) = records_of(f"fep-audit solid.xyz liquid.xyz {options}", folder, ok=(0, 1))
            truth_K = point["tm_K"] * (ratio - 1), point["tm_K"] * error
            yield sample, f"{name}, {target}", *truth_K, found


def figures(label, rows):
    keys = "delta_tm_K", "delta_tm_error_K", "temperature_K"
    given = [[*row[2:4], *(row[4][key] for key in keys)] for row in rows if row[4]["delta_tm_K"] is not None]
    if not given:
        return [label, len(rows), 0, "", "", "", ""]
    true_K, true_error_K, found_K, error_K, tm_K = np.transpose(given)
    misses = (found_K - true_K) / np.hypot(error_K, true_error_K)
    shares = (f"{np.median(errors_K / tm_K):.2%}" for errors_K in (error_K, true_error_K))
    return [
        label,
        len(rows),
        len(given),
        (abs(misses) <= 2).sum(),
        f"{np.mean(misses**2) ** 0.5:.2f}",
        *shares,
    ]


def report(metals):
    rows = [row for name, metal in metals.items() for row in audits(name, metal)]
    table(
        ["sample", "target", "true shift, K", "found"],
        [
            [sample, target, f"{true_K:+.1f} ± {error_K:.1f}", found["withheld_reason"] or shown(found)]
            for sample, target, true_K, error_K, found in rows
        ],
    )
    groups = {sample: [row for row in rows if row[0] == sample] for sample in SAMPLES}
    groups["all with stresses"] = [row for row in rows if SAMPLES[row[0]][1]]
    groups["all but the exact scalings"] = [row for row in rows if row[3]]
    header = ["", "audits", "numbers", "within two errors", "RMS miss over error"]
    header += ["median error over Tm", "that of the truth"]
    table(header, [figures(*group) for group in (groups | {"all": rows}).items()])


def shown(found):
    return f"{found['delta_tm_K']:+.1f} ± {found['delta_tm_error_K']:.1f}"


if __name__ == "__main__":
    run_parts({"tuning": partial(report, TUNING), "scored": partial(report, SCORED)})
