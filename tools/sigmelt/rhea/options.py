"""What the commands that read labels share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

# About half the usual spread of ordering energies.
MAX_UNCERTAINTY_MEV = 12.5


class LatticeName(StrEnum):
    bcc = "bcc"
    fcc = "fcc"
    hcp = "hcp"


Labels = Annotated[
    list[str] | None, typer.Argument(metavar="LABELS", help="Records of rhea-correct; - is stdin.")
]
OneLattice = Annotated[LatticeName | None, typer.Option(help="Use only the labels on this lattice.")]
Pool = Annotated[bool, typer.Option("--pool", help="The inputs share one DFT setup, whatever they say.")]
Plot = Annotated[Path | None, typer.Option(metavar="IMAGE", help="Draw the result: .png, .pdf or .svg.")]
