"""Lattice labels against the truth, beside one pretrained surrogate's difference. Parts can be named."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict

import ase.io
import numpy as np
from ase import Atoms

from bench import nine_elements, true_relaxations
from bench.common import SHARED, table, workdir
from commands import ENVIRONMENT, ROOT, read_records
from libsigio.labelled import LabelKeys, read_labelled

WORK = workdir("labels")
SEVENNET = "sevenn.calculator:SevenNetCalculator"
CHGNET = f"{ROOT}/tests/bench/chgnet_energy.py:calculator"
# The lowest frames of the authors' elastic set.
BCC_EV = {"Mo": -10.8483, "Nb": -10.0950, "Ta": -11.8529, "W": -12.9603}
# Where two programs take turns, ours runs this long at a time.
TURN_S = 10


def correct(frames, name, *options, in_turns=None):
    """Return the records, CPU seconds and peak GB of the command on one thread, once per run.

    With `in_turns` it is run anyway, and paused again and again for a call of that function.
    """
    output, usage = WORK / f"{name}.jsonl", WORK / f"{name}.usage"
    if in_turns or not usage.exists():
        command = ["rhea-correct", str(frames), *options, "-o", str(output)]
        job = subprocess.Popen(command, env={**ENVIRONMENT, "OMP_NUM_THREADS": "1"})
        while not (ended := os.wait4(job.pid, os.WNOHANG if in_turns else 0))[0]:
            os.kill(job.pid, signal.SIGSTOP)
            try:
                in_turns()
            finally:
                os.kill(job.pid, signal.SIGCONT)
            time.sleep(TURN_S)
        _, status, used = ended
        if status:
            raise RuntimeError(f"{command} failed")
        usage.write_text(json.dumps([used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6]))
    return read_records(output.read_text()), *json.loads(usage.read_text())


def pretrained(frames, chosen, name, potential):
    """The same command with a pretrained potential alone, which is too slow to run on every frame."""
    ase.io.write(WORK / f"{name}.extxyz", [frames[index] for index in chosen])
    records = correct(WORK / f"{name}.extxyz", name, "--surrogate", potential, "--no-relax")[0]
    return [{**record, "index": index} for record, index in zip(records, chosen, strict=True)]


def rms(values):
    return f"{np.sqrt(np.mean(np.square(values))):.2f}"


def row(name, records, errors_of):
    """`errors_of` gives the errors of the labelled records, and their stated sizes, in meV/atom."""
    # The other commands leave an outlier out, so it does not count as kept.
    kept = [record for record in records if record["status"] == "ok" and not record.get("outlier")]
    errors, stated = np.array(errors_of(kept), float).T
    within = "none stated" if np.isnan(stated).all() else f"{np.mean(np.abs(errors) <= 2 * stated):.1%}"
    resampled = np.random.default_rng(0).choice(errors, (200, len(errors)))
    scatter = np.sqrt(np.square(resampled).mean(1)).std()
    return [name, f"{len(kept)} of {len(records)}", f"{rms(errors)} ± {scatter:.2f}", within]


def compare(title, ours, theirs, their_name, errors_of):
    same = {record["index"] for record in theirs}
    rows = [
        row("default", ours, errors_of),
        row("default, on the sample", [record for record in ours if record["index"] in same], errors_of),
        row(f"{their_name} alone, on the sample", theirs, errors_of),
    ]
    table([title, "kept", "RMS, meV/atom", "within 2 stated errors"], rows)


def against(truth_of, kind="lattice"):
    stated = "relaxed_" * (kind == "relaxed") + "uncertainty_meV_per_atom"
    return lambda kept: [(1000 * (r[f"e_{kind}_eV_per_atom"] - truth_of(r)), r[stated]) for r in kept]


def twin_gaps(kept):
    pairs = defaultdict(list)
    for record in kept:
        pairs[record["info"]["pair_id"]].append(
            (record["e_lattice_eV_per_atom"], record["uncertainty_meV_per_atom"])
        )
    both = np.array([pair for pair in pairs.values() if len(pair) == 2], float)
    return np.column_stack([1000 * np.diff(both[..., 0]), np.hypot(*both[..., 1].T)])


def twins():
    path = SHARED / "alloys/nbmotaw_binary_pairs.extxyz.gz"
    frames = ase.io.read(path, ":")
    sample = set(
        np.random.default_rng(0).choice(sorted({a.info["pair_id"] for a in frames}), 100, replace=False)
    )
    chosen = [index for index, atoms in enumerate(frames) if atoms.info["pair_id"] in sample]
    theirs = pretrained(frames, chosen, "twins-sevennet", SEVENNET)
    compare("twins", correct(path, "twins")[0], theirs, "SevenNet-0", twin_gaps)


def relaxed():
    """The relaxed energy of ideal frames whose twins are withheld: every other pair's, and then all."""
    frames = ase.io.read(SHARED / "alloys/nbmotaw_binary_pairs.extxyz.gz", ":")
    twins_eV = {
        a.info["pair_id"]: a.get_potential_energy() / len(a)
        for a in frames
        if a.info["config_type"] == "relaxed"
    }
    rows = []
    for name, withheld in (("half", set(sorted(twins_eV)[::2])), ("all", set(twins_eV))):
        given = [a for a in frames if a.info["config_type"] != "relaxed" or a.info["pair_id"] not in withheld]
        ase.io.write(WORK / f"withheld_{name}.extxyz", given)
        records = [
            {**r, "status": "rejected" if r["e_relaxed_eV_per_atom"] is None else "ok"}
            for r in correct(WORK / f"withheld_{name}.extxyz", f"withheld_{name}")[0]
            if r["info"]["pair_id"] in withheld
        ]
        rows.append(row(name, records, against(lambda r: twins_eV[r["info"]["pair_id"]], "relaxed")))
        table(["relaxed twins withheld", "kept", "RMS, meV/atom", "within 2 stated errors"], rows[-1:])


