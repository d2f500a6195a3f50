"""mlip-eval"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from sigmelt.potentials import options

_MOST_VOLUMES = 1000


def _volumes(text: str) -> tuple[float, float]:
    try:
        smallest, largest = map(float, text.split(":"))
        if not 0 < smallest < largest < float("inf"):
            raise ValueError
    except ValueError:
        cause = f"{text!r} is not a rising range of volumes"
        raise InputError("--volumes", cause, "Give it in Å³ per atom, as in 6.5:8") from None
    return smallest, largest


def main(
    potential: options.Potential,
    files: cli.FrameFiles = None,
    engine: options.Engine = options.Engines.fused,
    device: options.Device = "cpu",
    group_by: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Report errors by this key. [default: config_type, or file]"),
    ] = None,
    eos: Annotated[bool, typer.Option("--eos", help="Scale each frame, for its equation of state.")] = False,
    volumes: Annotated[
        str | None,
        typer.Option(metavar="FROM:TO", help="Å³ per atom; implies --eos. [default: the frame's ± 15%]"),
    ] = None,
    points: Annotated[int, typer.Option(min=2, max=_MOST_VOLUMES, help="How many volumes.")] = 13,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the equation of state, or else a parity plot.")
    ] = None,
    energy_key: cli.EnergyKey = None,
    forces_key: cli.ForcesKey = None,
    stress_key: cli.StressKey = None,
    output: cli.Output = "-",
    version: cli.Version = False,
) -> Exit:
    """Label frames with a potential's energy, forces and stress, and give its errors on the old labels."""
    range_A3 = None if volumes is None else _volumes(volumes)
    for path in set(files or []) - {"-"}:
        Path(path).stat()  # now, and not after the hours that the other files may take

    from libsigio.files import check_image_name, check_outputs, open_output
    from libsigio.labelled import LabelKeys, Unusable, read_each
    from sigmelt.potentials.labelling import formatted, signature_of
    from sigmelt.potentials.loading import load_potential

    from .comparison import Comparison
    from .eos import Curves

    check_image_name(plot)
    check_outputs([output, plot], [*(files or []), potential])
    signature = signature_of(potential, "mlip-eval")
    calculator = load_potential(potential, engine.value, device)
    job: Curves | Comparison
    if eos or range_A3:
        job = Curves(calculator, range_A3, points)
    else:
        job = Comparison(calculator, group_by, keep=plot is not None)
    tally, keys = cli.Tally(), LabelKeys(energy_key, forces_key, stress_key)
    with open_output(output) as stream:
        for frame in cli.progress(read_each(files or ["-"], keys, tally.fail), "frame"):
            results = []
            with tally.item():
                if isinstance(frame, Unusable):
                    raise frame.error
                results = job.label(frame)
            stream.writelines(formatted(result, signature).encode() for result in results)
        tally.stop_if_none_good()
    for note in job.report():
        cli.say(note)
    if plot:
        job.plot(plot)
    return tally.exit_code()


def run() -> None:
    cli.run_command(main)
