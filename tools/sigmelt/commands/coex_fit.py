"""coex-fit"""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from sigmelt.md.options import check_pressure


def _pressures(values: list[float]) -> list[float]:
    for value in values:
        check_pressure(value)
    return values


def main(
    at: Annotated[
        list[float],
        typer.Option(
            metavar="GPA",
            callback=_pressures,
            help="Give the melting point at this pressure, in GPa. It may be repeated.",
        ),
    ],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="POINTS", help="Read these results or folders of coex-run, or CSV tables; - is stdin."
        ),
    ] = None,
    p0: Annotated[
        float | None,
        typer.Option(
            metavar="GPA",
            callback=check_pressure,
            help="Take this as the P0 of the formula. By default it is the middle point's pressure.",
        ),
    ] = None,
    pool: Annotated[
        bool, typer.Option("--pool", help="Accept points of several potentials or lattices.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the points and the curve in this image.")
    ] = None,
    output: cli.Output = "-",
) -> Exit:
    """Fit a Simon-Glatzel or Kechin curve to melting points, and evaluate it with its error.

    Where the points cannot fix the temperature, it is withheld and the exit status is 1.
    """
    from libsigio.formats.jsonl import to_line
    from libsigio.formats.melting_point import read_points
    from libsigio.storage.files import check_image_name, check_outputs, display_name, open_output

    check_image_name(plot)
    check_outputs([output, plot], files or [])
    tally = cli.Tally()
    points = []
    for path in files or ["-"]:
        with tally.item():
            for point in read_points(path, tally.fail):
                if point.status == "ok":
                    points.append(point)
                else:
                    cause = f"it has no melting point ({point.reason or point.status})"
                    tally.fail(InputError(point.source or display_name(path), cause, "It is left out"))
    if not points:
        return Exit.BAD_INPUT

    from sigmelt.coex.curve import check_one_curve, curve_of, data_of, plot_curve, record_at

    if not pool:
        check_one_curve(points)
    curve = curve_of(data := data_of(points), p0)
    records = [record_at(pressure_GPa, data, curve) for pressure_GPa in at]
    with open_output(output) as stream:
        for record in records:
            record.history = [cli.provenance()]
            stream.write(to_line(record))
            result = f"withheld, because {record.withheld_reason}"
            if record.tm_K:
                result = f"{record.tm_K:.0f} ± {record.tm_error_K:.0f} K"
            cli.say(f"at {record.pressure_GPa:g} GPa the melting point is {result}")
        for warning in dict.fromkeys(warning for record in records for warning in record.warnings):
            cli.say(f"warning: {warning}")
        if plot:
            plot_curve(plot, data, curve, records)
    return tally.exit_code(Exit.DONE if all(record.tm_K for record in records) else Exit.NO)


run = cli.entry_point(main)
