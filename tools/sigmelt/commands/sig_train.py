"""sig-train"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from sigmelt.sig.options import Device, Like, Manifest, Network


def main(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Write the model to this file.")
    ],
    archives: Annotated[
        list[Path] | None,
        typer.Argument(metavar="ARCHIVE", help="Learn from these archives or records. - is stdin."),
    ] = None,
    like: Like = None,
    manifest: Manifest = None,
    network: Annotated[
        Network,
        typer.Option(
            case_sensitive=False,
            help="Say whether a neural network corrects the fit. With auto it does where that helps.",
        ),
    ] = Network.auto,
    epochs: Annotated[int, typer.Option(min=1, help="The network trains for at most so many epochs.")] = 100,
    include_unconverged: Annotated[
        bool, typer.Option("--include-unconverged", help="Learn from unconverged runs too.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="The same seed gives the same model.")] = 0,
    device: Device = "cpu",
) -> Exit:
    """Fit a covariant, causal model of the self-energy and μ to finished runs."""
    from dataclasses import replace

    from libsigio.codes.registry import read_like
    from libsigio.records import read_sigmas
    from libsigio.storage.files import check_outputs
    from sigmelt.sig.holdout import read_holdout
    from sigmelt.sig.learn.model import read_model, write_model
    from sigmelt.sig.learn.training import Settings, train
    from sigmelt.sig.scoring import error_table

    if device != "cpu":
        from sigmelt.potentials.devices import chosen_device

        chosen_device(device)
    holdout = read_holdout(manifest) if manifest else None
    if str(output) == "-":
        raise InputError(output, "a model cannot go to stdout", "Give -o the name of a file")
    check_outputs([output], [*(archives or []), like, manifest])
    # Reading it also keeps a slip of the hand from replacing an archive.
    if output.exists() and output.stat().st_size:
        earlier = read_model(output, "Give -o a new name: only a model is replaced").holdout
        if holdout and earlier and earlier != holdout:
            raise InputError(
                output, "it was trained with another manifest", "Restore that, or use a new name"
            )
    setup = read_like(like)
    tally = cli.Tally()
    records = [record for path in archives or [Path("-")] for record in read_sigmas(path, tally.fail)]
    model = train(
        records, Settings(setup, holdout, include_unconverged, network, epochs, seed, device, cli.say)
    )
    write_model(output, replace(model, history=[cli.provenance()]))
    cli.say(
        "\n  ".join(
            ["errors on held-out groups of similar structures:", *error_table(model.calibration.scores)]
        )
    )
    return tally.exit_code()


run = cli.entry_point(main)
