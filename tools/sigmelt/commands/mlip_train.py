"""mlip-train"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from libsigio.reading.frame_options import LabelKeys, reads_frames
from libsigio.storage.files import check_image_name, check_outputs, check_text_name, open_output, writer_lock
from sigmelt.mlip.fit.settings import Architecture, Model, Preset, Training, Weights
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


def _option(help: str, *names: str, default: object = None, **rest: Any) -> Any:
    """`default` is shown for an option whose value is None until a config or the data have had their say."""
    return typer.Option(*names, help=help if default is None else f"{help}  [default: {default}]", **rest)


@reads_frames
def main(
    output: Annotated[
        Path,
        _option("Write NAME.nequip.zip, or NAME.eam.fs for an EAM.", "--output", "-o", metavar="POTENTIAL"),
    ],
    files: cli.FrameFiles = None,
    model: Annotated[
        Model, _option("Fit a NequIP network, or an EAM table.", case_sensitive=False)
    ] = Model.nequip,
    preset: Annotated[
        Preset | None,
        _option("Start from the paper's network, or a compact one.", default="paper", case_sensitive=False),
    ] = None,
    cutoff: Annotated[
        float | None, _option("Use this cutoff, in Å.", default="5 for nequip, 6 for eam", callback=_cutoff)
    ] = None,
    split: Annotated[
        str,
        _option("Use these percentages of the frames for training, validation and test.", metavar="T/V/T"),
    ] = "80/10/10",
    near: Annotated[
        float, _option("Keep frames within this RMS distance, in Å, in one set.", callback=cli.positive)
    ] = 0.1,
    pool: Annotated[bool, _option("Accept labels from different sources.", "--pool")] = False,
    screen: Screen = True,
    energy_weight: Annotated[float, _option("Scale the weight of energies.", callback=cli.finite)] = 1.0,
    stress_weight: Annotated[float, _option("Scale the weight of stresses.", callback=cli.finite)] = 1.0,
    plot: Annotated[
        Path | None, _option("Draw the parity plot here.", default="POTENTIAL.png", metavar="FILE")
    ] = None,
    test_frames: Annotated[Path | None, _option("Write the test set here.", metavar="FILE")] = None,
    epochs: Annotated[int | None, _option("Train for at most this many epochs.", default=60, min=1)] = None,
    patience: Annotated[
        int | None,
        _option("Stop early after this many epochs without a lower validation loss.", default=30, min=1),
    ] = None,
    batch_size: Annotated[
        int | None, _option("Take this many frames in each step.", default="2 to 8, by their size", min=1)
    ] = None,
    learning_rate: Annotated[
        float | None,
        _option("Use this peak learning rate.", default="0.03, or 0.003 with --start", callback=cli.positive),
    ] = None,
    layers: Annotated[
        int | None, _option("Use this many interaction blocks.", default=4, min=1, max=12)
    ] = None,
    features: Annotated[
        int | None, _option("Give each irrep this many channels.", default=32, min=1, max=512)
    ] = None,
    l_max: Annotated[int | None, _option("Use irreps up to this order l.", default=2, min=0, max=6)] = None,
    parity: Annotated[bool | None, _option("Use irreps of both parities.", default="no-parity")] = None,
    zbl: Annotated[bool | None, _option("Add the short-range ZBL repulsion.", default="zbl")] = None,
    config: Annotated[Path | None, _option("Take the model from this nequip config.", metavar="YAML")] = None,
    start: Annotated[Path | None, _option("Fine-tune this NequIP package.", metavar="PACKAGE")] = None,
    device: Annotated[str | None, _option("Train on cpu, cuda or cuda:N.", default="cpu")] = None,
    seed: cli.Seed = 0,
    keys: LabelKeys = LabelKeys(),
) -> Exit:
    """Fit a NequIP model or an embedded-atom table to labelled frames.

    Frames whose labels contradict the others are named and set aside. A fit that is no better than a
    trivial model is not written, and the exit status is 1.

    --preset and the options from --epochs to --device are for NequIP only. The defaults shown are those of
    --preset paper. If its training is interrupted the exit status is 75, and the same command resumes.
    """
    shares = _shares(split)
    weights = Weights(energy_weight, stress_weight)
    shape: dict[str, object] = {
        "--layers": layers,
        "--features": features,
        "--l-max": l_max,
        "--parity": parity,
        "--zbl": zbl,
    }
    shape |= {"--preset": preset}
    if model is Model.eam:
        steps = {"--epochs": epochs, "--patience": patience, "--batch-size": batch_size}
        others = {"--learning-rate": learning_rate, "--config": config, "--start": start, "--device": device}
        _refuse({**shape, **steps, **others}, "it has no meaning for --model eam")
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
        schedule = epochs, patience, batch_size, learning_rate
        settings = Training(architecture, config, start, *schedule, weights, seed, device or "cpu", preset)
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
        raise InputError(output, f"this name does not suit --model {model}", remedy)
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


run = cli.entry_point(main)
