"""The options that name a potential and say how to run it."""

from enum import StrEnum
from typing import Annotated

import typer


class Engines(StrEnum):
    fused = "fused"
    stock = "stock"


Potential = Annotated[
    str,
    typer.Option("--potential", metavar="POTENTIAL", help="A .nequip.zip, an EAM table or module:factory."),
]
Engine = Annotated[Engines, typer.Option(case_sensitive=False, help="What runs a NequIP package.")]
Device = Annotated[str, typer.Option(help="For a NequIP package: cpu, cuda or cuda:N.")]
