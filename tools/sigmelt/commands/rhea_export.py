"""rhea-export"""

from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit
from sigmelt.rhea import options


def main(
    sources: options.Labels = None,
    a: Annotated[
        float | None,
        typer.Option(
            "--a",
            metavar="Å",
            callback=cli.positive,
            help="Write every cell with this lattice constant. The default is the labels' median.",
        ),
    ] = None,
    c_over_a: Annotated[
        float | None,
        typer.Option(
            callback=cli.positive,
            help="Write every hcp cell with this c/a. The default is the labels' median.",
        ),
    ] = None,
    relaxed: Annotated[
        bool,
        typer.Option("--relaxed", help="Give each cell its own relaxed size. The atoms stay on ideal sites."),
    ] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Write one cell per decoration, with its mean label.")
    ] = False,
    kind: options.WhichLabel = None,
    lattice: options.OneLattice = None,
    pool: options.Pool = False,
    output: cli.Output = "-",
) -> Exit:
    """Write ideal supercells of one parent lattice with their labels, for a cluster expansion."""
    from libsigio.formats.frame_sets import open_frames
    from libsigio.storage.files import check_outputs
    from sigmelt.rhea.analysis.collection import read_comparable
    from sigmelt.rhea.analysis.ideal_cells import common_constants, ideal_frame, merged

    if relaxed and (a or c_over_a):
        raise typer.BadParameter("--relaxed takes each cell's own size, so it excludes --a and --c-over-a")
    check_outputs([output], sources or [])
    tally = cli.Tally()
    labels = read_comparable(sources, lattice, kind, pool, tally)
    median_A, median_ratio = common_constants(labels)
    common = a or median_A, median_ratio and (c_over_a or median_ratio)
    with open_frames(output) as writer:
        for label in merged(labels) if merge else labels:
            text = ""
            own = (label.a_relaxed_A or 0, label.c_over_a_relaxed)
            with tally.item():
                text = ideal_frame(label, *(own if relaxed else common), is_mean=merge)
            writer.write([text])  # a full disk is not the fault of one label
        tally.stop_if_none_good()
    shape = f", covera={common[1]}" if common[1] else ""
    parent = f", supercells of ase.build.bulk(ELEMENT, {labels[0].lattice!r}, a={common[0]}{shape})"
    cli.say(f"wrote {tally.good} cells with their {labels[0].label_kind} energies{'' if relaxed else parent}")
    return tally.exit_code()


run = cli.entry_point(main)
