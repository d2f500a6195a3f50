"""Solves and CPU time of cold and warm starts in ABINIT, on 8 new FeO structures. Resumable; 15 minutes."""

import shutil
from statistics import median

from bench.common import table, workdir
from commands import read_records, shell
from crystals import rattled_feo
from libsigio.frames import format_frame

SEEDS = range(101, 109)
BUDGET = 13
STARTS = {"cold": "--cold", "warm, density not relaxed": "--no-relax", "warm": ""}


def run_arm(folder, name, init):
    """Return the verdicts on the runs that the sig-init command `init` prepares."""
    result = folder / f"{name}.jsonl"
    if not result.exists():
        # An arm that was cut off starts again, so that its CPU times are whole.
        shutil.rmtree(folder / name, ignore_errors=True)
        shell(f"{init} --into '{name}/{{id}}'", folder)
        shell(f"dmft-run -j 2 --fixed {name}/* -o {result.name}", folder, ok=(0, 1))
    return read_records(result.read_text())


def main():
    folder = workdir("warmstart")
    shell("sigmelt example warmstart . && sig-encode done/* -o archive.h5", folder)
    (folder / "fixed.abi").write_text(
        (folder / "run.abi").read_text().replace("nstep2 25", f"nstep2 {BUDGET}")
    )
    (folder / "targets.extxyz").write_text("".join(format_frame(rattled_feo(s), {"id": s}) for s in SEEDS))
    shell("sig-retrieve targets.extxyz --archive archive.h5 -o starts.jsonl", folder)
    rows = []
    for label, options in STARTS.items():
        runs = run_arm(folder, f"fixed{options}", f"sig-init starts.jsonl {options} --template fixed.abi")
        counts = [run["sustained_from"] or BUDGET + 1 for run in runs]
        listed = " ".join(f">{BUDGET}" if count > BUDGET else str(count) for count in counts)
        rows.append([label, listed, f"{median(counts):g}", f"{median(run['cpu_s'] for run in runs):.1f}"])
    table(["start", "sustained from solve", "median", f"CPU s, {BUDGET} solves"], rows)


if __name__ == "__main__":
    main()
