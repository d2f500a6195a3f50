"""dmft-converged"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli, defaults
from libsigio.errors import Exit


def main(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="RUN_OR_LOG", help="Read these run folders or logs, or those named on stdin."),
    ] = None,
    error: cli.LabelError = defaults.ERROR_EV_PER_SITE,
    tolerance: cli.Tolerance = defaults.TOLERANCE,
    energy_tolerance: cli.EnergyTolerance = defaults.ENERGY_TOLERANCE_EV_PER_SITE,
    plot: cli.RunsPlot = None,
    output: cli.Output = "-",
) -> Exit:
    """Say whether each run has converged, and whether runs of one structure are on one branch.

    The exit status is 0 only if all have converged, and 4 if those that have not are still running.
    """
    from libsigio.convergence import Rule
    from libsigio.storage.files import check_image_name, check_outputs
    from sigmelt.dmft.report import report
    from sigmelt.dmft.verdicts import assess

    paths = cli.paths_or_stdin(runs)
    check_image_name(plot)
    check_outputs([output, plot], paths)
    tally = cli.Tally()
    found = []
    for path in cli.progress(paths, "run"):
        with tally.item():
            found.append(assess(path, Rule(tolerance, energy_tolerance, error)))
    return report(found, output, plot, runs, tally)


run = cli.entry_point(main)
