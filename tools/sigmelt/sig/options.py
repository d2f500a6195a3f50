"""Options that several sig commands share. Nothing heavy is imported, so that --help is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

Like = Annotated[
    Path | None,
    typer.Option(
        metavar="RUN", help="A run or input whose temperature, interaction and orbital frame apply."
    ),
]

Manifest = Annotated[
    Path | None, typer.Option("--holdout", metavar="MANIFEST", help="A window of volumes to leave out.")
]
Device = Annotated[str, typer.Option(help="Where the network runs: cpu, cuda or cuda:N.")]


class OrbitalFrame(StrEnum):
    wien2k = "wien2k"
    cartesian = "cartesian"


class Network(StrEnum):
    auto = "auto"
    always = "always"
    never = "never"


class Method(StrEnum):
    nearest = "nearest"
    batch = "batch"
    weighted = "weighted"
    volume = "volume"
