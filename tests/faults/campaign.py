"""Kill every command that writes, fill its disk and race it, and check that nothing is lost.

    PYTHONPATH=tests python -m faults.campaign [--parts kills,disk] [--seed N] [--scale X] [NAME...]

It needs Linux. A NAME picks the rows that start with it.
"""

import argparse
import math
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

# Before numpy is loaded: threads do not survive a fork.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("SIGMELT_CACHE", str(Path(__file__).resolve().parents[2] / "build" / "cache"))

from sigmelt.md import simulation
from sigmelt.overview import TOOLS

from . import disks, kills, pipes, writers
from .cases import CASES, subject_of
from .states import Broken

PARTS = "kills", "resumes", "disk", "writers", "pipes"
COLUMNS = "trials,landed,SIGKILL,SIGXFSZ,SIGTERM,SIGINT,SIGUSR1,no flock,refused,disk full,stdout full,races"


class Tally:
    def __init__(self):
        self.counts, self.failures, self.about = Counter(), [], ""

    def count(self, *names):
        self.counts.update(names)

    def attempt(self, trial, *arguments):
        self.about = ""
        self.count("trials")
        try:
            trial(*arguments, self)
        except Broken as broken:
            self.failures.append(f"{trial.__name__} ({self.about}): {broken}")


def trials_of(case, scale):
    """Yield each part's trial, and how often to make it."""

    def times(usual):
        return math.ceil(usual * scale * case.share / 10)

    yield "kills", kills.kill_once, times(10)
    yield "resumes", kills.change_and_resume, bool(case.changes)
    yield "disk", disks.fill_once, times(3)
    yield "disk", disks.fill_stdout, not case.command.startswith(("sigmelt", "sig-train", "mlip-train"))
    yield "writers", writers.race_once, times(3 if case.rival else 2 if case.locks else 1)


def show(name, counts, failed, cpu_s):
    cells = [f"{counts[column] or '':>{len(column)}}" for column in COLUMNS.split(",")]
    print(f"{name:24}", *cells, f"{failed:>6}", f"{cpu_s:5.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--parts", default=PARTS, type=lambda text: text.split(","), help=",".join(PARTS))
    parser.add_argument("--seed", default=0, type=int)
    parser.add_argument("--scale", default=1.0, type=float, help="times the usual number of trials")
    options = parser.parse_args()
    if missing := {tool for tool in TOOLS if not tool.startswith("abinitio-")} - {
        case.command.split()[0] for case in CASES.values()
    }:
        sys.exit(f"there is no case for {', '.join(missing)}")
    # So that runs this short are killed between checkpoints, and during them.
    simulation._SAVE_EVERY_S = 0.2

    def cases(root):
        for name in filter(chosen, CASES if set(options.parts) - {"pipes"} else []):
            subject, tally = subject_of(name, root), Tally()
            for part, trial, count in trials_of(subject.case, options.scale):
                for turn in range(count * (part in options.parts)):
                    rng = random.Random(f"{options.seed} {name} {trial.__name__} {turn}")
                    tally.attempt(trial, subject, rng, turn)
            yield name, tally
        for name in filter(chosen, pipes.PIPES if "pipes" in options.parts else []):
            tally, (trial, usual) = Tally(), pipes.PIPES[name]
            for turn in range(math.ceil(usual * options.scale)):
                tally.attempt(trial, root, random.Random(f"{options.seed} {turn}"), turn)
            yield name, tally

    def chosen(name):
        return name.startswith(tuple(options.names))

    print(f"{'':24}", *COLUMNS.split(","), "failed", "CPU s")
    total, failures, spent_s = Counter(), [], 0
    with tempfile.TemporaryDirectory() as root:
        for name, tally in cases(Path(root)):
            show(name, tally.counts, len(tally.failures), -spent_s + (spent_s := sum(os.times()[:4])))
            total += tally.counts
            failures += [f"{name}: {failure}" for failure in tally.failures]
    show("all", total, len(failures), spent_s)
    sys.exit("\n".join(failures) or (0 if total else "nothing was chosen"))


if __name__ == "__main__":
    main()
