"""sig-select"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import CutOff, Exit, InputError
from sigmelt.sig.options import Like


def main(
    count: Annotated[
        int, typer.Option("-n", "--count", metavar="K", min=1, help="Choose this many structures.")
    ],
    structures: cli.Structures = "-",
    archive: Annotated[
        Path | None, typer.Option(metavar="A.h5", help="Choose what these finished runs cover least.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", metavar="MODEL", help="Choose where this model from sig-train is least sure."
        ),
    ] = None,
    like: Like = None,
    radius: Annotated[
        float,
        typer.Option(
            callback=cli.positive, help="Skip structures within this fingerprint distance of the archive."
        ),
    ] = 1e-5,
    seed: Annotated[int, typer.Option(min=0, help="Seed the sample that is drawn from a large set.")] = 0,
    elements: cli.Elements = None,
    partial: cli.Partial = False,
    output: cli.Output = "-",
) -> Exit:
    """Choose a diverse subset of structures, by k-medoids or by a model's uncertainty, as extended XYZ."""
    from libsigio.codes.registry import read_like
    from libsigio.formats.frame_sets import open_frames
    from libsigio.frames import read_frames
    from libsigio.storage.files import check_outputs
    from sigmelt.sig.selection import select

    check_outputs([output], [structures, archive, model, like])
    tally = cli.Tally()
    errors: list[InputError | OSError] = []
    frames = read_frames(structures, errors.append, partial, cli.symbols_of(elements))
    for error in errors:
        tally.fail(error)
    setup = read_like(like)
    trained = None
    order = None
    if model:
        from sigmelt.sig.learn.model import read_model
        from sigmelt.sig.learn.spins import MagneticOrder

        trained = read_model(model)
        order = MagneticOrder(like)
    found = select(
        frames,
        count,
        archive=archive,
        model=trained,
        like=setup,
        order=order,
        radius=radius,
        seed=seed,
        on_error=tally.fail,
    )
    tally.good = len(found.frames) + found.covered
    tally.stop_if_none_good()
    with open_frames(output) as writer:
        writer.is_whole = not any(isinstance(error, CutOff) for error in errors)
        writer.write(frame.text for frame in found.frames)
    known = "are covered by the archive" if archive else "are in the model's training set"
    skipped = f"; {found.covered} {known}" if archive or model else ""
    cli.say(f"chose {len(found.frames)} of {len(frames)} structures{skipped}")
    return tally.exit_code()


run = cli.entry_point(main)
