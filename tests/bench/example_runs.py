"""Calculate the finished runs that the warm-start example comes with, and its new structure. 2 minutes."""

import gzip
import re
import shutil

from bench.common import workdir
from commands import EXAMPLE, shell
from crystals import rattled_feo
from libsigio.frames import format_frame

VOLUMES_A3 = (12.6, 12.9, 13.2, 13.5)
WANTED = re.compile(
    r"\.Version \S+ of ABINIT|== DATASET|Correlated Atom *\d+\s*$|Nb of Corr\. elec\. from G\("
    r"|=  Solve impurity|Final  value for Fermi level|^ ETOT|Calculation completed"
)


def excerpt(log):
    """Keep the echo of the input and the lines that say how the run converged: 1% of the log."""
    lines, kept, in_echo = log.splitlines(), ["An excerpt of ABINIT's log."], False
    for line in lines:
        starts = "echo values of preprocessed input variables" in line
        if in_echo or starts or WANTED.search(line):
            kept.append(line)
        in_echo = starts or (in_echo and "=" * 40 not in line)
    return "\n".join([*kept, ""])


def main():
    folder = workdir("example-runs")
    if not (folder / "run.abi").exists():
        shell("sigmelt example warmstart . && rm -r done", folder)
        frames = (format_frame(rattled_feo(k, v), {"id": f"feo-{v}"}) for k, v in enumerate(VOLUMES_A3))
        (folder / "donors.extxyz").write_text("".join(frames))
        shell("sig-init --cold donors.extxyz --template run.abi --into 'done/{id}'", folder)
    shell("dmft-run --fixed -j 2 done/*", folder)
    for run in (folder / "done").iterdir():
        kept = EXAMPLE / "done" / run.name
        kept.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run / "run.abi", kept / "run.abi")
        files = {path.name: path.read_bytes() for path in run.glob("*Self-omega*")}
        files["run.log"] = excerpt((run / "run.log").read_text(errors="replace")).encode()
        for name, content in files.items():
            (kept / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))
    (EXAMPLE / "new.extxyz").write_text(format_frame(rattled_feo(10), {"id": "new"}))


if __name__ == "__main__":
    main()
