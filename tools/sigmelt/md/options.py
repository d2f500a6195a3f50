"""The options that say what to simulate."""

from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli

MAX_ATOMS = 200_000


def check_pressure(value: float | None) -> float | None:
    if value is not None and not -100 <= value <= 1e5:
        raise typer.BadParameter("it must be in GPa, from -100 to 100000")
    return value


def _temperature(value: float | None) -> float | None:
    if value is not None and not 1 <= value <= 1e6:
        raise typer.BadParameter("it must be in kelvin, from 1 to 1000000")
    return value


Element = Annotated[str | None, typer.Option(metavar="SYMBOL", help="Needed unless the lattice is a file.")]
Lattice = Annotated[
    str | None, typer.Option(metavar="NAME|FILE", help="hcp, bcc, fcc, or a file with one crystal.")
]
Pressure = Annotated[float | None, typer.Option(metavar="GPA", callback=check_pressure, help="In GPa.")]
Temperature = Annotated[float | None, typer.Option(metavar="K", callback=_temperature, help="In kelvin.")]
Coex = Annotated[Path | None, typer.Option(metavar="POINT", help="The result or the folder of a coex-run.")]
Timestep = Annotated[
    float | None, typer.Option(metavar="FS", callback=cli.positive, help="A ceiling, in fs.")
]
