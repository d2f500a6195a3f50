"""Running the installed commands as a user's shell does."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "tools" / "sigmelt" / "examples" / "warmstart"
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(command, cwd=None, ok=(0,), stdin=""):
    """Return the finished process, whose exit status must be one of `ok`."""
    words = ["bash", "-o", "pipefail", "-c", command]
    done = subprocess.run(words, cwd=cwd, env=ENVIRONMENT, input=stdin, capture_output=True, text=True)
    if done.returncode not in ok or "Traceback" in done.stderr:
        raise AssertionError(f"{command}\nexit status {done.returncode}\n{done.stderr}")
    return done


def read_records(text):
    return [json.loads(line) for line in text.splitlines()]


def records_of(command, cwd=None, ok=(0,)):
    return read_records(shell(command, cwd, ok).stdout)
