"""The options that both commands of the campaign take."""

from typing import Annotated

import typer

from sigmelt.md.options import MAX_ATOMS

ERROR_PERCENT = 0.5
COEX_ATOMS = 4000

Error = Annotated[
    float,
    typer.Option(metavar="PERCENT", min=0.05, max=5, help="The statistical error to aim for, in % of Tm."),
]
CoexAtoms = Annotated[
    int, typer.Option(metavar="N", min=400, max=MAX_ATOMS, help="The size of the student's coexistence cell.")
]
