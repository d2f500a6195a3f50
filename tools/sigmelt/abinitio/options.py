"""The options that both commands of the campaign take."""

from typing import Annotated

import typer

from sigmelt.md.options import MAX_ATOMS

ERROR_PERCENT = 0.5
COEX_ATOMS = 4000

Error = Annotated[
    float,
    typer.Option(
        metavar="PERCENT",
        min=0.05,
        max=5,
        help="Aim for this statistical error, in percent of the melting point.",
    ),
]
CoexAtoms = Annotated[
    int,
    typer.Option(
        metavar="N",
        min=400,
        max=MAX_ATOMS,
        help="Melt the student, an EAM fitted to the network, in so many atoms.",
    ),
]
