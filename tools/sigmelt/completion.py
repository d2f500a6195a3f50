"""The shell code that completes commands, by asking each for its own options."""

from collections.abc import Iterable

from typer.completion import get_completion_script  # type: ignore[attr-defined]


def completion_script(shell: str, commands: Iterable[str]) -> str:
    """Return the code with which `shell` completes each of `commands`."""
    return "\n".join(
        get_completion_script(
            prog_name=name, complete_var=f"_{name}_COMPLETE".replace("-", "_").upper(), shell=shell
        )
        for name in commands
    )
