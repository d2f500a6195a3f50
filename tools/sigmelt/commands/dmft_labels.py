"""dmft-labels"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli, defaults
from libsigio.errors import Exit, InputError


def main(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RUN_OR_ARCHIVE", help="Read these runs, archives or records, or those named on stdin."
        ),
    ] = None,
    structure: cli.StructureFile = None,
    include_unconverged: Annotated[
        bool, typer.Option("--include-unconverged", help="Label unconverged runs too, as converged=F.")
    ] = False,
    error: cli.LabelError = defaults.ERROR_EV_PER_SITE,
    tolerance: cli.Tolerance = defaults.TOLERANCE,
    energy_tolerance: cli.EnergyTolerance = defaults.ENERGY_TOLERANCE_EV_PER_SITE,
    output: cli.Output = "-",
) -> Exit:
    """Print the energies of converged runs, with their errors and any complete forces, as extended XYZ."""
    from libsigio.convergence import Rule
    from libsigio.formats.frame_sets import open_frames
    from libsigio.frames import read_one_structure
    from libsigio.storage.files import check_outputs
    from sigmelt.dmft.collection import Collection

    paths = cli.paths_or_stdin(runs)
    check_outputs([output], [*paths, structure])
    if structure and len(paths) > 1:
        raise InputError(
            structure, "one structure cannot be that of several runs", "Label them one at a time"
        )
    supplied = read_one_structure(structure) if structure else None
    labels = Collection(Rule(tolerance, energy_tolerance, error), include_unconverged, supplied)
    for path in cli.progress(paths, "run"):
        labels.add(path)
    code = labels.finish()
    if labels.frames:
        with open_frames(output) as writer:
            writer.write(labels.frames)
    return code


run = cli.entry_point(main)
