"""The options that name a potential and say how to run it."""

from enum import StrEnum
from typing import Annotated

import typer


class Engines(StrEnum):
    fused = "fused"
    stock = "stock"


Potential = Annotated[
    str,
    typer.Option(
        "--potential",
        metavar="POTENTIAL",
        help="Use this .nequip.zip package, LAMMPS EAM table, or ASE calculator given as module:factory.",
    ),
]
Engine = Annotated[
    Engines,
    typer.Option(
        case_sensitive=False, help="Run a NequIP package on sigmelt's fused kernels, or on nequip itself."
    ),
]
Device = Annotated[str, typer.Option(help="Run a NequIP package on cpu, cuda or cuda:N.")]
