"""sigmelt: lists the tools, and writes example campaigns."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli

TOOLS = (
    "sig-encode",
    "sig-view",
    "sig-select",
    "sig-retrieve",
    "sig-train",
    "sig-predict",
    "sig-score",
    "sig-init",
    "dmft-run",
    "dmft-converged",
    "dmft-labels",
    "rhea-correct",
    "rhea-gate",
    "rhea-refs",
    "rhea-score",
    "rhea-export",
    "mlip-train",
    "mlip-eval",
    "mlip-sample",
    "coex-run",
    "coex-fit",
    "fep-audit",
)
app = cli.new_app()


class Example(StrEnum):
    warmstart = "warmstart"
    labels = "labels"
    melting = "melting"


def _tool_list() -> str:
    mains = {name: import_module("." + name.replace("-", "."), __package__).main for name in TOOLS}
    return "\n".join(f"  {name:15} {main.__doc__.splitlines()[0]}" for name, main in mains.items())


@app.callback(invoke_without_command=True, epilog="\b\nTools, each with its own --help:\n" + _tool_list())
def main(context: typer.Context, version: cli.Version = False) -> None:
    """Small commands for DFT+DMFT warm starts, clean alloy labels, potentials and melting points."""
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def example(name: Example, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a small campaign that `make` runs."""
    from .campaigns import write_example

    for note in write_example(name, folder):
        cli.say(note)


def run() -> None:
    cli.run_command(app)
