"""abinitio-next"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit, InputError
from sigmelt.abinitio.options import COEX_ATOMS, ERROR_PERCENT, CoexAtoms, Error
from sigmelt.md import options


def _checks(given: list[str]) -> dict[str, str]:
    checks = dict(text.partition("=")[::2] for text in given)
    for name, potential in checks.items():
        if not (potential and name.isidentifier()) or name.upper() in ("LABELLER", "AUDITOR"):
            remedy = "Give a name of its own and a potential, as in K_POINTS=dft.py:dense"
            raise InputError("--check", f"{name!r} does not name another setup", remedy)
    return checks


def main(
    workdir: Annotated[
        Path, typer.Option(metavar="DIR", help="Keep the frames, labels and potentials here.")
    ],
    labeller: Annotated[
        str, typer.Option(metavar="POTENTIAL", help="This calculator labels the training frames.")
    ],
    lattice: options.Lattice,
    pressure: options.Pressure,
    element: options.Element = None,
    auditor: Annotated[
        str | None,
        typer.Option(
            metavar="POTENTIAL", help="Label the audit's frames with this, in place of the labeller."
        ),
    ] = None,
    check: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=POTENTIAL",
            help="Also measure the shift to this other DFT setup. It may be repeated.",
        ),
    ] = None,
    check_frames: Annotated[
        int, typer.Option(metavar="N", min=2, max=12, help="A check labels so many frames of each phase.")
    ] = 3,
    error: Error = ERROR_PERCENT,
    max_labels: Annotated[
        int, typer.Option(metavar="N", min=70, max=2000, help="Ask for at most so many labels, checks aside.")
    ] = 150,
    atoms: Annotated[
        int,
        typer.Option(
            metavar="N", min=40, max=500, help="A labelled solid has about so many atoms, a liquid 20% fewer."
        ),
    ] = 48,
    coex_atoms: CoexAtoms = COEX_ATOMS,
    seed: cli.Seed = 0,
) -> Exit:
    """Take a melting campaign as far as its labels allow, and list the labels that it needs next.

    Each line is DIR/labels/SETUP/NAME.extxyz, to be written by mlip-eval from DIR/frames/NAME.extxyz. When
    nothing is listed, DIR/data is ready for abinitio-melt. If the campaign cannot go on, the status is 1.
    """
    checks = _checks(check or [])

    from sigmelt.abinitio.campaign import Campaign, Plan
    from sigmelt.abinitio.labels import LabelsNeeded
    from sigmelt.abinitio.steps import State, open_steps
    from sigmelt.md.material import NoResult

    state = State.of(element, lattice, pressure or 0.0, seed)
    plan = Plan(
        labeller, auditor or labeller, checks, check_frames, error / 100, max_labels, atoms, coex_atoms
    )
    with redirect_stdout(sys.stderr):
        identity = plan.identity()
    with open_steps(workdir, state, identity) as steps:
        try:
            Campaign(steps, plan).run()
        except LabelsNeeded as needed:
            print(*needed.paths, sep="\n")
        except NoResult as failure:
            cli.say(f"the campaign cannot go on, because {failure.reason}")
            return Exit.NO
    return Exit.DONE


run = cli.entry_point(main)
