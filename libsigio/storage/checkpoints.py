"""A long job's state on disk, which only the same job may take up."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .bundle import read_bundle


@dataclass(frozen=True)
class Checkpoint:
    # Everything that decides the result, with its value.
    identity: dict[str, str]


def read_checkpoint[C: Checkpoint](
    path: Path, format_name: str, kind: type[C], identity: Mapping[str, str]
) -> C:
    saved = read_bundle(path, format_name, kind, "Delete it to start again")
    if changed := [name for name, value in identity.items() if saved.identity.get(name) != value]:
        remedy = "Repeat the first command to resume, or delete this file to start again"
        raise InputError(path, f"it is of a run that differs in: {', '.join(changed)}", remedy)
    return saved
