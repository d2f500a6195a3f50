"""Install the last commit as users do, and run the three examples: `make installs`.

`python -m installs wheel` or `git` tries one way alone. Everything happens in a temporary folder.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.common import run_parts, table
from commands import ROOT
from libsigio.codes.abinit.job import find_program

# For each example: what makes it small, and what it must leave.
EXAMPLES = {
    "warmstart": ("all predicted.jsonl RUNS=runs/new-warm", "labels.extxyz residuals.png predicted.jsonl"),
    "labels": ("SHARDS=1", "cells.extxyz gate.png hull.png"),
    # With 800 atoms the solid changes its structure.
    "melting": ("COEX='--atoms 1000 --error 100' FRAMES=60", "curve.jsonl curve.png audit.jsonl"),
}


class User:
    """Someone with Python, ABINIT and the system's programs, who has never seen the checkout."""

    def __init__(self, folder):
        self.folder, self.rows = folder, []
        abinit = find_program() or sys.exit("ABINIT is needed: run `make install`, or put abinit on PATH")
        (folder / "bin").mkdir()
        (folder / "bin" / "abinit").symlink_to(Path(abinit).resolve())
        others = [name for name in os.get_exec_path() if not Path(name).is_relative_to(ROOT)]
        others = [name for name in others if not shutil.which("sigmelt", path=name)]
        self.environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "MAKE"))},
            "PATH": os.pathsep.join([str(folder / "bin"), *others]),
            "SIGMELT_CACHE": str(folder / "cache"),
            "OMP_NUM_THREADS": "1",
        }
        self.step("environment", f"'{Path(sys.executable).resolve()}' -m venv env")

    def step(self, name, command, only_ours=False):
        start, before = time.perf_counter(), _cpu_seconds()
        options = {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL, "text": True}
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", command], capture_output=True, **options)
        if done.returncode:
            sys.exit(f"{command}\nexit status {done.returncode}\n{done.stdout}{done.stderr}")
        if only_ours and (others := [line for line in done.stderr.splitlines() if not OURS.match(line)]):
            sys.exit("\n".join([f"{command}\nwrote more than our own messages:", *others]))
        self.rows.append([name, f"{time.perf_counter() - start:.0f}", f"{_cpu_seconds() - before:.0f}"])
        print("{}: {} s, {} CPU s".format(*self.rows[-1]), file=sys.stderr)
        return done.stdout

    def install(self, requirement):
        """By plain pip, so with the newest dependencies that our ranges allow."""
        self.step("install", f"env/bin/pip install -q --no-compile '{requirement}'")
        # As pip would have, for our own files.
        self.step("compile", "env/bin/python -m compileall -q env/lib/*/site-packages/{libsigio,sigmelt}")

    def use(self):
        scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
        printed = self.step("--version", "\n".join(f"env/bin/{name} --version" for name in scripts))
        _require(printed.split()[::2] == list(scripts), printed)
        printed = self.step("completion", COMPLETE)
        _require(printed.split() == ["--matsubara"], printed)
        for name, (variables, results) in EXAMPLES.items():
            self.step(f"write {name}", f"env/bin/sigmelt example {name} {name}")
            _require(not list((self.folder / name).rglob("__pycache__")), f"{name} came with __pycache__")
            self.step(f"make {name}", f"make -C {name} {variables}; cd {name}; ls {results}", True)
        self.step("NequIP", NEQUIP, True)
        for name in ("warmstart/verdicts.jsonl", "melting/curve.jsonl", "melting/audit.jsonl"):
            record = json.loads((self.folder / name).read_text())
            print(name, {key: record[key] for key in ("solves", "tm_K", "delta_tm_K") if key in record})
        table(["step", "s", "CPU s"], self.rows)
        size = sum(path.lstat().st_size for path in (self.folder / "env").rglob("*"))
        print(f"The environment has {size / 1e9:.2f} GB.\n")


NEQUIP = """
env/bin/mlip-train labels/frames.extxyz --epochs 2 -o taw.nequip.zip
for engine in fused stock; do
  env/bin/mlip-eval labels/frames.extxyz --potential taw.nequip.zip --engine $engine -o $engine.extxyz
done
"""
# A message starts with its command's name, and its later lines are indented.
OURS = re.compile(r"(sigmelt|(sig|dmft|rhea|mlip|coex|fep|abinitio)-[a-z]+): |  |$")
COMPLETE = """
PATH=$PWD/env/bin:$PATH
eval "$(sigmelt completion bash)"
COMP_WORDS=(sig-view --mat) COMP_CWORD=1
_sig_view_completion sig-view
echo "${COMPREPLY[@]}"
"""


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _require(condition, message):
    if not condition:
        sys.exit(message)


def wheel():
    with TemporaryDirectory() as folder:
        user = User(Path(folder))
        user.step("build", f"git clone -q '{ROOT}' source; env/bin/pip wheel -q --no-deps ./source")
        names = user.step("list", "git -C source ls-files libsigio tools; rm -rf source").splitlines()
        (built,) = user.folder.glob("*.whl")
        packed = {name for name in zipfile.ZipFile(built).namelist() if ".dist-info/" not in name}
        odd = packed ^ {name.removeprefix("tools/") for name in names}
        _require(not odd, f"in only one of the wheel and the repository: {sorted(odd)}")
        print(f"{built.name} has {len(packed)} files in {built.stat().st_size / 1e6:.2f} MB.")
        user.install(f"{built}[paw]")
        user.use()


def git():
    with TemporaryDirectory() as folder:
        user = User(Path(folder))
        user.install(f"sigmelt[paw] @ git+{ROOT.as_uri()}")
        user.use()


if __name__ == "__main__":
    run_parts({"wheel": wheel, "git": git})
