"""mlip-train"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from libsigio.reading.frame_options import LabelKeys, reads_frames
from libsigio.storage.files import check_image_name, check_outputs, check_text_name, open_output, writer_lock
from sigmelt.mlip.fit.settings import Architecture, Model, Training, Weights
from sigmelt.screening.options import Screen

if TYPE_CHECKING:
    from libsigio.labelled import Labelled
    from sigmelt.mlip.fit.split import Split

_PACKAGE_ENDING = ".nequip.zip"


def _shares(text: str) -> list[float]:
    try:
        training, validation, test = shares = [float(word) / 100 for word in text.split("/")]
        if not (training > 0 and validation >= 0 and test >= 0 and abs(sum(shares) - 1) < 1e-6):
            raise ValueError
    except ValueError:
        cause = f"{text!r} is not three percentages that sum to 100"
        raise InputError(
            "--split", cause, "Give those of training, validation and test, as in 80/10/10"
        ) from None
    return shares


def _cutoff(value: float | None) -> float | None:
    if value is not None and not 2 <= value <= 12:
        raise typer.BadParameter("it must be from 2 to 12 Å")
    return value


def _option(help: str, *names: str, **rest: object) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*names, help=help, show_default=False, **rest)  # type: ignore[call-overload]
    return option


@reads_frames
def main(
    output: Annotated[
        Path, _option("NAME.nequip.zip, or NAME.eam.fs.", "--output", "-o", metavar="POTENTIAL")
    ],
    files: cli.FrameFiles = None,
    model: Annotated[Model, typer.Option(case_sensitive=False, help="What to fit.")] = Model.nequip,
    cutoff: Annotated[float | None, _option("In Å: 5 for nequip, 6 for eam.", callback=_cutoff)] = None,
    split: Annotated[
        str, typer.Option(metavar="T/V/T", help="Percent for training, validation and test.")
    ] = "80/10/10",
    near: Annotated[
        float, typer.Option(callback=cli.positive, help="Frames this close (RMS, Å) share a set.")
    ] = 0.1,
    pool: Annotated[bool, _option("Accept labels from different sources.", "--pool")] = False,
    screen: Screen = True,
    energy_weight: Annotated[float, typer.Option(callback=cli.finite, help="Times the usual weight.")] = 1.0,
    stress_weight: Annotated[float, typer.Option(callback=cli.finite, help="Times the usual weight.")] = 1.0,
    plot: Annotated[Path | None, _option("The parity plot; else POTENTIAL.png.", metavar="FILE")] = None,
    test_frames: Annotated[Path | None, _option("Write the test set here.", metavar="FILE")] = None,
    epochs: Annotated[int | None, _option("nequip: the most to train for; 60.", min=1)] = None,
    patience: Annotated[
        int | None, _option("nequip: stop after this many epochs with no gain; 30.", min=1)
    ] = None,
    batch_size: Annotated[
        int | None, _option("nequip: frames per step; 2 to 8, by their size.", min=1)
    ] = None,
    learning_rate: Annotated[
        float | None, _option("nequip: 0.03, or 0.003 with --start.", callback=cli.positive)
    ] = None,
    layers: Annotated[int | None, _option("nequip: interaction blocks; 4.", min=1, max=12)] = None,
    features: Annotated[int | None, _option("nequip: channels of each irrep; 32.", min=1, max=512)] = None,
    l_max: Annotated[int | None, _option("nequip: highest order of the irreps; 2.", min=0, max=4)] = None,
    parity: Annotated[bool | None, _option("nequip: also irreps of the other parity; no.")] = None,
    zbl: Annotated[bool | None, _option("nequip: add the ZBL repulsion; yes.")] = None,
    config: Annotated[
        Path | None, _option("nequip: take the model from this config.", metavar="YAML")
    ] = None,
    start: Annotated[Path | None, _option("nequip: fine-tune this package.", metavar="PACKAGE")] = None,
    device: Annotated[str | None, _option("nequip: cpu, cuda or cuda:N; cpu.")] = None,
    seed: cli.Seed = 0,
    keys: LabelKeys = LabelKeys(),
    version: cli.Version = False,
) -> Exit:
    """Fit a NequIP model or an embedded-atom table to labelled frames.

    Frames whose labels contradict the others are named and set aside. A fit that is no better than a
    trivial model is not written, and the exit status is 1.
    If NequIP training is interrupted the exit status is 75, and the same command resumes.
    """
    shares = _shares(split)
    weights = Weights(energy_weight, stress_weight)
    shape = {"--layers": layers, "--features": features, "--l-max": l_max, "--parity": parity, "--zbl": zbl}
    if model is Model.eam:
        schedule = {"--epochs": epochs, "--patience": patience, "--batch-size": batch_size}
        others = {"--learning-rate": learning_rate, "--config": config, "--start": start, "--device": device}
        _refuse({**shape, **schedule, **others}, "it has no meaning for --model eam")
    elif start:
        _refuse({**shape, "--cutoff": cutoff, "--config": config}, "--start already fixes the architecture")
    plot = plot or output.with_name(output.name + ".png")
    _check_names(output, model, plot, test_frames, [name for name in (config, start) if name], files or [])

    from numpy.random import default_rng

    from libsigio.reading.label_sources import check_one_source
    from sigmelt.mlip.fit import dataset
    from sigmelt.mlip.fit.baseline import NoBetterThanTrivial
    from sigmelt.mlip.fit.split import split_frames
    from sigmelt.screening.screen import screened

    tally = cli.Tally()
    frames = dataset.read_usable(files or ["-"], keys, tally)
    if not pool:
        check_one_source(frames)
    if screen:
        frames = screened(frames, cli.say)
    frames = dataset.without_isolated_atoms(frames, cutoff or 0, cli.say)
    frames = dataset.without_duplicates(frames, cli.say)
    cli.say(dataset.summary(frames))
    sets = split_frames(frames, shares, near, default_rng(seed), cli.say)
    undetermined = dataset.undetermined_by_fit(sets.training, start, cli.say)
    if model is Model.eam:
        from sigmelt.mlip.fit.eam.run import fit_table

        try:
            predicted = fit_table(output, sets, cutoff, weights, undetermined, cli.say)
        except NoBetterThanTrivial as failure:
            return _failed(failure, "Check the labels, or fit a network")
        _report(sets, predicted, plot, test_frames)
    else:
        architecture = Architecture(cutoff, layers, features, l_max, parity, zbl)
        settings = Training(
            architecture,
            config,
            start,
            epochs,
            patience,
            batch_size,
            learning_rate,
            weights,
            seed,
            device or "cpu",
        )
        with writer_lock(checkpoint := output.with_name(output.name + ".checkpoint")):
            with cli.stop_requests() as stop:
                from sigmelt.mlip.fit.nequip.run import train_package

                try:
                    trained = train_package(output, checkpoint, sets, settings, stop, cli.say, undetermined)
                except NoBetterThanTrivial as failure:
                    checkpoint.unlink()
                    return _failed(
                        failure, "Check the labels, and try more --epochs or a lower --learning-rate"
                    )
            if trained is None:
                return Exit.RESUMABLE
            _report(sets, trained, plot, test_frames)
            # Only now: if the report cannot be written, Make deletes the package.
            checkpoint.unlink(missing_ok=True)
    return tally.exit_code()


def _failed(failure: Exception, remedy: str) -> Exit:
    cli.say(
        f"no potential is written, because the fit is no better than a trivial model: {failure}.\n  {remedy}."
    )
    return Exit.NO


def _refuse(options: Mapping[str, object], cause: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(name, cause, "Leave it out")


def _check_names(
    output: Path, model: Model, plot: Path, test_frames: Path | None, needed: list[Path], files: list[str]
) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after hours of training."""
    from libsigio.reading.frame_files import sources_at_risk

    if output.name.endswith(_PACKAGE_ENDING) != (model is Model.nequip) or str(output) == "-":
        remedy = f"Name it NAME{_PACKAGE_ENDING}, or NAME.eam.fs with --model eam"
        raise InputError(output, f"this is no name for --model {model}", remedy)
    check_image_name(plot)
    if test_frames:
        check_text_name(test_frames)
    for path in needed:
        path.stat()
    check_outputs([output, plot, test_frames], [*sources_at_risk(files, output, test_frames), *needed])


def _report(sets: Split, predicted: list[list[Labelled]], plot: Path, test_frames: Path | None) -> None:
    from libsigio.labelled import format_labelled
    from sigmelt.mlip.errors import error_table
    from sigmelt.mlip.fit.report import errors_of, plot_parity
    from sigmelt.mlip.fit.split import CloseSplit

    compared = {
        name: list(zip(frames, ours, strict=True))
        for name, frames, ours in zip(sets._fields, sets, predicted, strict=True)
        if frames and (frames is sets.training or not isinstance(sets, CloseSplit))
    }
    cli.say(
        "errors of the potential:\n"
        + error_table({name: errors_of(pairs) for name, pairs in compared.items()})
    )
    plot_parity(plot, compared)
    if test_frames:
        with open_output(test_frames) as stream:
            stream.writelines(format_labelled(frame, {}).encode() for frame in sets.test)


def run() -> None:
    cli.run_command(main)
