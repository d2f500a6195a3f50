"""sigmelt: lists the tools, writes example campaigns, and sets up shell completion."""

from collections.abc import Callable
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit

from . import commands

# In the order of the three jobs. A family that is not named here comes last.
_FAMILIES = {name: n for n, name in enumerate(["sig", "dmft", "rhea", "mlip", "coex", "fep", "abinitio"])}
TOOLS = sorted(
    (module.name.replace("_", "-") for module in iter_modules(commands.__path__)),
    key=lambda tool: _FAMILIES.get(tool.partition("-")[0], len(_FAMILIES)),
)
app = cli.new_app()


class Example(StrEnum):
    warmstart = "warmstart"
    campaign = "campaign"
    labels = "labels"
    melting = "melting"
    abinitio = "abinitio"


class Shell(StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


def main_of(tool: str) -> Callable[..., Exit | None]:
    """Return the function that a command runs, given the command's name."""
    main: Callable[..., Exit | None] = import_module("." + tool.replace("-", "_"), commands.__name__).main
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
    """Run the command `sigmelt`."""
    cli.run_command(app)
