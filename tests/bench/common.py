"""What the benchmarks share. They run the installed commands, as users do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared" / "data"
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def workdir(name):
    path = ROOT / "build" / "bench" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def shell(command, cwd, ok=(0,)):
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode not in ok:
        sys.exit(f"{command}\n{done.stderr}")
    return done.stdout


def read_records(text):
    return [json.loads(line) for line in text.splitlines()]


def best_seconds(function, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
