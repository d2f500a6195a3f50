"""dmft-labels"""

from typing import Annotated

import typer

from libsigio import cli, defaults
from libsigio.errors import Exit, InputError


def main(
    runs: cli.Runs = None,
    structure: cli.StructureFile = None,
    include_unconverged: Annotated[
        bool, typer.Option("--include-unconverged", help="Label those too; their frames say converged=F.")
    ] = False,
    tolerance: cli.Tolerance = defaults.TOLERANCE,
    energy_tolerance: cli.EnergyTolerance = defaults.ENERGY_TOLERANCE_EV_PER_SITE,
    output: cli.Output = "-",
    version: cli.Version = False,
) -> Exit:
    """Print the energies of converged runs, with complete forces where there are any, as extended XYZ."""
    from libsigio.convergence import Rule
    from libsigio.formats.frame_sets import open_frames
    from libsigio.frames import read_one_structure
    from libsigio.storage.files import check_outputs
    from sigmelt.dmft.harvest import labelled_frame
    from sigmelt.dmft.verdicts import assess, mark_branches, overall, summary

    paths = cli.paths_or_stdin(runs)
    tally = cli.Tally()
    check_outputs([output], [*paths, structure])
    if structure and len(paths) > 1:
        raise InputError(
            structure, "one structure cannot be that of several runs", "Label them one at a time"
        )
    supplied = read_one_structure(structure) if structure else None
    kept = []
    withheld = []
    for path in cli.progress(paths, "run"):
        with tally.item():
            found = assess(path, Rule(tolerance, energy_tolerance))
            # The files of a running job may be from different steps.
            if found.verdict.running or not (found.verdict.converged or include_unconverged):
                cli.say(f"withheld {summary(found.verdict)}")
                found.verdict.converged = False
                withheld.append(found.verdict)
            else:
                kept.append((found, labelled_frame(path, found, supplied)))
    tally.stop_if_none_good()
    for message in mark_branches([found for found, _ in kept]):
        cli.say(message)
    if kept:
        with open_frames(output) as writer:
            writer.write(text for _, text in kept)
    return tally.exit_code(overall(withheld))


def run() -> None:
    cli.run_command(main)
