"""A window of volumes, fixed beforehand, that is kept out of training and of the donors (`holdout/1`)."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec

from libsigio.errors import InputError
from libsigio.storage.files import read_text, write_bytes


class Manifest(msgspec.Struct):
    """The file's content: the lowest and highest volume of the window."""

    format: Literal["holdout/1"]
    volume_A3_per_atom: tuple[float, float]

    def __post_init__(self) -> None:
        if not 0 <= self.volume_A3_per_atom[0] < self.volume_A3_per_atom[1]:
            raise ValueError("the window must be [lowest, highest]")


class Holdout(msgspec.Struct, frozen=True):
    """A window, with the hash of the manifest that it came from."""

    sha256: str
    volume_A3_per_atom: tuple[float, float]

    def holds(self, volumes_A3_per_atom: Any) -> Any:
        """Say which volumes are in the window. Both ends are, with room for rounding."""
        low_A3, high_A3 = self.volume_A3_per_atom
        return (low_A3 - 1e-6 <= volumes_A3_per_atom) & (volumes_A3_per_atom <= high_A3 + 1e-6)


def read_holdout(path: Path) -> Holdout:
    """Read a manifest. Its first use writes its hash beside it, and every later use must find the same."""
    try:
        manifest = msgspec.json.decode(read_text(path), type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        remedy = 'Write it as {"format": "holdout/1", "volume_A3_per_atom": [7.9, 9.8]}'
        raise InputError(path, str(error), remedy) from None
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    seal = path.with_name(f"{path.name}.sha256")
    if not seal.exists():
        write_bytes(seal, f"{digest}  {path.name}\n".encode())
    elif not read_text(seal).lower().startswith(digest):
        cause = f"it has changed since it was registered in {seal.name}"
        raise InputError(path, cause, "Restore it, or register a new window under another name")
    return Holdout(digest, manifest.volume_A3_per_atom)
