"""Screening: what it takes from clean sets, what it leaves in spoilt ones, and what it costs.

Its constants were set on the Ta-W example, the two iron sets, the Mo training file, the first 1,500 frames
of the nine-element set, and EMT and salt frames, with seeds 0 and 1. One rule, on forces that are far too
large, followed a miss on Mo-Nb-Ti-Ta with seed 13, and the one on forces of exactly zero a miss there with
seed 21. No other set and none of the seeds below took part.
"""

import time
from contextlib import redirect_stderr
from dataclasses import replace
from functools import cache
from io import StringIO

import numpy as np

from alloys import corrected
from bench.common import SHARED, measured, run_parts, table, workdir
from commands import ROOT
from corruption import ENERGY_FAULTS, FORCE_FAULTS, ODD_KINDS, STRESS_FAULTS, corrupted, odd_frames, salts
from libsigio.labelled import Labelled, read_labelled
from libsigio.reading.frame_options import LabelKeys, StressSign, StressUnit
from sigmelt.mlip.fit.eam.run import fit_table
from sigmelt.mlip.fit.report import errors_of
from sigmelt.mlip.fit.settings import Weights
from sigmelt.mlip.fit.split import Split
from sigmelt.potentials.labelling import relabelled
from sigmelt.potentials.loading import load_potential
from sigmelt.screening.screen import find_bad_frames
from training_fixtures import emt_frames, write_frames

EXAMPLES = ROOT / "tools/sigmelt/examples"
SHARES, SEEDS = (0.01, 0.05, 0.10), (31, 32, 33)
ALL_FAULTS = ENERGY_FAULTS | FORCE_FAULTS | STRESS_FAULTS
SETS = {
    "Mo": ["mlip/mo_mlearn_train.extxyz", "mlip/mo_mlearn_test.extxyz"],
    "Nb-Mo-Ta-W": sorted(f"alloys/{path.name}" for path in SHARED.glob("alloys/nbmotaw*")),
    "Mo-Nb-Ti-Ta": ["alloys/monbtita.cfg.gz"],
}
# Frames drawn from each set where fits must be repeated.
DRAWN = {"Mo": 217, "Nb-Mo-Ta-W": 300, "Mo-Nb-Ti-Ta": 150}
CFG = LabelKeys(
    elements=("Mo", "Nb", "Ti", "Ta"), stress_unit=StressUnit.eV_per_A3, stress_sign=StressSign.tension
)


@cache
def read(*names):
    return [
        frame
        for name in names
        for frame in read_labelled(SHARED / name, CFG if ".cfg" in name else LabelKeys(free=True))
        if isinstance(frame, Labelled) and frame.has_energy_or_forces
    ]


def drawn(name, seed):
    frames = read(*SETS[name])
    return [frames[n] for n in np.sort(np.random.default_rng(seed).permutation(len(frames))[: DRAWN[name]])]


def clean():
    names = [*sorted(f"alloys/{path.name}" for path in SHARED.glob("alloys/*.gz")), *SETS["Mo"]]
    rows = [[name, len(read(name)), len(find_bad_frames(read(name)))] for name in names]
    rows.append(["all of these", *np.sum([row[1:] for row in rows], axis=0)])
    rng = np.random.default_rng(SEEDS[0])
    others = {
        "Nb-Mo-Ta-W, as one set": read(*SETS["Nb-Mo-Ta-W"]),
        "iron of Nikolov et al.": read("mlip/fe_nikolov2021.extxyz"),
        "iron at 330 GPa": read(*sorted(map(str, (EXAMPLES / "abinitio/iron").glob("[!c]*.extxyz.gz")))),
        "EMT, with 70 odd frames": emt_frames(150, 1000)
        + [f for k in ODD_KINDS for f in odd_frames(k, 10, rng)],
        "salts of 2 elements": salts(300, 2, rng),
        "salts of 40 elements": salts(2000, 40, rng),
    }
    rows += [[name, len(frames), len(find_bad_frames(frames))] for name, frames in others.items()]
    table(["clean set", "frames", "set aside"], rows)


def energies():
    """Whole sets. Where nothing is missed or lost, a fit is exactly the one that omits the spoilt frames."""
    rows = []
    for name, files in SETS.items():
        for share in SHARES:
            counts = np.zeros(3, int)
            for seed in SEEDS:
                frames, spoilt = corrupted(read(*files), share, np.random.default_rng(seed), ENERGY_FAULTS)
                found = find_bad_frames(frames).keys()
                counts += len(spoilt), len(spoilt.keys() - found), len(found - spoilt.keys())
            rows.append([name, f"{share:.0%}", *counts])
    table(["wrong energies, three seeds", "share", "spoilt", "missed", "good ones lost"], rows)


