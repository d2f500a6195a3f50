"""Every command that writes, and what an unbroken run of it leaves."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from alloys import EMT_NAME
from edmft_fixtures import FAKE_COMMAND
from in_process import shell

from . import inputs
from .inputs import COEX, SAMPLE
from .jobs import Job
from .states import (
    check_all_or_nothing,
    check_finished,
    check_interrupted,
    check_said,
    require,
    snapshot,
)


@dataclass(frozen=True)
class Case:
    inputs: Callable[[Path], None]
    command: str
    # How many trials of each kind, in tenths of the usual number.
    share: int = 10
    # Another command with the same target.
    rival: str | None = None
    # A run folder whose files change together.
    folder: str | None = None
    # For one that resumes: the function that does a unit of work, and changes that it must refuse.
    work: str | None = None
    changes: tuple[tuple[str, str], ...] = ()
    locks: bool = False


class Subject:
    """A case, with its folder before and after an unbroken run."""

    moments = ("call", "cpu", "call", "byte", "cpu")

    def __init__(self, case, root):
        self.case, self.root, self.command = case, root, case.command
        self.before = snapshot(folder := self.fresh())
        # Once in this process, so that the forks have its imports and kernels.
        shell(self.command, folder, ok=(0, 1))
        folder, began = self.fresh(), time.monotonic()
        self.unbroken = self.start(folder).wait()
        self.clock_s, self.after = time.monotonic() - began, snapshot(folder)
        written = [name for name, digest in self.after.items() if self.before.get(name) != digest]
        self.sizes = [(folder / name).stat().st_size for name in sorted(written)]
        require(written and self.unbroken.status in (0, 1), f"{self.command}: {self.unbroken.said}")

    def fresh(self, folder=None):
        """Return a folder with the inputs, and with an earlier file under the output's name."""
        shutil.rmtree(folder := folder or self.root / "trial", ignore_errors=True)
        shutil.copytree(made(self.case.inputs, self.root), folder, symlinks=True)
        for name in re.findall(r"\bout\.[\w.]+", self.command):
            (folder / name).write_text("earlier\n")
        return folder

    def start(self, folder, kill=None, command=None, **options):
        return Job(command or self.command, folder, kill, work=self.case.work, **options)

    def check_interrupted(self, folder):
        check_interrupted(state := snapshot(folder), self.before, self.after)
        if self.case.folder:
            check_all_or_nothing(state, self.before, self.after, self.case.folder)

    def check_finished(self, folder):
        check_finished(snapshot(folder), self.after)

    def rerun(self, folder, **options):
        job = self.start(folder, **options).wait()
        check_said(job)
        require(job.status == self.unbroken.status, f"the rerun's status is {job.status}: {job.said[-300:]}")
        self.check_finished(folder)
        return job


class SolverSubject(Subject):
    """A solver that is started twice logs more, so its folder is judged by what it must keep."""

    moments = ("call", "clock")

    def check_interrupted(self, folder):
        log = folder / "run/info.iterate"
        self._logged = log.read_bytes() if log.exists() else b""

    def check_finished(self, folder):
        state = snapshot(folder)
        log = (folder / "run/info.iterate").read_bytes()
        require(log.startswith(vars(self).pop("_logged", b"")), "solves were lost")
        require(state["run/params.dat"] == self.before["run/params.dat"], "params.dat is not restored")
        require('"converged":true' in (folder / "out.jsonl").read_text(), "it has not converged")
        left = [name for name in state if Path(name).name.startswith(".")]
        require(not left, f"{left} are left")


@cache
def made(fill, root):
    (folder := root / fill.__name__).mkdir()
    fill(folder)
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))  # or the runs would seem to be going on
    return folder


def subject_of(name, root):
    return (SolverSubject if name == "dmft-run eDMFT" else Subject)(CASES[name], root)


_BLOCK = "sigmelt.md.simulation:Stage._compute"
_FRAME = "sigmelt.rhea.correction.job.complete"
_TINY = "--cutoff 3.2 --layers 1 --features 4 --l-max 0 --epochs 3"
_SOLVER = shlex.quote(shlex.join([*FAKE_COMMAND, "0.02"]))
_TEMPLATE = "--template run.abi --into"

