"""sig-predict"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit
from sigmelt.sig.options import Device, Like, OrbitalFrame


def main(
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="Use this model from sig-train.")],
    structures: cli.Structures = "-",
    like: Like = None,
    orbital_frame: Annotated[
        OrbitalFrame | None,
        typer.Option(
            case_sensitive=False,
            help="Give Σ on these orbital axes, not those of --like or of the model.",
        ),
    ] = None,
    min_coverage: Annotated[
        float, typer.Option(min=0, max=1, help="Withhold predictions whose coverage is lower.")
    ] = 0,
    device: Device = "cpu",
    elements: cli.Elements = None,
    partial: cli.Partial = False,
    output: cli.Output = "-",
) -> Exit:
    """Predict a start for each structure, with its coverage and uncertainty."""
    from libsigio.codes.registry import read_like
    from libsigio.formats.jsonl import to_line
    from libsigio.frames import read_frames
    from libsigio.storage.files import check_outputs, open_output
    from sigmelt.sig.learn.model import read_model
    from sigmelt.sig.learn.prediction import Predictor
    from sigmelt.sig.learn.spins import MagneticOrder

    check_outputs([output], [structures, model, like])
    setup = read_like(like)
    order = MagneticOrder(like)
    predict = Predictor(
        read_model(model), setup, orbital_frame.value if orbital_frame else None, device, order
    )
    tally = cli.Tally()
    history = [cli.provenance()]
    withheld = 0
    with open_output(output) as stream:
        for record in predict(
            cli.progress(read_frames(structures, tally.fail, partial, cli.symbols_of(elements)), "structure"),
            tally.fail,
        ):
            tally.good += 1
            record.history = history
            coverage = record.coverage or 0
            if coverage < min_coverage:
                cli.say(f"withheld {record.where}: its coverage is {coverage:.2f}")
                withheld += 1
            else:
                stream.write(to_line(record))
        tally.stop_if_none_good()
        for note in predict.notes:
            cli.say(note)
        if withheld == tally.good:
            # From inside the block, so that an earlier file is not emptied.
            raise SystemExit(tally.exit_code(Exit.NO))
    return tally.exit_code(Exit.NO if withheld else Exit.DONE)


run = cli.entry_point(main)