def force_error(frames, left_out, test):
    """Fit a table, with a tenth of the frames for validation, and return its RMSE on the clean `test`."""
    kept = [(n % 10 == 0, frame) for n, frame in enumerate(frames) if n not in left_out]
    split = Split([f for held, f in kept if not held], [f for held, f in kept if held], test)
    predicted = fit_table(workdir("screening") / "fit.eam.fs", split, 5.0, Weights(), [], lambda _: None)
    return errors_of(list(zip(test, predicted[2], strict=True))).force_eV_per_A.rmse


def fits():
    rows = []
    for name in SETS:
        for share in SHARES:
            counts = np.zeros(3, int)
            ratios = []
            for seed in SEEDS:
                sound = drawn(name, seed)
                rest = [frame for n, frame in enumerate(sound) if n % 8]
                frames, spoilt = corrupted(rest, share, np.random.default_rng(seed), ALL_FAULTS)
                found = find_bad_frames(frames).keys()
                counts += len(spoilt), len(spoilt.keys() - found), len(found - spoilt.keys())
                if found == spoilt.keys():
                    ratios.append("same")
                else:
                    ours, ideal = (force_error(frames, out, sound[::8]) for out in (found, spoilt))
                    ratios.append(f"{ours / ideal:.3f}")
            rows.append([name, f"{share:.0%}", *counts, ", ".join(ratios)])
    header = ["all faults, three seeds", "share", "spoilt", "missed", "good ones lost"]
    table([*header, "EAM force error over that without the spoilt frames"], rows)


def networks():
    """The set on which the table's fit is least steady, again with a small NequIP and the whole command."""
    folder, rows = workdir("screening"), []
    train = "mlip-train set.extxyz --layers 2 --features 16 --l-max 2 --epochs 20 --split 100/0/0"
    for seed in SEEDS:
        sound = drawn("Nb-Mo-Ta-W", seed)
        rest = [frame for n, frame in enumerate(sound) if n % 8]
        frames, spoilt = corrupted(rest, 0.05, np.random.default_rng(seed), ALL_FAULTS)
        errors = []
        for given in frames, [frame for n, frame in enumerate(frames) if n not in spoilt]:
            write_frames(folder / "set.extxyz", given)
            measured(f"{train} -o fit.nequip.zip", folder)
            network = load_potential(str(folder / "fit.nequip.zip"))
            errors.append(errors_of([(f, relabelled(f, network)) for f in sound[::8]]).force_eV_per_A.rmse)
        rows.append([seed, *(f"{error:.4f}" for error in errors), f"{errors[0] / errors[1]:.3f}"])
    table(["seed", "screened, eV/Å", "without the spoilt frames", "ratio"], rows)


def labelled(frames):
    with redirect_stderr(StringIO()):
        return {label.index for label in corrected(frames) if label.status == "ok" and not label.outlier}


def labels():
    rows = []
    for name in SETS:
        # Two thirds of this set are no crystals, so a draw leaves too few to fit.
        sound = read(*SETS[name]) if name == "Mo-Nb-Ti-Ta" else drawn(name, SEEDS[0])
        before = labelled(sound)
        row = [name, f"{len(before)} of {len(sound)}"]
        for share in SHARES:
            kept = []
            for seed in SEEDS:
                frames, spoilt = corrupted(sound, share, np.random.default_rng(seed), ALL_FAULTS)
                good = before - spoilt.keys()
                kept.append(len(good & labelled(frames)) / len(good))
            row.append(", ".join(f"{100 * part:.1f}" for part in kept))
        rows.append(row)
    table(["rhea-correct", "clean labels", *(f"% kept with {share:.0%} spoilt" for share in SHARES)], rows)


def speed():
    rng = np.random.default_rng(SEEDS[0])
    pairs = read("alloys/nbmotaw_binary_pairs.extxyz.gz")
    sets = {
        "Mo": read(SETS["Mo"][0]),
        "Nb-Mo-Ta-W twins": pairs,
        "the same, shaken five times": [
            replace(f, positions_A=f.positions_A + rng.normal(0, 1e-3, f.positions_A.shape))
            for f in 5 * pairs
        ],
        "salts of 40 elements": salts(2000, 40, rng),
    }
    find_bad_frames(pairs[:20])
    rows = []
    for name, frames in sets.items():
        start = time.process_time()
        find_bad_frames(frames)
        seconds = time.process_time() - start
        rows.append([name, len(frames), f"{seconds:.2f}", f"{1000 * seconds / len(frames):.2f}"])
    table(["screening", "frames", "CPU s", "ms per frame"], rows)
    folder = workdir("screening")
    path = write_frames(folder / "taw.extxyz", read(str(EXAMPLES / "labels/frames.extxyz")))
    without, with_ = (
        measured(f"mlip-collect {path} {flag} -o out.extxyz", folder)[0] for flag in ("--no-screen", "")
    )
    training = measured(f"mlip-train {path} -o taw.nequip.zip", folder)[0]
    table(
        ["the Ta-W example", "CPU s"],
        [
            ["screening, with its imports", f"{with_ - without:.1f}"],
            ["a default NequIP fit", f"{training:.1f}"],
        ],
    )


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (clean, energies, fits, networks, labels, speed)})
