"""Options that several sig commands share. Nothing heavy is imported, so that --help is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

Like = Annotated[
    Path | None,
    typer.Option(
        metavar="RUN", help="Take the temperature, interaction and orbital frame from this run or input."
    ),
]

Manifest = Annotated[
    Path | None,
    typer.Option("--holdout", metavar="MANIFEST", help="Leave out the window of volumes in this file."),
]
Device = Annotated[str, typer.Option(help="Run the network on cpu, cuda or cuda:N.")]


class OrbitalFrame(StrEnum):
    """The axes to which orbitals refer."""

    wien2k = "wien2k"
    cartesian = "cartesian"


class Network(StrEnum):
    auto = "auto"
    always = "always"
    never = "never"


class Method(StrEnum):
    """How sig-retrieve chooses donors."""

    nearest = "nearest"
    batch = "batch"
    weighted = "weighted"
    volume = "volume"
