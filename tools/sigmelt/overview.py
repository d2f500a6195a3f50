"""sigmelt: lists the tools, writes example campaigns, and sets up shell completion."""

from collections.abc import Callable
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit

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
    "mlip-collect",
    "mlip-train",
    "mlip-eval",
    "mlip-sample",
    "coex-run",
    "coex-fit",
    "fep-audit",
    "abinitio-next",
    "abinitio-melt",
)
app = cli.new_app()


class Example(StrEnum):
    warmstart = "warmstart"
    labels = "labels"
    melting = "melting"
    abinitio = "abinitio"


class Shell(StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


def main_of(tool: str) -> Callable[..., Exit | None]:
    main: Callable[..., Exit | None] = import_module("." + tool.replace("-", "."), __package__).main
    return main


def _tool_list() -> str:
    return "\n".join(f"  {name:15} {str(main_of(name).__doc__).splitlines()[0]}" for name in TOOLS)


@app.callback(invoke_without_command=True, epilog="\b\nTools, each with its own --help:\n" + _tool_list())
def main(context: typer.Context, version: cli.Version = False) -> None:
    """Small commands for DFT+DMFT warm starts, clean alloy labels, potentials and melting points."""
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def example(
    name: Annotated[Example, typer.Argument(metavar="NAME")],
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
) -> None:
    """Write a small campaign that `make` runs."""
    from .campaigns import write_example

    for note in write_example(name, folder):
        cli.say(note)


@app.command()
def completion(shell: Annotated[Shell, typer.Argument(metavar="SHELL")]) -> None:
    """Print the shell code that completes every command.

    \b
    bash:  eval "$(sigmelt completion bash)"
    zsh:   eval "$(sigmelt completion zsh)", after compinit
    fish:  sigmelt completion fish | source
    """
    from .completion import completion_script

    print(completion_script(shell, ["sigmelt", *TOOLS]))


def run() -> None:
    cli.run_command(app)
