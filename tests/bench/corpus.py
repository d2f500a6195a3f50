"""Calculate the example's corpus in ABINIT, each run started from the earlier ones. Resumable; 2 core-hours.

Usage: python -m bench.corpus [feo] [fe] [nio]
"""

import gzip
import sys
from dataclasses import dataclass
from pathlib import Path

import gpaw_data
import msgspec
import numpy as np

from bench.common import workdir
from commands import EXAMPLE, read_records, records_of, shell
from crystals import rattled_fe, rattled_feo, rattled_nio
from libsigio.frames import format_frame


@dataclass(frozen=True)
class Material:
    template: str
    make: object
    volumes_A3: np.ndarray
    first_A3: float
    solves: int
    first_seed: int
    settling: int = (
        1  # the first runs get twice the solves, or 16 if cold, since all the rest start from them
    )


MATERIALS = {
    "feo": Material("run.abi", rattled_feo, np.linspace(10, 18, 100), 13, 8, 1000, settling=15),
    "fe": Material("corpus/fe.abi", rattled_fe, np.linspace(27, 31, 25), 29, 5, 2000),
    "nio": Material("corpus/nio.abi", rattled_nio, np.linspace(17.2, 19, 10), 18.1, 6, 3000),
}


def write_template(folder, name, solves, file_name):
    for element in ("Fe", "Ni", "O"):
        packed = (Path(gpaw_data.datapath()) / f"{element}.LDA.gz").read_bytes()
        (folder / f"{element}.xml").write_bytes(gzip.decompress(packed))
    text = (EXAMPLE / MATERIALS[name].template).read_text()
    (folder / file_name).write_text(text.replace("nstep2 25", f"nstep2 {solves}"))


def calculate(name, folder):
    material = MATERIALS[name]
    for done, k in enumerate(np.argsort(abs(material.volumes_A3 - material.first_A3))):
        run = f"{name}-{k:02d}"
        if (folder / f"{run}.jsonl").exists():
            continue
        structure = material.make(material.first_seed + k, material.volumes_A3[k])
        (folder / "next.extxyz").write_text(format_frame(structure, {"id": run}))
        warm = (folder / "archive.h5").exists()
        write_template(
            folder, name, max(material.solves * (1 + (done < material.settling)), 16 * (not warm)), "run.abi"
        )
        start = "sig-retrieve next.extxyz --archive archive.h5 --method weighted | sig-init"
        if not (folder / run / "run.abi").exists():
            shell(
                f"{start if warm else 'sig-init --cold next.extxyz'} --template run.abi --into {run}", folder
            )
        shell(f"dmft-run --fixed {run} -o verdict.jsonl", folder, ok=(0, 1))
        shell(f"sig-encode {run} -o archive.h5; rm -f {run}/*_WFK {run}/*_DEN", folder, ok=(0, 1))
        (folder / "verdict.jsonl").rename(folder / f"{run}.jsonl")


def polish(name, folder):
    """Strongly displaced cells lag behind their donors' double counting, and close the gap by 5% a solve."""
    verdicts = [read_records(path.read_text())[0] for path in sorted(folder.glob(f"{name}-*.jsonl"))]
    lagging = {v["id"]: v for v in verdicts if v["solves"] < 20 and v["residuals"][-1] > 0.018}
    if lagging:
        shell(
            "sed -i -E 's/^nstep3 [0-9]+/nstep3 32/' " + " ".join(f"{run}/run.abi" for run in lagging), folder
        )
        for verdict in records_of(f"dmft-run --fixed -j 2 {' '.join(lagging)}", folder, ok=(0, 1)):
            verdict["cpu_s"] += lagging[verdict["id"]]["cpu_s"]
            (folder / f"{verdict['id']}.jsonl").write_bytes(msgspec.json.encode(verdict))


def ship(name, folder):
    """Write the converged runs with 0.1 meV of precision, which is a hundredth of their noise."""
    verdicts = [read_records(path.read_text())[0] for path in sorted(folder.glob(f"{name}-*.jsonl"))]
    good = [verdict for verdict in verdicts if verdict["converged"]]
    records = records_of("sig-encode " + " ".join(verdict["id"] for verdict in good), folder)
    for record in records:
        for holder in (record, record["couplings"]):
            holder |= {key: np.round(holder[key], 4).tolist() for key in ("sigma_inf_eV", "legendre_eV")}
    lines = msgspec.json.Encoder().encode_lines(records)
    (EXAMPLE / "corpus" / f"{name}.jsonl.gz").write_bytes(gzip.compress(lines, mtime=0))
    residuals = [verdict["residuals"][-1] for verdict in good]
    print(f"{name}: {len(good)} of {len(verdicts)} converged, last residual", end=" ")
    print(f"{np.median(residuals):.3f} (median) and {max(residuals):.3f} (worst),", end=" ")
    print(f"{sum(verdict['cpu_s'] for verdict in verdicts) / 60:.0f} CPU minutes")


if __name__ == "__main__":
    for name in sys.argv[1:] or MATERIALS:
        calculate(name, workdir(f"corpus/{name}"))
        if name == "feo":
            polish(name, workdir(f"corpus/{name}"))
        ship(name, workdir(f"corpus/{name}"))
