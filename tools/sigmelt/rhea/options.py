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


class LabelName(StrEnum):
    lattice = "lattice"
    relaxed = "relaxed"


Labels = Annotated[
    list[str] | None,
    typer.Argument(metavar="LABELS", help="Read these files from rhea-correct. With none, or -, read stdin."),
]
OneLattice = Annotated[LatticeName | None, typer.Option(help="Use only the labels on this lattice.")]
WhichLabel = Annotated[
    LabelName | None,
    typer.Option(
        "--label",
        help="Use the energy on ideal sites, or that with positions and cell relaxed."
        " The default is what an earlier command in the pipe chose, or else lattice.",
    ),
]
Pool = Annotated[
    bool, typer.Option("--pool", help="Treat all the inputs as one DFT setup, whatever they say.")
]
Plot = Annotated[
    Path | None, typer.Option(metavar="IMAGE", help="Draw the result in this .png, .pdf or .svg file.")
]
