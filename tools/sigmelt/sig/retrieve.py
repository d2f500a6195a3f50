"""sig-retrieve"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit

from .options import Like, Method


def main(
    archive: Annotated[Path, typer.Option(metavar="A.h5", help="The finished runs, from sig-encode.")],
    structures: cli.Structures = "-",
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="How donors are chosen.")
    ] = Method.nearest,
    like: Like = None,
    k: Annotated[int, typer.Option("-k", "--donors", min=1, help="Donors for --method weighted.")] = 4,
    batch: Annotated[
        str | None, typer.Option(help="The batch for --method batch.  [default: the frame's]")
    ] = None,
    exclude_self: Annotated[
        bool,
        typer.Option(
            "--exclude-self", help="Skip a donor that is the structure itself, to test the archive."
        ),
    ] = False,
    other_cells: Annotated[
        bool,
        typer.Option("--other-cells", help="Allow donors with more or fewer atoms, in the same proportions."),
    ] = False,
    copy_mu: Annotated[bool, typer.Option("--copy-mu", help="Do not correct the donors' μ.")] = False,
    output: cli.Output = "-",
    version: cli.Version = False,
) -> Exit:
    """Build a start for each structure from its nearest finished runs."""
    from libsigio.archive import Archive
    from libsigio.codes.registry import code_of
    from libsigio.files import open_output
    from libsigio.frames import read_frames
    from libsigio.records import to_line

    from .retrieval import Query, Retriever

    setup = code_of(like)[1].read_setup(like) if like else None
    query, tally = Query(method, k, setup, batch, exclude_self, other_cells, not copy_mu), cli.Tally()
    with Archive(archive) as opened, open_output(output) as stream:
        retrieve = Retriever(opened, query)
        for frame in cli.progress(read_frames(structures, tally.fail), "structure"):
            with tally.item():
                record = retrieve(frame)
                record.history = [cli.provenance()]
                stream.write(to_line(record))
        for note in retrieve.notes:
            cli.say(note)
        tally.stop_if_none_good()
    return tally.exit_code()


def run() -> None:
    cli.run_command(main)
