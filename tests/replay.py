"""Replaying a stopping rule on the table of ABINIT runs in ../shared."""

import csv
from collections import defaultdict

from libsigio.codes.abinit.log import SETTLED_DENSITY_RESIDUAL
from libsigio.convergence import residual
from libsigio.dmft.runs import Solve


def logged_runs(shared):
    rows = defaultdict(lambda: defaultdict(list))
    with (shared / "abinit" / "iterations.csv").open() as stream:
        for row in csv.DictReader(stream):
            rows[row["run"]][int(row["iteration"])].append(row)
    return {
        name: [
            Solve(
                number,
                tuple(float(site["n_imp"]) for site in sites),
                tuple(float(site["n_lat"]) for site in sites),
                float(sites[0]["etot_eV"]),
                float(sites[0]["mu_eV"]),
                float(sites[0]["density_residual"]) / SETTLED_DENSITY_RESIDUAL,
            )
            for number, sites in steps.items()
        ]
        for name, steps in rows.items()
    }


def early_stops(runs, may_stop):
    """Return the runs stopped before a later solve failed, the runs stopped, and the solves spent."""
    early = stopped = spent = 0
    for solves in runs.values():
        stop = next((k for k in range(1, len(solves) + 1) if may_stop(solves[:k])), None)
        early += stop is not None and any(residual(solve) >= 0.05 for solve in solves[stop:])
        stopped += stop is not None
        spent += stop or len(solves)
    return early, stopped, spent
