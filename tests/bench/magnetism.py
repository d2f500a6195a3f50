"""Learned starts for ferromagnetic iron in ABINIT, against cold ones. Resumable.

Usage: python -m bench.magnetism [corpus] [starts]
"""

import gzip
import json
from pathlib import Path

import gpaw_data
import numpy as np

from bench.common import measured, run_parts, table, workdir
from commands import records_of, shell
from libsigio.frames import format_frame
from libsigio.structure import Structure

TEMPLATE = """\
# Ferromagnetic bcc iron at 1600 K with U = 4 eV and J = 0.9 eV. Coarse settings, not converged physics.
ndtset 2  getwfk -1
ntypat 1  znucl 26  pseudos "Fe.xml"
nsppol 2  nspden 2  spinat 0 0 2.5
ecut 12  pawecutdg 24  pawovlp -1  nband 14  nbdbuf 2  occopt 3  tsmear 1600 K
ngkpt 6 6 6  nshiftk 1  shiftk 0.5 0.5 0.5  chksymbreak 0  istwfk *1
prtgsr 0  prtebands 0  prteig 0
lpawu 2  dmatpuopt 1
usedmft1 0  usepawu1 1  upawu1 0  jpawu1 0  nstep1 30  tolvrs1 1e-6
usedmft2 1  usepawu2 10  upawu2 4 eV  jpawu2 0.9 eV  nstep2 {solves}  tolvrs2 1e-30  nline2 5  nnsclo2 3
dmftbandi 1  dmftbandf 9
# From a mixing of 0.5 on, the moment and the energy alternate from solve to solve.
dmft_solv 5  dmft_iter 1  dmft_rslf 1  dmft_mxsf 0.3  dmft_dc 1  dmft_charge_prec 1e-4
dmft_nwlo 100  dmft_nwli 2000
dmftqmc_l 50  dmftqmc_n 4e5  dmftqmc_therm 4000  dmftctqmc_gmove 0
"""
# In the order in which they run. Each starts from those before it.
TRAINING_A3 = [11.4, 11.8, 11.0, 12.2]
HELD_OUT_A3 = [11.6, 11.2]
# At these statistics the energy scatters by several times the default of 0.01 eV.
ERROR_EV = 0.03
MOST_SOLVES = 24


def bcc_iron(volume_A3):
    """One atom. A strained cell has up to eight times the k-points."""
    cell = (0.5 - np.eye(3)) * (2 * volume_A3) ** (1 / 3)
    return Structure.of(["Fe"], cell, np.zeros((1, 3)))


def prepare(folder, run, structure, solves):
    (folder / "Fe.xml").write_bytes(gzip.decompress((Path(gpaw_data.datapath()) / "Fe.LDA.gz").read_bytes()))
    (folder / "run.abi").write_text(TEMPLATE.format(solves=solves))
    (folder / "next.extxyz").write_text(format_frame(structure, {"id": run}))


def corpus(folder):
    for k, volume_A3 in enumerate(TRAINING_A3):
        run = f"train-{k}"
        if (folder / f"{run}.jsonl").exists():
            continue
        prepare(folder, run, bcc_iron(volume_A3), 6 if k else 12)
        start = (
            "sig-retrieve next.extxyz --archive archive.h5 | sig-init" if k else "sig-init --cold next.extxyz"
        )
        if not (folder / run).exists():
            shell(f"{start} --template run.abi --into {run}", folder)
        shell(f"dmft-run --fixed {run} -o verdict.jsonl", folder, ok=(0, 1))
        shell(f"sig-encode --include-unconverged {run} -o archive.h5", folder)
        (folder / "verdict.jsonl").rename(folder / f"{run}.jsonl")


def timed(folder, run, start):
    """Return the verdict of a run that stops at `ERROR_EV`, with the CPU time of its start added."""
    path = folder / f"{run}.jsonl"
    if not path.exists():
        start_s = measured(f"{start} --template run.abi --into {run}", folder)[0]
        (verdict,) = records_of(f"dmft-run --error {ERROR_EV} {run}", folder, ok=(0, 1))
        path.write_text(json.dumps(verdict | {"cpu_s": verdict["cpu_s"] + start_s}))
    return json.loads(path.read_text())


def starts(folder):
    if not (folder / "model").exists():
        print(shell("sig-train archive.h5 --include-unconverged -o model", folder).stderr)
    commands = {
        "cold": "sig-init --cold next.extxyz",
        "learned": "sig-predict next.extxyz --model model --like run.abi | sig-init",
    }
    rows = []
    for volume_A3 in HELD_OUT_A3:
        for name, start in commands.items():
            run = f"{name}-{volume_A3}"
            prepare(folder, run, bcc_iron(volume_A3), MOST_SOLVES)
            verdict = timed(folder, run, start)
            label = f"{verdict['fixed_point_eV']:.3f} ± {verdict['fixed_point_error_eV']:.3f}"
            first_eV = f"{verdict['energies_eV'][0]:.3f}"
            seconds = f"{verdict['cpu_s']:.0f}"
            rows.append([volume_A3, name, verdict["converged"], verdict["solves"], seconds, first_eV, label])
    table(["Å³", "start", "converged", "solves", "CPU s", "first energy, eV", "label, eV"], rows)


if __name__ == "__main__":
    run_parts({"corpus": corpus, "starts": starts}, workdir("magnetism"))
