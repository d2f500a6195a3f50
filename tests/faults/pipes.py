"""A tool that dies while the next one reads from it: in our Makefiles, and in the manual's pipes."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from commands import ENVIRONMENT
from in_process import shell
from training_fixtures import emt_frames, write_frames

from . import inputs
from .cases import made
from .states import require

_FRAMES = 60
# Stands in for the NequIP. It dies at a given frame, alone or with make, which leads its process group.
_DYING = """
import os, signal
from ase.calculators.emt import EMT

class Dying(EMT):
    left = int(os.environ["DIE_AT"])

    def calculate(self, *arguments, **options):
        self.left -= 1
        if self.left == 0:
            if os.environ["VICTIMS"] == "tool and make":
                os.kill(os.getpgrp(), signal.SIGKILL)
            os.kill(0 if os.environ["VICTIMS"] == "all" else os.getpid(), signal.SIGKILL)
        super().calculate(*arguments, **options)
"""
_STUDENT = "chain/student.eam.fs"


def _make(folder, die_at=0, victims=""):
    """Return the exit status, once all that make started has ended."""
    words = ["make", "-o", "chain/iron.nequip.zip", "TRAINING=frames.extxyz", f"TOOLS={folder}/bin", _STUDENT]
    environment = {**ENVIRONMENT, "DIE_AT": str(die_at), "VICTIMS": victims}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, start_new_session=True)
    return done.returncode


def _campaign(folder):
    shutil.rmtree(folder, ignore_errors=True)
    shell(f"sigmelt example melting {folder}")
    write_frames(folder / "frames.extxyz", emt_frames(_FRAMES, elements=("Cu",), repeats=(1, 1, 1)))
    for name in ("bin", "chain"):
        (folder / name).mkdir()
    (folder / "chain/iron.nequip.zip").touch()
    (folder / "dying.py").write_text(_DYING)
    real = Path(sys.executable).with_name("mlip-eval")
    (folder / "bin/mlip-eval").write_text(f'#!/bin/sh\nexec "{real}" "$@" --potential dying.py:Dying\n')
    (folder / "bin/mlip-eval").chmod(0o755)
    return folder


@cache
def _whole_student(root):
    require(_make(folder := _campaign(root / "melt")) == 0, "an unbroken make fails")
    return (folder / _STUDENT).read_bytes()


def kill_under_make(root, rng, turn, tally):
    whole, folder = _whole_student(root), _campaign(root / "melt")
    die_at, victims = rng.randrange(_FRAMES // 2, _FRAMES), ("tool and make", "tool", "all")[turn % 3]
    tally.about = f"{victims}, at frame {die_at}"
    require(_make(folder, die_at, victims) != 0, "make succeeded")
    tally.count("landed", "SIGKILL")
    require(_make(folder) == 0, "the rerun fails")
    require((folder / _STUDENT).read_bytes() == whole, "make took a fit to part of the frames for finished")


def cut_labels(root, rng, turn, tally):
    """What a killed tool leaves in a pipe is the start of its output. Half the cuts are between records."""
    folder, stages = made(inputs.alloys, root), ["cat labels.jsonl", "rhea-gate", "rhea-refs", "rhea-export"]
    last = 1 + turn % 3
    text = shell(" | ".join(stages[:last]), folder).stdout
    end = rng.randrange(len(text) // 2, len(text) - 1)
    end = text.rindex("\n", 0, end) + 1 if turn % 2 else end
    tally.about = f"{stages[last]} with {end} of {len(text)} characters"
    done = shell(stages[last], folder, ok=range(256), stdin=text[:end])
    # Past the gate, a subset may be meant.
    warned = last > 1 and "are missing" in done.stderr
    require(done.returncode in (2, 3) or warned, f"its status is {done.returncode}: {done.stderr}")


# Each with its usual number of trials.
PIPES = {"make chain": (kill_under_make, 3), "pipe of labels": (cut_labels, 12)}