def cases():
    """Cells that are relaxed, or ideal, and not rattled."""
    records = correct(SHARED.parent / "cases/lattice/cuau-relaxed.extxyz.gz", "cuau")[0]
    found = row("Cu-Au", records, against(lambda record: record["info"]["truth"]))
    table(["relaxed cells", "kept", "RMS, meV/atom", "within 2 stated errors"], [found])


def _crystal_share(frame):
    """The share of atoms that OVITO's polyhedral template matching finds in the commonest structure."""
    from ovito.io.ase import ase_to_ovito
    from ovito.modifiers import PolyhedralTemplateMatchingModifier

    data = ase_to_ovito(Atoms(frame.numbers, frame.positions_A, cell=frame.cell_A, pbc=True))
    data.apply(PolyhedralTemplateMatchingModifier(rmsd_cutoff=0))
    return np.bincount(data.particles["Structure Type"], minlength=4)[1:].max() / len(frame.numbers)


def defects():
    """Which frames get a label, by how much of each is one crystal structure to an independent classifier."""
    rows = []
    for name, elements in (("mo_mixed.extxyz", ()), ("monbtita.cfg", ("Mo", "Nb", "Ti", "Ta"))):
        path = SHARED / "alloys" / f"{name}.gz"
        options = ["--elements", ",".join(elements), "--stress-key", "none"] if elements else []
        records = correct(path, name.partition(".")[0], *options)[0]
        frames = read_labelled(path, LabelKeys(stress="none", elements=elements))
        shares = np.array([_crystal_share(frame) for frame in frames])
        labelled = np.array([record["status"] == "ok" for record in records])
        classes = shares == 1, (shares >= 0.9) & (shares < 1), shares < 0.9
        rows.append([name, *(f"{labelled[chosen].sum()} of {chosen.sum()}" for chosen in classes)])
    table(["labelled", "every atom crystalline", "90% or more", "under 90%"], rows)


def md():
    path = SHARED / "alloys/nbmotaw_pure_md.extxyz.gz"
    theirs = pretrained(ase.io.read(path, ":"), range(0, 800, 8), "md-sevennet", SEVENNET)
    compare(
        "pure-metal MD",
        correct(path, "md")[0],
        theirs,
        "SevenNet-0",
        against(lambda r: BCC_EV[r["symbols"][0]]),
    )


