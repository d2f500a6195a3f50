"""Solves and CPU time of cold and warm starts in ABINIT, on 8 new FeO structures. Resumable; 15 minutes."""

import shutil
from statistics import mean, median

from bench.common import table, workdir
from commands import read_records, shell
from crystals import rattled_feo
from libsigio.frames import format_frame

SEEDS = range(101, 109)
BUDGET = 13
STARTS = {"cold": "--cold", "warm, density not relaxed": "--no-relax", "warm": ""}


def run_arm(folder, name, init, options):
    """Return the verdicts on the runs that the sig-init command `init` prepares."""
    result = folder / f"{name}.jsonl"
    if not result.exists():
        # An arm that was cut off starts again, so that its CPU times are whole.
        shutil.rmtree(folder / name, ignore_errors=True)
        shell(f"{init} --into '{name}/{{id}}'", folder)
        shell(f"dmft-run -j 2 {options} {name}/* -o {result.name}", folder, ok=(0, 1))
    return read_records(result.read_text())


def main():
    folder = workdir("warmstart")
    shell("sigmelt example warmstart . && sig-encode done/* -o archive.h5", folder)
    (folder / "fixed.abi").write_text(
        (folder / "run.abi").read_text().replace("nstep2 25", f"nstep2 {BUDGET}")
    )
    (folder / "targets.extxyz").write_text("".join(format_frame(rattled_feo(s), {"id": s}) for s in SEEDS))
    shell("sig-retrieve targets.extxyz --archive archive.h5 -o starts.jsonl", folder)
    arms = {
        label: [
            run_arm(
                folder, f"{name}{options}", f"sig-init starts.jsonl {options} --template {template}", stop
            )
            for name, template, stop in (("fixed", "fixed.abi", "--fixed"), ("live", "run.abi", ""))
        ]
        for label, options in STARTS.items()
    }
    settled_eV = [mean(run["energies_eV"][-5:]) for run in arms["warm"][0]]
    rows = []
    for label, (fixed, live) in arms.items():
        counts = [run["sustained_from"] or BUDGET + 1 for run in fixed]
        early = sum(b["converged"] and b["solves"] < count for count, b in zip(counts, live, strict=True))
        errors_meV = [1e3 * abs(run["energy_eV"] - e) for run, e in zip(live, settled_eV, strict=True)]
        rows.append(
            [
                label,
                " ".join(f">{BUDGET}" if count > BUDGET else str(count) for count in counts),
                f"{median(counts):g}",
                f"{median(run['cpu_s'] for run in fixed):.1f}",
                f"{median(run['solves'] for run in live):g}",
                f"{median(run['cpu_s'] for run in live):.1f}",
                f"{early} of {sum(run['converged'] for run in live)}",
                f"{median(errors_meV):.0f}, {max(errors_meV):.0f}",
            ]
        )
    header = ["start", "sustained from solve", "median", f"CPU s, {BUDGET} solves", "live stop: solves"]
    table([*header, "live stop: CPU s", "early stops", "energy error, meV: median, worst"], rows)


if __name__ == "__main__":
    main()
