"""What the benchmarks share."""

import time

from commands import ROOT

SHARED = ROOT.parent / "shared" / "data"


def workdir(name):
    path = ROOT / "build" / "bench" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def best_seconds(function, repeats=3):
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