def example():
    records = correct(ROOT / "tools/sigmelt/examples/labels/frames.extxyz", "example")[0]
    known = [record for record in records if "true_lattice_eV_per_atom" in record["info"]]
    found = row("default", known, against(lambda record: record["info"]["true_lattice_eV_per_atom"]))
    table(["the example's GPAW frames", "kept", "RMS, meV/atom", "within 2 stated errors"], [found])


def nine_frames():
    stored = np.load(nine_elements.STORED)
    frames = nine_elements.labelled_frames(dict(stored))
    if not (WORK / "nine.extxyz").exists():
        ase.io.write(WORK / "nine.extxyz", frames)
    return frames, stored["true_eV_per_atom"]


def fresh_frames():
    if not nine_elements.FRESH.exists():
        nine_elements.compute_fresh(nine_fit())
    stored = dict(np.load(nine_elements.FRESH))
    frames = nine_elements.labelled_frames(stored, nine_elements.N_FRESH, nine_elements.FRESH_SEED)
    return frames, stored["true_eV_per_atom"]


def _nine_run(in_turns=None):
    nine_frames()
    return correct(WORK / "nine.extxyz", "nine", "--save", str(WORK / "nine.h5"), in_turns=in_turns)


def nine_fit():
    """Return the path of the fit to the stored set."""
    _nine_run()
    return str(WORK / "nine.h5")


def nine():
    """The whole set with default options, timed in turns with the notes' method."""
    frames, truth_eV = nine_frames()
    calculator = nine_elements.sevennet()
    calculator.get_potential_energy(frames[-1].copy())
    scans_s = []
    records, seconds, _ = _nine_run(lambda: scans_s.append(_scan_seconds(frames[len(scans_s)], calculator)))
    ours_s = seconds / len(frames)
    # The scans are scaled to the set's mean number of atoms.
    sizes = np.array([len(atoms) for atoms in frames])
    picks = np.random.default_rng(0).integers(len(scans_s), size=(200, len(scans_s)))
    theirs_s = sum(scans_s) / sizes[: len(scans_s)].sum() * sizes.mean()
    scatter_s = np.std(np.take(scans_s, picks).sum(1) / sizes[picks].sum(1)) * sizes.mean()
    kept = [record for record in records if record["status"] == "ok"]
    found = [
        f"{len(kept)} of {len(frames)} kept",
        sum(record["e_relaxed_eV_per_atom"] is not None for record in kept),
        f"{1000 * ours_s:.1f}",
        f"{1000 * theirs_s:.0f}, from {len(scans_s)} turns",
        f"{theirs_s / ours_s:.0f} ± {scatter_s / ours_s:.0f}",
    ]
    table(["whole set", "relaxed", "CPU ms per frame", "SevenNet-0's scan", "ratio"], [found])
    theirs = pretrained(frames, range(2000, 2050), "nine-chgnet", CHGNET)
    errors_of = against(lambda record: truth_eV[record["index"]])
    compare("the frames of the design", records[: len(truth_eV)], theirs, "CHGNet", errors_of)


def _fresh_run():
    ase.io.write(WORK / "fresh.extxyz", fresh_frames()[0])
    return correct(WORK / "fresh.extxyz", "fresh", "--surrogate", nine_fit())[0]


def fresh():
    """Frames from another seed, corrected by the fit to the stored set, which has seen nothing of them."""
    truth_eV = fresh_frames()[1]
    records = _fresh_run()
    errors_of = against(lambda record: truth_eV[record["index"]])

    def cut(key, limit):
        kept = [r if r["status"] == "ok" and abs(r[key]) <= limit else {"status": "cut"} for r in records]
        return row(f"{key} ≤ {limit}", kept, errors_of)

    rows = [row("default", records, errors_of), cut("strain_A", 0.1), cut("uncertainty_meV_per_atom", 6)]
    table(["another seed", "kept", "RMS, meV/atom", "within 2 stated errors"], rows)


def _relaxed_row(name, records, truth_eV):
    """`truth_eV` is NaN for a crystal that leaves its lattice."""
    kept = [record for record in records if record["status"] == "ok" and not record.get("outlier")]
    given = [record for record in kept if record["e_relaxed_eV_per_atom"] is not None]
    errors, stated = np.array(against(lambda record: truth_eV[record["index"]], "relaxed")(given)).T
    return [
        name,
        f"{len(given)} of {len(kept)}",
        sum(np.isnan(truth_eV[record["index"]]) for record in kept),
        np.isnan(errors).sum(),
        rms(errors[np.isfinite(errors)]),
        f"{np.mean(np.abs(errors) <= 2 * stated):.1%}",
        np.sum(np.abs(errors) > np.maximum(4 * stated, 20)),
    ]


