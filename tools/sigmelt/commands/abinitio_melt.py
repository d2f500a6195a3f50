"""abinitio-melt"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit
from sigmelt.abinitio.options import COEX_ATOMS, ERROR_PERCENT, CoexAtoms, Error
from sigmelt.md import options


def main(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="Read the network and the labels in this folder from abinitio-next."
        ),
    ],
    workdir: Annotated[
        Path, typer.Option(metavar="DIR", help="Keep the student, its coexistence run and its audits here.")
    ],
    lattice: options.Lattice,
    pressure: options.Pressure,
    element: options.Element = None,
    error: Error = ERROR_PERCENT,
    coex_atoms: CoexAtoms = COEX_ATOMS,
    plot: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Draw the error budget in this image.")
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="POINTS", help="Draw the melting points in this file beside it.")
    ] = None,
    seed: cli.Seed = 0,
    output: cli.Output = "-",
) -> Exit:
    """Find the melting point of a campaign's labels, with an error budget.

    It melts the student, an EAM fitted to the campaign's network, and corrects that to the network and then
    to the labels by free-energy perturbation. It computes no label. Where a step gives no number, the record
    says why and the exit status is 1. If the run is interrupted the status is 75, and the same command
    resumes.
    """
    from libsigio.formats.jsonl import to_line
    from libsigio.formats.melting_point import read_points
    from libsigio.storage.files import check_image_name, check_outputs, open_output
    from sigmelt.abinitio.data import Data
    from sigmelt.abinitio.result import melting_point, summary
    from sigmelt.abinitio.steps import State

    check_image_name(plot)
    check_outputs([output, plot], [compare, lattice, *data.glob("*")])
    others = list(read_points(compare)) if compare else []
    state = State.of(element, lattice, pressure or 0.0, seed)
    point = melting_point(Data(data), workdir, state, error / 100, coex_atoms)
    with open_output(output) as stream:
        stream.write(to_line(point))
    cli.say(summary(point))
    if plot and point.tm_K:
        from sigmelt.abinitio.plot import plot_budget

        plot_budget(plot, point, others)
    return Exit.DONE if point.tm_K else Exit.NO


run = cli.entry_point(main)
