"""The campaign example and its scans against cold runs, and two studies on the example's corpus.

Usage: python -m bench.campaign [scans] [rounds] [selection] [far]. The first two need ABINIT, take 15 CPU
minutes, and keep every step that has finished.
"""

import re
from itertools import pairwise
from statistics import mean, median

import numpy as np

import toy
from bench.common import measured, run_parts, table, workdir
from commands import EXAMPLE, read_records, records_of, shell
from libsigio.archive import stack_padded
from libsigio.records import read_sigmas
from sigmelt.sig.fingerprint import distances, fingerprint
from sigmelt.sig.learn.prediction import Predictor
from sigmelt.sig.learn.training import Settings, train
from sigmelt.sig.options import Network
from sigmelt.sig.scoring import compare
from sigmelt.sig.selection import select

SCANS = {"temperature": ["T4500", "T4000", "T3500", "T3000"], "U": ["U9", "U8", "U7", "U6"]}
# The points that are also run cold, for so many solves. One that needs more counts with only these.
COLD_POINTS = ["T4500", "U6"]
COLD_SOLVES = 24
# The error asked of each round, in eV. The first run, from which all others descend, has the default.
ROUND_ERRORS_EV = (0.01, 0.02, 0.02, 0.02)
# FeO's double counting changes by U − J/2 per electron.
EV_PER_ELECTRON = 9.5


def example():
    folder = workdir("campaign/example")
    if not (folder / "Makefile").exists():
        shell("sigmelt example campaign .", folder)
    return folder


def seconds(name, command, folder):
    """Return the CPU seconds of a command and of all that it starts. It runs only once."""
    path = folder / f"{name}.seconds"
    if not path.exists():
        path.write_text(str(measured(command, folder)[0]))
    return float(path.read_text())


def verdicts(path):
    return read_records(path.read_text())


def cold_verdict(point):
    """Run a point of a scan cold."""
    folder = workdir("campaign/cold")
    if not (folder / f"{point}.jsonl").exists():
        text = (example() / f"{point}.abi").read_text()
        (folder / f"{point}.abi").write_text(re.sub(r"nstep2 \d+", f"nstep2 {COLD_SOLVES}", text))
        shell("cp ../example/*.xml .", folder)
        shell(f"sig-init --cold ../example/cell.extxyz --template {point}.abi --into {point}", folder)
        shell(f"dmft-run --fixed {point} -o {point}.jsonl", folder, ok=(0, 1))
    return replayed(folder / f"{point}.jsonl", folder, 0.01)


def replayed(path, folder, error_eV):
    """Judge a finished run again. Its `cpu_s` ends at the solve where the rule would have stopped it."""
    (then,) = verdicts(path)
    (now,) = records_of(f"dmft-converged {then['source']} --error {error_eV}", folder, ok=(0, 1))
    return now | {"cpu_s": then["cpu_s"] * (now["rule_met_at"] or now["solves"]) / now["solves"]}


def energy(run):
    return f"{run['fixed_point_eV']:.3f} ± {run['fixed_point_error_eV']:.3f}"


def scans():
    folder = example()
    first_s = seconds("first", "make -f scan.mk scan/first.jsonl", folder)
    (first,) = verdicts(folder / "scan/first.jsonl")
    totals_s = {name: first_s + seconds(name, f"make -f scan.mk {name}.extxyz", folder) for name in SCANS}
    cold = {point: cold_verdict(point) for point in COLD_POINTS}
    rows = []
    for name, points in SCANS.items():
        runs = [first, *(verdicts(folder / f"scan/{point}.jsonl")[0] for point in points)]
        cold_s = first["cpu_s"] + len(points) * mean(cold[p]["cpu_s"] for p in points if p in cold)
        solves = " ".join(str(run["solves"]) for run in runs)
        rows.append(
            [name, solves, f"{totals_s[name]:.0f}", f"{cold_s:.0f}", f"{totals_s[name] / cold_s:.2f}"]
        )
    table(["scan", "solves", "CPU s", "five cold runs, CPU s", "ratio"], rows)
    rows = [
        [
            point,
            energy(verdicts(folder / f"scan/{point}.jsonl")[0]),
            energy(run),
            run["rule_met_at"] or "later",
        ]
        for point, run in cold.items()
    ]
    table(["point", "scan, eV", f"cold, {COLD_SOLVES} solves, eV", "cold meets the rule at solve"], rows)


