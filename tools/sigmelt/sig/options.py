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


class Method(StrEnum):
    nearest = "nearest"
    batch = "batch"
    weighted = "weighted"
    volume = "volume"