def leaving():
    """Relaxed energies of soft alloys. A crystal that leaves its lattice is never within its stated error."""
    if not nine_elements.RELAXED.exists():
        nine_elements.compute_relaxed()
    nine_eV = np.load(nine_elements.RELAXED)["relaxed_eV_per_atom"]
    rows = [_relaxed_row("nine elements, another seed", _fresh_run(), nine_eV)]
    for name, (lattice, constants_A) in true_relaxations.SETS.items():
        if not (path := WORK / f"true-{name}.npy").exists():
            calculator = true_relaxations.jelinek_meam() if name == "meam" else nine_elements.sevennet()
            frames = true_relaxations.rattled_frames(calculator, lattice, constants_A)
            ase.io.write(WORK / f"{name}.extxyz", frames)
            np.save(path, [true_relaxations.relaxed_eV_per_atom(a, calculator, lattice) for a in frames])
        records = correct(WORK / f"{name}.extxyz", name)[0]
        rows.append(_relaxed_row(f"{lattice} {'-'.join(constants_A)}", records, np.load(path)))
    table(["set", "given", "truly leave", "and are given", "RMS, meV/atom", "within 2", "grossly off"], rows)


def sixteen(count=300):
    """The cost per frame where seven of the elements go by either of two names, from frame to frame."""
    frames = nine_frames()[0][:count]
    ase.io.write(WORK / "few9.extxyz", frames)
    rng = np.random.default_rng(0)
    others = {"Cr": "Mn", "Hf": "Lu", "Mo": "Tc", "Ti": "Sc", "V": "Fe", "W": "Re", "Zr": "Y"}
    for atoms in frames:
        renamed = {old: new for old, new in others.items() if rng.random() < 0.5}
        atoms.symbols = [renamed.get(symbol, symbol) for symbol in atoms.symbols]
        atoms.calc.atoms = atoms.copy()
    ase.io.write(WORK / "few16.extxyz", frames)
    runs = {n: correct(WORK / f"few{n}.extxyz", f"few{n}") for n in (9, 16)}
    rows = [
        [n, sum(r["status"] == "ok" for r in found), f"{1000 * s / count:.0f}"]
        for n, (found, s, _) in runs.items()
    ]
    table(["elements", f"kept of {count}", "CPU ms per frame"], rows)


def _scan_seconds(atoms, calculator):
    """CPU time of a frame and a seven-point scan."""
    import torch

    torch.set_num_threads(1)
    start = time.process_time()
    for scale in [1, *np.linspace(0.96, 1.05, 7)]:
        scaled = atoms.copy()
        scaled.set_cell(atoms.cell * scale, scale_atoms=True)
        calculator.get_potential_energy(scaled)
    return time.process_time() - start


def tenfold():
    """Ten shifted copies of the nine-element set, for memory and time alone."""
    frames, path = nine_frames()[0], WORK / "tenfold.extxyz"
    if not (WORK / "tenfold.usage").exists():
        for copy in range(10):
            ase.io.write(path, frames, append=copy > 0)
            for atoms in frames:
                atoms.positions += 0.1
    runs = correct(WORK / "nine.extxyz", "nine"), correct(path, "tenfold")
    table(
        ["frames", "CPU s", "peak GB"], [[len(records), f"{s:.0f}", f"{GB:.2f}"] for records, s, GB in runs]
    )


PARTS = (
    "twins",
    "relaxed",
    "cases",
    "defects",
    "md",
    "example",
    "nine",
    "fresh",
    "leaving",
    "sixteen",
    "tenfold",
)

if __name__ == "__main__":
    # Only the pretrained potentials' results, whose names have a hyphen, are kept between runs.
    for earlier in WORK.glob("*.usage"):
        if "-" not in earlier.name:
            earlier.unlink()
    for part in sys.argv[1:] or PARTS:
        globals()[part]()