def rounds():
    folder = example()
    rows = []
    for number, error_eV in enumerate(ROUND_ERRORS_EV, 1):
        total_s = seconds(f"round-{number}", f"make JOBS=1 ERROR={error_eV} rounds/{number}.done", folder)
        runs = verdicts(folder / f"rounds/{number}.jsonl")
        errors_meV = [1e3 * run["fixed_point_error_eV"] for run in runs]
        solves = " ".join(str(run["solves"]) for run in runs)
        solver_s = sum(run["cpu_s"] for run in runs)
        rows.append([number, solves, f"{max(errors_meV):.1f}", round(solver_s), round(total_s)])
    table(["round", "solves", "largest error, meV", "ABINIT, CPU s", "all commands, CPU s"], rows)
    seconds("first", "make -f scan.mk scan/first.jsonl", folder)
    cold = [replayed(folder / f"{name}.jsonl", folder, error_eV) for name in ("rounds/1", "scan/first")]
    cold_s = [round(run["cpu_s"], 1) for run in cold]
    print("cold runs stop after", *(run["rule_met_at"] for run in cold), "solves")
    total_s = sum(row[-1] for row in rows)
    count = sum(len(row[1].split()) for row in rows)
    print(f"{total_s} s, {total_s / (count * mean(cold_s)):.2f} of {count} cold runs; two took {cold_s} s\n")


def corpus(name="feo"):
    return list(read_sigmas(EXAMPLE / f"corpus/{name}.jsonl.gz"))


def fitted(records):
    return train(records, Settings(network=Network.never))


def occupancy_errors(starts, records):
    """Return how far each start's double counting is from the run's, in electrons."""
    pairs = zip(starts, records, strict=True)
    return [abs(mean(a.double_counting_eV) - mean(b.double_counting_eV)) / EV_PER_ELECTRON for a, b in pairs]


def scores(model, records):
    starts = list(Predictor(model)([toy.frame(record.structure) for record in records]))
    errors_eV = [compare(*pair).start_eV for pair in zip(starts, records, strict=True)]
    return [np.sqrt(np.mean(np.square(e))) for e in (errors_eV, occupancy_errors(starts, records))]


def selection():
    """Replay the rounds on finished runs: choose among 70, and score on the other 30."""
    records = corpus()
    archive = workdir("campaign") / "chosen.h5"
    found = {}
    for seed in range(6):
        shuffled = [records[k] for k in np.random.default_rng(seed).permutation(len(records))]
        frames = [toy.frame(record.structure, k) for k, record in enumerate(shuffled[:70])]
        first = [shuffled[int(frame.id)] for frame in select(frames, 10).frames]
        first_model = fitted(first)
        for method in ("uncertainty", "k-medoids"):
            chosen, model = list(first), first_model
            for _ in range(2):
                options = {
                    "archive": toy.save(archive, chosen),
                    "model": model if method == "uncertainty" else None,
                }
                chosen += [shuffled[int(frame.id)] for frame in select(frames, 10, **options).frames]
                model = fitted(chosen)
                found.setdefault(len(chosen), {}).setdefault(method, []).append(scores(model, shuffled[70:]))
    rows = []
    for count, by_method in found.items():
        ours, theirs = map(np.array, by_method.values())
        gaps = (ours - theirs).T
        for k, name in enumerate(["Σ less the double counting, eV", "occupancy"]):
            gap = f"{gaps[k].mean():+.4f} ± {gaps[k].std(ddof=1) / np.sqrt(len(gaps[k])):.4f}"
            rows.append([count, name, f"{ours[:, k].mean():.4f}", f"{theirs[:, k].mean():.4f}", gap])
    table(["labels", "RMS error of", "by uncertainty", "by k-medoids", "difference"], rows)


def binned(name, keys, errors, edges):
    keys, errors = np.ravel(keys), np.ravel(errors)
    bins = list(pairwise(edges))
    medians = [f"{median(errors[(low < keys) & (keys <= high)]):.3f}" for low, high in bins]
    table(
        [name, *(f"{low:g} to {high:g}" for low, high in bins)], [["median error of the occupancy", *medians]]
    )


def far():
    """How far off a start's occupancy is, by the donor's distance and by the model's coverage."""
    records = corpus()
    prints = stack_padded([fingerprint(record.structure) for record in records])
    occupancies = np.array([record.occupancies[0] for record in records])
    gaps = [distances(own, prints, [1, 1]) for own in prints]
    binned("distance", gaps, abs(occupancies[:, None] - occupancies), [0.001, 0.1, 0.2, 0.3, 0.4])
    starts = []
    for low_A3, high_A3 in ((10, 10.9), (12.6, 13.5), (17, 18)):
        model = fitted([r for r in records if low_A3 <= 2 * r.structure.volume_A3_per_atom <= high_A3])
        starts += Predictor(model)([toy.frame(record.structure) for record in records[::2]])
    errors = occupancy_errors(starts, 3 * records[::2])
    binned("coverage", [start.coverage for start in starts], errors, [0, 0.05, 0.1, 0.5, 1])


if __name__ == "__main__":
    run_parts({"scans": scans, "rounds": rounds, "selection": selection, "far": far})
