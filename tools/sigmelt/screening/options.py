"""The option of every command that screens."""

from typing import Annotated

import typer

Screen = Annotated[bool, typer.Option(help="Set aside frames whose labels contradict the others.")]
