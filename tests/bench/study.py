"""Cold, one-number, donor and learned starts in ABINIT, from the example's corpus. Resumable; a core-hour.

Usage: python -m bench.study [inside] [gap] [wide] [fe]
"""

import sys
from dataclasses import dataclass
from statistics import mean, median

import numpy as np
from msgspec.structs import replace

import toy
from bench.common import table, workdir
from bench.corpus import MATERIALS, write_template
from bench.warmstart import run_arm
from commands import EXAMPLE, records_of, shell
from libsigio.formats.sigma import coefficient_fields, coefficients_eV
from libsigio.records import read_sigmas


@dataclass(frozen=True)
class Case:
    material: str
    seeds: range
    volumes_A3: tuple[float, float]  # per cell
    cold_solves: int = 13
    warm_solves: int = 6
    holdout: str = ""
    every_arm: int = 0  # so many of the targets also get the minor arms


CASES = {
    "inside": Case("feo", range(5000, 5012), (10, 18), every_arm=4),
    "gap": Case("feo", range(6000, 6012), (13, 15), holdout="--holdout gap.json", every_arm=4),
    "wide": Case("feo", range(6100, 6106), (12.2, 13.8), holdout="--holdout wide.json"),
    "fe": Case("fe", range(7000, 7002), (27, 31), 5, 5),
}
# The records to start from, and the options of sig-init.
MAIN_ARMS = {"cold": ("learned", "--cold"), "donor": ("donor", ""), "learned": ("learned", "")}
MINOR_ARMS = {
    "one number": ("number", ""),
    "one number, not relaxed": ("number", "--no-relax"),
    "donor, not relaxed": ("donor", "--no-relax"),
    "learned, not relaxed": ("learned", "--no-relax"),
}


def one_number(record):
    """Return the start that is constant, and equal to the record's double counting."""
    table, count = np.zeros_like(coefficients_eV(record)), len(record.legendre_eV)
    table[:count, 0] = record.double_counting_eV
    return replace(record, **coefficient_fields(table, count))


def prepare(case, folder):
    make, (low_A3, high_A3) = MATERIALS[case.material].make, case.volumes_A3
    volumes_A3 = [np.random.default_rng([seed, 1]).uniform(low_A3, high_A3) for seed in case.seeds]
    toy.save(folder / "targets.extxyz", list(map(make, case.seeds, volumes_A3, strict=True)))
    shell(f"cp {EXAMPLE}/corpus/*.json{{,.sha256}} .", folder)
    shell(f"sig-encode {EXAMPLE}/corpus/{case.material}.jsonl.gz -o a.h5", folder)
    shell(f"sig-retrieve targets.extxyz --archive a.h5 {case.holdout} -o donor", folder)
    flat = map(one_number, read_sigmas(folder / "donor"))
    toy.save(folder / "number.jsonl", flat).rename(folder / "number")
    shell(
        f"sig-train a.h5 {case.holdout} -o model && sig-predict targets.extxyz --model model -o learned",
        folder,
    )


def run_case(name):
    case, folder = CASES[name], workdir(f"study/{name}")
    if not (folder / "learned").exists():
        prepare(case, folder)
    write_template(folder, case.material, case.cold_solves, "cold.abi")
    write_template(folder, case.material, case.warm_solves, "warm.abi")
    arms = {}
    for label, (starts, options) in (MAIN_ARMS | (MINOR_ARMS if case.every_arm else {})).items():
        count = len(case.seeds) if label in MAIN_ARMS else case.every_arm
        template = "cold.abi" if label == "cold" else "warm.abi"
        init = f"head -{count} {starts} | sig-init --keep-far {options} --template {template}"
        arms[label] = sorted(
            run_arm(folder, f"runs-{starts}{options}", init, "--fixed"), key=lambda run: int(run["id"])
        )
    settled_eV = [mean(run["energies_eV"][-3:]) for run in arms["learned"]]
    branches = records_of("dmft-converged $(ls -d runs-*/*/)", folder, ok=(0, 1))
    second = [run["source"] for run in branches if (run["branch"] or 1) > 1]
    print(f"{name}: {len(second)} of {len(branches)} runs are on a second branch", *second)
    print("coverage", *(f"{record.coverage:.2f}" for record in read_sigmas(folder / "learned")), "\n")
    header = ["start", "sustained from solve", "median", "first-solve energy error, meV: median, worst"]
    rows = [describe(label, runs, settled_eV) for label, runs in arms.items()]
    table([*header, "CPU s, median", "for solves"], rows)


def describe(label, runs, settled_eV):
    budget = max(run["solves"] for run in runs)
    counts = [run["sustained_from"] or budget + 1 for run in runs]
    gaps_meV = [
        1e3 * abs(r["energies_eV"][0] - e) for r, e in zip(runs, settled_eV, strict=False) if r["solves"]
    ]
    return [
        label,
        " ".join(f">{budget}" if count > budget else str(count) for count in counts),
        f">{budget}" if median(counts) > budget else f"{median(counts):g}",
        f"{median(gaps_meV):.0f}, {max(gaps_meV):.0f}",
        f"{median(run['cpu_s'] for run in runs):.0f}",
        budget,
    ]


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        run_case(name)