CASES = {
    "sigmelt example": Case(inputs.nothing, "sigmelt example melting melt", folder="melt", locks=True),
    "sig-encode records": Case(inputs.runs, "sig-encode done -o out.jsonl.gz"),
    "sig-encode archive": Case(
        inputs.sigmas, "sig-encode b.jsonl -o a.h5", 20, "sig-encode c.jsonl -o a.h5", locks=True
    ),
    "sig-view": Case(inputs.sigmas, "sig-view a.h5 -o out.jsonl", rival="sig-view b.jsonl -o out.jsonl"),
    "sig-select": Case(inputs.sigmas, "sig-select new.extxyz -n 3 -o out.extxyz"),
    "sig-retrieve": Case(inputs.sigmas, "sig-retrieve new.extxyz --archive a.h5 -o out.jsonl"),
    "sig-train": Case(inputs.sigmas, "sig-train a.h5 --network never -o b.model", 5),
    "sig-predict": Case(inputs.sigmas, "sig-predict new.extxyz --model a.model -o out.jsonl"),
    "sig-score": Case(inputs.sigmas, "sig-score guess.jsonl truth.jsonl -o out.jsonl"),
    "sig-init eDMFT": Case(
        inputs.edmft,
        "sig-init start.jsonl --into run",
        30,
        "sig-init rival.jsonl --into run",
        "run",
        locks=True,
    ),
    "sig-init solid_dmft": Case(
        inputs.solid_dmft, "sig-init start.jsonl --into run", 20, "sig-init --cold --into run", "run"
    ),
    "sig-init ABINIT, new": Case(
        inputs.abinit,
        f"sig-init start.jsonl {_TEMPLATE} new",
        20,
        f"sig-init rival.jsonl {_TEMPLATE} new",
        "new",
    ),
    "sig-init ABINIT, cold": Case(
        inputs.abinit, "sig-init --cold --into warm", 20, f"sig-init rival.jsonl {_TEMPLATE} warm", "warm"
    ),
    "dmft-run eDMFT": Case(inputs.runs, f"dmft-run run --command {_SOLVER} -o out.jsonl", 12, locks=True),
    # The solver ends at once, so this is about the files that a resume rewrites.
    "dmft-run ABINIT": Case(inputs.abinit, "dmft-run begun --fixed --command true", folder="begun"),
    "dmft-converged": Case(inputs.runs, "dmft-converged done -o out.jsonl"),
    "dmft-labels": Case(inputs.runs, "dmft-labels done -o out.extxyz"),
    "rhea-correct fit": Case(
        inputs.alloys,
        "rhea-correct frames.extxyz --save fit.h5 -o out.jsonl",
        work=_FRAME,
        changes=(("frames.", "few."), ("--save", "--lattice fcc --save")),
        locks=True,
    ),
    "rhea-correct potential": Case(
        inputs.alloys,
        f"rhea-correct few.extxyz --surrogate {EMT_NAME} -o out.jsonl",
        work=_FRAME,
        changes=(("few.", "frames."), (EMT_NAME, "self")),
    ),
    "rhea-gate": Case(inputs.alloys, "rhea-gate labels.jsonl -o out.jsonl"),
    "rhea-refs": Case(inputs.alloys, "rhea-refs labels.jsonl -o out.jsonl"),
    "rhea-score": Case(inputs.alloys, "rhea-score labels.jsonl --field e_dft_eV_per_atom -o out.jsonl"),
    "rhea-export": Case(inputs.alloys, "rhea-export labels.jsonl -o out.extxyz"),
    "mlip-collect": Case(inputs.copper, "mlip-collect frames.extxyz -o out.extxyz"),
    "mlip-eval": Case(
        inputs.spheres,
        "mlip-eval solid.extxyz --potential hard.eam.fs -o out.extxyz",
        work="sigmelt.mlip.journal.calculated",
        changes=(("hard.", "soft."),),
        locks=True,
    ),
    "mlip-sample": Case(
        inputs.spheres,
        f"{SAMPLE} --phase solid --atoms 32 -n 3 -o out.extxyz",
        6,
        work=_BLOCK,
        changes=(("soft.", "hard."), ("-n 3", "-n 3 --seed 1")),
        locks=True,
    ),
    "coex-fit": Case(inputs.spheres, "coex-fit points.jsonl --at 150 --plot out.png -o out.jsonl", 5),
    "fep-audit": Case(
        inputs.spheres,
        "fep-audit solid.extxyz liquid.extxyz --sampled soft.eam.fs --target hard.eam.fs"
        " --temperature 1000 -o out.jsonl",
        5,
    ),
    "coex-run": Case(
        inputs.coexistence,
        f"{COEX} --max-time 9 -o out.jsonl",
        7,
        work=_BLOCK,
        changes=(("fcc", "hcp"), ("--atoms 800", "--atoms 900")),
        locks=True,
    ),
    "mlip-train eam": Case(inputs.copper, "mlip-train frames.extxyz --model eam --cutoff 4 -o out.eam.fs", 5),
    "mlip-train nequip": Case(
        inputs.copper,
        f"mlip-train frames.extxyz {_TINY} --test-frames out.extxyz -o out.nequip.zip",
        5,
        work="sigmelt.mlip.fit.nequip.loop:Trainer.advance",
        changes=(("frames.", "few."), ("--epochs 3", "--epochs 4")),
    ),
}
