"""A long job's state on disk, which only the same job under the same release may take up."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..version import VERSION
from .bundle import read_bundle, write_bundle
from .journal import check_release

_RELEASE = "release"


@dataclass(frozen=True)
class Checkpoint:
    """The base of a job's saved state."""

    # Everything that decides the result, with its value.
    identity: dict[str, str]


def write_checkpoint(path: Path, format_name: str, state: Checkpoint) -> None:
    """Write `state` atomically, with the number of this release."""
    write_bundle(path, format_name, vars(state) | {"identity": state.identity | {_RELEASE: VERSION}})


def read_checkpoint[C: Checkpoint](
    path: Path, format_name: str, kind: type[C], identity: Mapping[str, str]
) -> C:
    """Return the saved state, if this release wrote it for a job with this `identity`."""
    # The identity alone comes first: another release's state may not fit `kind`.
    written = read_bundle(path, format_name, Checkpoint, "Delete it to start again").identity
    check_release(path, written.get(_RELEASE))
    if changed := [name for name, value in identity.items() if written.get(name) != value]:
        remedy = "Repeat the first command to resume, or delete this file to start again"
        raise InputError(path, f"it is of a run that differs in: {', '.join(changed)}", remedy)
    return read_bundle(path, format_name, kind, "Delete it to start again")
