"""sig-retrieve"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from sigmelt.sig.options import Like, Manifest, Method


def main(
    archive: Annotated[
        Path, typer.Option(metavar="A.h5", help="Take the donors from this archive of sig-encode.")
    ],
    structures: cli.Structures = "-",
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="Choose the donors in this way.")
    ] = Method.nearest,
    like: Like = None,
    fallback: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Predict wherever no donor is close and compatible.")
    ] = None,
    manifest: Manifest = None,
    k: Annotated[
        int, typer.Option("-k", "--donors", min=1, help="Blend so many donors with --method weighted.")
    ] = 4,
    batch: Annotated[
        str | None, typer.Option(help="Use this batch with --method batch.  [default: the frame's]")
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
    other_states: Annotated[
        bool,
        typer.Option(
            "--other-states",
            help="If the archive lacks the temperature, U or J of --like, carry Σ over from the nearest.",
        ),
    ] = False,
    copy_mu: Annotated[bool, typer.Option("--copy-mu", help="Do not correct the donors' μ.")] = False,
    elements: cli.Elements = None,
    partial: cli.Partial = False,
    output: cli.Output = "-",
) -> Exit:
    """Build a start for each structure from its nearest finished runs."""
    from libsigio.archive import Archive
    from libsigio.codes.registry import read_like
    from libsigio.formats.jsonl import to_line
    from libsigio.frames import read_frames
    from libsigio.storage.files import check_outputs, open_output
    from sigmelt.sig.holdout import read_holdout
    from sigmelt.sig.retrieval import Query, Retriever

    if other_states and not like:
        raise InputError(
            "--other-states", "no state is named to carry Σ to", "Name a run or input with --like"
        )
    check_outputs([output], [structures, archive, like, fallback, manifest])
    setup = read_like(like)
    tally = cli.Tally()
    holdout = read_holdout(manifest) if manifest else None
    admitted = (lambda group: ~holdout.holds(group.volumes_A3_per_atom)) if holdout else None
    query = Query(method, k, setup, batch, exclude_self, other_cells, not copy_mu, admitted, other_states)
    history = [cli.provenance() | ({"holdout_sha256": holdout.sha256} if holdout else {})]
    with Archive(archive) as opened, open_output(output) as stream:
        retrieve = Retriever(opened, query)
        either = None
        if fallback:
            from sigmelt.sig.learn.model import read_model
            from sigmelt.sig.learn.spins import MagneticOrder
            from sigmelt.sig.transfer.fallback import Fallback

            either = Fallback(retrieve, read_model(fallback), setup, holdout, MagneticOrder(like))
        for frame in cli.progress(
            read_frames(structures, tally.fail, partial, cli.symbols_of(elements)), "structure"
        ):
            line = b""
            with tally.item():
                record = (either or retrieve)(frame)
                record.history = history
                line = to_line(record)
            stream.write(line)  # a full disk is not the fault of one structure
        for note in [*retrieve.notes, *(either.predict.notes if either else [])]:
            cli.say(note)
        tally.stop_if_none_good()
    return tally.exit_code()


run = cli.entry_point(main)
